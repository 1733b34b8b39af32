//! One run of a command that is swept. `docs/sweep.md` gives the method.

mod aim;
mod idle;
mod list;
mod sleeps;
mod timing;

use std::process::Command;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use crate::checks::cuda::CudaWatch;
use crate::checks::sweep::locks::{CommandTrap, Forker, ForkingThreads};
use crate::keeper::helper::Helper;
use crate::keeper::{Context, JobAbort, Perform, process_limit};
use crate::model::{Finding, Gap};
use crate::protocol::Job;
use crate::subject::expose_python_locks;
use crate::supervise::{
    ChildEnds, Clock, DueEnd, ForkRecorder, Judgement, SupervisedCommand, Supervisor, policy,
};
use crate::targets::{Launcher, Program};
pub use aim::MissedFork;
pub use list::LEAST_PATIENCE;
use timing::Timings;
pub use timing::{CommandAim, ProcessResult, Purpose};

/// Tells `forkcheck_command.py` to report the locks of the main thread too.
const MAIN_THREAD_VARIABLE: &str = "FORKCHECK_SWEEPS_MAIN_THREAD";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CommandSweepJob {
    pub program: Program,
    /// Empty for a clean run, in which forks are only counted. All have the same forking threads, and no two one origin.
    pub aims: Vec<CommandAim>,
    /// The time that breakpoints and holds may add before the last fork.
    pub grace: Duration,
    /// How long the command may go on after a fork, or after its start.
    pub limit: Duration,
    /// `None` for the first clean run, which shows what is usual.
    pub usual: Option<ChildEnds>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct CommandRun {
    pub finding: Option<Finding>,
    pub child_ends: ChildEnds,
    pub forkers: Vec<Forker>,
    /// One for each process in which traps were set.
    pub processes: Vec<ProcessResult>,
    /// How many of the forks that the run was to aim were held, and how many were not.
    pub held_forks: usize,
    pub unheld_forks: usize,
    /// The run's time, without the wait for threads that never woke.
    pub time: Duration,
    pub skipped_sleep: Duration,
    pub gaps: Vec<Gap>,
    /// Why the faked GPU may be what has failed the run, if that has failed.
    pub excuse: Option<Gap>,
}

impl CommandSweepJob {
    /// Whether a run has had the time of `--stop-after`, and the child of its last aimed fork the time to fail.
    fn is_due_to_stop(&self, time: Duration, since_forks: Duration) -> bool {
        const LEAST_FOR_CHILD: Duration = Duration::from_secs(1);
        let for_child = self.usual.as_ref().map(|usual| 2 * usual.time + LEAST_FOR_CHILD);
        self.program.stop_after.is_some_and(|limit| time >= limit)
            && since_forks >= for_child.unwrap_or_default()
    }
}

impl Job for CommandSweepJob {
    const NAME: &str = "sweep-command";
    type Update = ();
    type Output = CommandRun;
}

impl Perform for CommandSweepJob {
    fn perform(&self, context: &mut Context) -> Result<CommandRun, JobAbort> {
        let began = Instant::now();
        context.tracer.reset(true);
        let mut supervisor = Supervisor::new(&policy::SWEEP, &mut context.tracer)
            .with_usual_ends(self.usual.clone());
        context
            .tracer
            .observe(CommandTrap::new(self.aims.iter().map(CommandAim::setting).collect()));
        if self.program.fake_gpu.is_some() {
            context.tracer.observe(CudaWatch::of_stand_in());
        }
        let command = command(self, context)?;
        let mut helper = Helper::start(&mut context.tracer, &command, true)?;
        if let Some(why) = &context.tracer.table.untraced {
            return Err(JobAbort::Failed(format!("a sweep needs ptrace, and {why}")));
        }
        context.tracer.table.entry(helper.gate.pid).is_judged = true;
        let mut timings = Timings::new(&self.aims);

        let finding = follow(self, context, &mut helper, &mut timings, &mut supervisor)?;
        if let Some(why) = helper.gate.failure() {
            return Err(JobAbort::Failed(format!("cannot start {why}")));
        }
        finding.iter().try_for_each(process_limit::rule_out)?;
        let doubts = CudaWatch::take_doubts(&mut context.tracer);
        let mut gaps = [context.tracer.take_gaps(), supervisor.gaps.clone()].concat();
        gaps.extend(doubts.gap(false));
        let forks =
            context.tracer.observer::<ForkRecorder>().map(|it| it.forks()).unwrap_or_default();
        let (trap, time_in_vain) = (trap(context), timings.time_in_vain());
        let to_aim = trap.census.forks.iter().filter(|fork| {
            let is_own = |it: &Forker| (it.origin, it.threads) == (fork.origin, fork.threads);
            forks.contains(&fork.child) && self.aims.iter().any(|aim| is_own(&aim.forker))
        });
        Ok(CommandRun {
            finding: finding.map(|finding| Finding { output: helper.output.tail(), ..finding }),
            child_ends: supervisor.child_ends().clone(),
            forkers: trap.census.forkers(|child| forks.contains(&child)),
            held_forks: trap.census.forks.iter().filter(|fork| fork.was_held).count(),
            unheld_forks: to_aim.filter(|fork| !fork.was_held).count(),
            skipped_sleep: timings.skipped_sleep(),
            processes: timings.conclude(trap),
            gaps,
            excuse: doubts.gap(true),
            time: began.elapsed().saturating_sub(time_in_vain),
        })
    }
}

fn command(
    job: &CommandSweepJob,
    Context { scratch, .. }: &mut Context,
) -> std::io::Result<Command> {
    let mut command = Launcher::in_scratch(scratch)?.command(&job.program)?;
    if let Some(aim) = job.aims.first() {
        expose_python_locks(&mut command, &scratch.folder("forkcheck_site")?)?;
        let sweeps_main = aim.forker.threads == ForkingThreads::Others;
        command.env(MAIN_THREAD_VARIABLE, u8::from(sweeps_main).to_string());
    }
    Ok(command)
}

fn trap(context: &mut Context) -> &mut CommandTrap {
    context.tracer.observer().expect("the job has set the trap")
}

/// Runs the command to its end or its first failure.
fn follow(
    job: &CommandSweepJob,
    context: &mut Context,
    helper: &mut Helper,
    timings: &mut Timings,
    supervisor: &mut Supervisor,
) -> Result<Option<Finding>, JobAbort> {
    const TICK: Duration = Duration::from_millis(2);
    let (mut forks, clock) = (0, Some(Clock::new(job.limit)));
    let (began, mut done_since) = (Instant::now(), None);
    let mut command =
        SupervisedCommand { pid: helper.gate.pid, due: DueEnd::Success, clock, ended: None };
    loop {
        context.turn(helper.output.poll_fd(), TICK)?;
        helper.output.read();
        let activity = timings.look(&context.tracer.table);
        let trap = trap(context);
        let made = trap.traps.iter().map(|it| it.forks.len()).sum();
        if std::mem::replace(&mut forks, made) != forks {
            command.clock = Some(Clock::new(job.limit));
        }
        timings.advance(trap, &activity);
        let is_done = job.aims.iter().all(|aim| trap.census.is_done(&aim.forker));

        let tracer = &mut context.tracer;
        timings.take_threads_to_wake().into_iter().for_each(|tid| sleeps::wake(tracer, tid));
        let limit = job.limit + if is_done { Duration::ZERO } else { job.grace };
        command.clock.iter_mut().for_each(|clock| clock.limit = limit);
        let ended = tracer.take_ended();
        let Judgement { rulings, is_over } = supervisor.judge_command(tracer, &mut command, &ended);
        if is_over || !rulings.is_empty() {
            return Ok(rulings.into_iter().next().map(|ruling| ruling.finding));
        }
        let since_forks = is_done.then(|| done_since.get_or_insert_with(Instant::now).elapsed());
        if since_forks.is_some_and(|time| job.is_due_to_stop(began.elapsed(), time)) {
            return Ok(None);
        }
    }
}
