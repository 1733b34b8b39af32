//! One run of a command that is swept. `docs/sweep.md` gives the method.

mod aim;
mod idle;
mod list;

use crate::model::Gap;
use crate::targets::Launcher;
use crate::targets::Program;
use std::process::Command;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use crate::checks::cuda::CudaWatch;
use crate::checks::sweep::locks::{Choice, CommandTrap, Forker, TrapSetting, TrapState};
use crate::checks::sweep::site::Site;
use crate::keeper::Perform;
use crate::keeper::helper::Helper;
use crate::keeper::{Context, JobAbort, process_limit};
use crate::model::Finding;
use crate::protocol::Job;
use crate::subject::expose_python_locks;
use crate::supervise::{
    ChildEnds, Clock, DueEnd, ForkRecorder, Judgement, SupervisedCommand, Supervisor, policy,
};
use aim::Aimer;
use list::Lister;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CommandSweepJob {
    pub program: Program,
    /// `None` for a clean run, in which forks are only counted.
    pub aim: Option<CommandAim>,
    /// How long the command may go on after a fork, or after its start.
    pub limit: Duration,
    /// `None` for the first clean run, which shows what is usual.
    pub usual: Option<ChildEnds>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CommandAim {
    pub forker: Forker,
    pub purpose: Purpose,
    /// The time that breakpoints and holds may add before the last fork.
    pub grace: Duration,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Purpose {
    List {
        /// A fork is held until no new site has come for this long.
        quiet: Duration,
        /// How long a fork is held for a thread that sleeps.
        sleep_limit: Duration,
    },
    Try {
        site: Box<Site>,
        /// How long a fork is held for the site, and a thread at the site for a fork.
        patience: Duration,
        /// The other threads are held back until the main one comes to the fork of this index.
        held_back_until: Option<usize>,
    },
}

#[derive(Debug, Serialize, Deserialize)]
pub struct CommandRun {
    pub finding: Option<Finding>,
    pub child_ends: ChildEnds,
    pub forkers: Vec<Forker>,
    /// The site that was aimed at, or every site that was reached before the last fork.
    pub sites: Vec<Site>,
    /// The index of the first fork that missed the site because its thread came too early.
    pub missed_fork: Option<usize>,
    /// Whether any fork could be held.
    pub has_held_fork: bool,
    /// How many threads slept for as long as a fork was held.
    pub sleepers: usize,
    /// The run's time, without the wait for those.
    pub time: Duration,
    pub gaps: Vec<Gap>,
    /// Why the faked GPU may be what has failed the run, if that has failed.
    pub excuse: Option<Gap>,
}

impl Job for CommandSweepJob {
    const NAME: &str = "sweep-command";
    type Update = ();
    type Output = CommandRun;
}

/// What decides when the forks of a run are made.
enum Timing {
    Clean,
    Lists(Lister),
    Aims(Box<Aimer>),
}

impl Perform for CommandSweepJob {
    fn perform(&self, context: &mut Context) -> Result<CommandRun, JobAbort> {
        let began = Instant::now();
        context.tracer.reset(true);
        let mut supervisor = Supervisor::new(&policy::SWEEP, &mut context.tracer)
            .with_usual_ends(self.usual.clone());
        context.tracer.observe(CommandTrap::new(self.aim.as_ref().map(CommandAim::setting)));
        if self.program.fake_gpu.is_some() {
            context.tracer.observe(CudaWatch::of_stand_in());
        }
        let command = command(self, context)?;
        let mut helper = Helper::start(&mut context.tracer, &command, true)?;
        if let Some(why) = &context.tracer.table.untraced {
            return Err(JobAbort::Failed(format!("a sweep needs ptrace, and {why}")));
        }
        context.tracer.table.entry(helper.gate.pid).is_judged = true;
        let mut timing = self.aim.as_ref().map_or(Timing::Clean, CommandAim::timing);

        let finding = follow(self, context, &mut helper, &mut timing, &mut supervisor)?;
        if let Some(why) = helper.gate.failure() {
            return Err(JobAbort::Failed(format!("cannot start {why}")));
        }
        finding.iter().try_for_each(process_limit::rule_out)?;
        let (sleepers, time_in_vain) = match &timing {
            Timing::Lists(lister) => {
                (lister.sleepers.iter().flatten().count(), lister.time_in_vain)
            }
            Timing::Clean | Timing::Aims(_) => (0, Duration::ZERO),
        };
        let doubts = CudaWatch::take_doubts(&mut context.tracer);
        let mut gaps = [context.tracer.take_gaps(), supervisor.gaps.clone()].concat();
        gaps.extend(doubts.gap(false));
        let parents =
            context.tracer.observer::<ForkRecorder>().map(|it| it.parents()).unwrap_or_default();
        let trap = trap(context);
        let (missed_fork, sites) = match timing {
            Timing::Aims(aimer) => (aimer.missed_fork, vec![aimer.conclude(trap.locks.as_ref())]),
            Timing::Clean | Timing::Lists(_) => {
                let all = trap.locks.iter().flat_map(|locks| &locks.index.sites);
                (None, all.filter(|site| site.is_reached).cloned().collect())
            }
        };
        Ok(CommandRun {
            finding: finding.map(|finding| Finding { output: helper.output.tail(), ..finding }),
            child_ends: supervisor.child_ends().clone(),
            forkers: trap.forkers(&parents),
            sites,
            missed_fork,
            has_held_fork: trap.locks.is_some()
                && trap.gate.as_ref().is_some_and(|it| it.was_reached),
            sleepers,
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
    if job.aim.is_some() {
        expose_python_locks(&mut command, &scratch.folder("forkcheck_site")?)?;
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
    timing: &mut Timing,
    supervisor: &mut Supervisor,
) -> Result<Option<Finding>, JobAbort> {
    const TICK: Duration = Duration::from_millis(2);
    let (mut forks, clock) = (0, Some(Clock::new(job.limit)));
    let mut command =
        SupervisedCommand { pid: helper.gate.pid, due: DueEnd::Success, clock, ended: None };
    loop {
        context.turn(helper.output.poll_fd(), TICK)?;
        helper.output.read();
        let trap = trap(context);
        if std::mem::replace(&mut forks, trap.forks_of_target()) != forks {
            command.clock = Some(Clock::new(job.limit));
            timing.note_fork(trap);
        }
        let unfinished = job.aim.as_ref().filter(|aim| forks < aim.forker.forks);
        match unfinished {
            Some(_) => timing.advance(trap),
            None => stand_down(trap),
        }

        let tracer = &mut context.tracer;
        let limit = job.limit + unfinished.map_or(Duration::ZERO, |aim| aim.grace);
        command.clock.iter_mut().for_each(|clock| clock.limit = limit);
        let ended = tracer.take_ended();
        let Judgement { rulings, is_over } = supervisor.judge_command(tracer, &mut command, &ended);
        if is_over || !rulings.is_empty() {
            return Ok(rulings.into_iter().next().map(|ruling| ruling.finding));
        }
    }
}

/// Lets every thread run freely from now on.
fn stand_down(trap: &mut CommandTrap) {
    trap.gate.iter_mut().for_each(|gate| gate.waiting = None);
    trap.locks.iter_mut().for_each(|locks| locks.finish());
}

impl CommandAim {
    fn setting(&self) -> TrapSetting {
        let (choice, state) = match &self.purpose {
            Purpose::Try { site, held_back_until, .. } => (
                Choice::Only(site.id.clone(), Some(site.kind)),
                if held_back_until.is_some() { TrapState::HoldingBack } else { TrapState::Armed },
            ),
            Purpose::List { .. } => (Choice::AllBut(Default::default()), TrapState::Listing),
        };
        TrapSetting { forker: self.forker.clone(), choice, state }
    }

    fn timing(&self) -> Timing {
        match self.purpose.clone() {
            Purpose::Try { site, patience, held_back_until } => {
                Timing::Aims(Box::new(Aimer::new(*site, patience, held_back_until.unwrap_or(0))))
            }
            Purpose::List { quiet, sleep_limit } => Timing::Lists(Lister::new(quiet, sleep_limit)),
        }
    }
}

impl Timing {
    fn advance(&mut self, trap: &mut CommandTrap) {
        let (Some(pid), Some(gate)) = (trap.target, &mut trap.gate) else { return };
        match (self, &mut trap.locks) {
            (Timing::Lists(lister), Some(locks)) => lister.advance(pid, gate, locks),
            (Timing::Aims(aimer), Some(locks)) => aimer.advance(pid, gate, locks),
            (Timing::Clean, _) | (_, None) => gate.waiting = None,
        }
    }

    fn note_fork(&mut self, trap: &mut CommandTrap) {
        if let (Timing::Aims(aimer), Some(locks)) = (self, &mut trap.locks) {
            aimer.note_fork(locks);
        }
    }
}
