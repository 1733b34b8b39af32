//! The keeper's side of `watch`.

use crate::model::Gap;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use nix::libc::{SIGCONT, SIGTERM};
use nix::unistd::Pid;
use serde::{Deserialize, Serialize};

use super::kept_cache;
use crate::checks::cuda::CudaWatch;
use crate::inspect::evidence;
use crate::keeper::Perform;
use crate::keeper::view::{AwaitedLaunch, PrivateView};
use crate::keeper::{Context, JobAbort};
use crate::model::{CudaInit, FakeGpu, Finding, Hazard, Verdict};
use crate::proof::Prover;
use crate::proof::clues::History;
use crate::protocol::Job;
use crate::supervise::{
    Clock, DueEnd, Judgement, NOTE_LIMIT, Ruling, SupervisedCommand, Supervisor, Weight, policy,
};
use crate::sys::{Status, proc};
use crate::targets::command::{CommandUpdate, RunningCommand, UserCommand};
use crate::trace::ProcessTable;

/// The longest that the keeper sleeps.
const TICK: Duration = Duration::from_millis(100);
/// How long what is left gets to end once the user has interrupted forkcheck.
const AFTER_INTERRUPT: Duration = Duration::from_secs(1);

#[derive(Debug, Serialize, Deserialize)]
pub struct WatchJob {
    pub command: UserCommand,
    pub timeout: Option<Duration>,
    /// How long a process is stuck before a warning, or before the command is ended on weaker premises.
    pub patience: Duration,
    pub trace: bool,
    /// The command is not to run if it cannot be traced, as what was asked for would pass unseen.
    pub needs_tracing: bool,
    /// Whether a fork beside other threads is noted. Most are harmless.
    pub notes_threads: bool,
    /// Where to copy the kernels that it has compiled for a faked GPU.
    pub kept_cache: Option<PathBuf>,
}

impl Job for WatchJob {
    const NAME: &str = "watch";
    type Update = CommandUpdate;
    type Output = Watched;
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Watched {
    /// `None` if the keeper ended the command.
    pub status: Option<Status>,
    /// The deadlock or timeout for which the keeper ended the command, or the command's own crash.
    pub finding: Option<Finding>,
    /// Descendants that crashed or were left behind.
    pub others: Vec<Finding>,
    /// Descendants that could not wake, and did not block the command. They may be parked on purpose.
    pub parked: Vec<Finding>,
    /// The warnings of hangs that could not be proved.
    pub unproved: Vec<Finding>,
    /// Where the job was when SIGINT or SIGTERM came from outside.
    pub at_interrupt: Option<Finding>,
    pub untraced: Option<String>,
    pub cuda_inits: Vec<CudaInit>,
    /// The children that tried to use CUDA, each with the fork that spoilt it.
    pub cuda_uses: Vec<(Finding, Hazard)>,
    pub hazards: Vec<Hazard>,
    pub stand_in: FakeGpu,
    pub gaps: Vec<Gap>,
    /// The command has failed, and the first gap says why the faked GPU may be the cause.
    pub is_excused: bool,
    /// The files that were changed in its private view.
    pub private_changes: Vec<String>,
    /// How many kernels were copied to [`WatchJob::kept_cache`], or why that failed.
    pub kept_kernels: Option<Result<usize, String>>,
}

struct Watcher<'a> {
    context: &'a mut Context,
    command: RunningCommand,
    notes_threads: bool,

    watched: Watched,
}

impl Perform for WatchJob {
    const RUNS_IN_FOREGROUND: bool = true;

    fn perform(&self, context: &mut Context) -> Result<Watched, JobAbort> {
        context.tracer.reset(self.trace);
        let mut supervisor = Supervisor::new(&policy::WATCH, &mut context.tracer)
            .with_patience(self.patience, Prover::remembering_own_files());
        context.tracer.observe(History::with_files());
        CudaWatch::add_to(&mut context.tracer);
        let launched = RunningCommand::launch(&self.command, context);
        if let Some(why) = context.tracer.why_untraceable().filter(|_| self.needs_tracing) {
            return Err(JobAbort::Failed(format!(
                "`--fake-gpu` and `--deny` need tracing, but {why}"
            )));
        }
        let mut command = launched?;
        let caches = command.launcher.compiler_caches();
        AwaitedLaunch::of(&mut context.tracer)
            .upgrade()
            .inspect(|it| it.spare_files_of(command.pid));
        let session = proc::stat(command.pid).map(|stat| stat.session);
        command.open_gate();
        let mut watcher = Watcher {
            context,
            command,
            notes_threads: self.notes_threads,
            watched: Watched::default(),
        };
        watcher.follow(&mut supervisor, self.timeout)?;
        watcher.context.tracer.table.living().into_iter().for_each(|pid| watcher.note_threads(pid));
        watcher.note_cuda();
        let is_interrupted = watcher.command.is_interrupted();
        let Watcher { context, watched, .. } = watcher;
        // A deadlock that has ended the command shows its stuck processes itself.
        let is_deadlock =
            watched.finding.as_ref().is_some_and(|it| it.verdict == Verdict::Deadlock);
        let mut watched = Watched {
            parked: supervisor.stuck_children(|_| !is_deadlock),
            at_interrupt: supervisor.take_interrupt(&mut context.tracer, is_interrupted),
            untraced: context.tracer.table.untraced.clone(),
            gaps: [watched.gaps.clone(), context.tracer.take_gaps()].concat(),
            ..watched
        };
        // A deadlock or a timeout is no fault of a daemon that the command has started.
        let mut healthy = context.tracer.table.living();
        healthy.retain(|&pid| {
            watched.status.is_some() || proc::stat(pid).map(|it| it.session) != session
        });
        let limit = if is_interrupted { AFTER_INTERRUPT } else { self.patience };
        ask_to_end(&healthy, limit, context)?;
        context.tracer.end_all();
        watched.private_changes = Vec::from_iter(PrivateView::changes(&mut context.tracer)?);
        context.tracer.remove_observer::<PrivateView>();
        let keep =
            |kept: &PathBuf| kept_cache::keep(&caches, kept).map_err(|error| error.to_string());
        watched.kept_kernels = self.kept_cache.as_ref().map(keep);
        Ok(watched)
    }
}

/// Sends SIGTERM, and gives the processes time to save their work.
fn ask_to_end(pids: &[Pid], limit: Duration, context: &mut Context) -> Result<(), JobAbort> {
    let began = Instant::now();
    for &pid in pids {
        context.tracer.signal(pid, SIGTERM);
        context.tracer.signal(pid, SIGCONT);
    }
    // A handler may leave the saving to a process that it starts.
    let is_left = |table: &ProcessTable| {
        let is_asked = |pid: &Pid| {
            pids.contains(pid) || table.lineage(*pid).iter().any(|it| pids.contains(it))
        };
        table.living().iter().any(is_asked)
    };
    while is_left(&context.tracer.table) && began.elapsed() < limit {
        context.turn(None, TICK)?;
    }
    Ok(())
}

impl Watcher<'_> {
    fn follow(
        &mut self,
        supervisor: &mut Supervisor,
        timeout: Option<Duration>,
    ) -> Result<(), JobAbort> {
        let clock = timeout.map(Clock::new);
        let mut command =
            SupervisedCommand { pid: self.command.pid, due: DueEnd::AnyStatus, clock, ended: None };
        loop {
            self.context.turn(None, TICK)?;

            self.command.postpone_end(supervisor.take_signal_delay(&mut self.context.tracer));
            self.command.tend(self.context)?;
            let ended = self.context.tracer.take_ended();
            ended.iter().for_each(|&pid| self.note_threads(pid));
            let Judgement { rulings, is_over } =
                supervisor.judge_command(&mut self.context.tracer, &mut command, &ended);
            rulings.into_iter().try_for_each(|ruling| self.note(ruling))?;
            self.watched.status = command.ended.map(|(status, _)| status);
            // An interrupt skips the wait for what the command has left running.
            let is_done = match self.watched.status {
                Some(status) => {
                    status == Status::Killed(nix::libc::SIGINT) || self.command.is_interrupted()
                }
                None => self.watched.finding.is_some() || self.command.is_overdue(),
            };
            if is_over || is_done {
                return Ok(());
            }
        }
    }

    fn note(&mut self, Ruling { weight, finding, process, .. }: Ruling) -> Result<(), JobAbort> {
        let doubts = CudaWatch::log_of(&mut self.context.tracer).map(|log| &log.doubts);
        let is_doubted = doubts.is_some_and(|it| it.processes.contains(&process));
        let watched = &mut self.watched;
        match weight {
            Weight::Reported | Weight::Hazard
                if is_doubted && finding.verdict == Verdict::Crash =>
            {
                watched.gaps.extend(doubts.and_then(|it| it.gap(true)))
            }
            Weight::Fails => watched.finding = Some(finding),
            Weight::Reported | Weight::Hazard => {
                let alike = watched.others.iter().filter(|other| other.verdict == finding.verdict);
                let has_room = alike.count() < NOTE_LIMIT;
                watched.others.extend(has_room.then_some(finding));
            }
            Weight::Warning => {
                watched.unproved.extend(finding.goes_on.then(|| finding.clone()));
                self.context.runner.update(CommandUpdate::Warning(Box::new(finding)))?;
            }
        }
        Ok(())
    }

    fn note_cuda(&mut self) {
        let Some(log) = CudaWatch::log_of(&mut self.context.tracer) else { return };
        let watched = &mut self.watched;
        watched.cuda_inits.extend(log.inits.iter().map(|init| CudaInit::clone(init)));
        watched
            .cuda_uses
            .extend(log.uses.iter().map(|used| (used.finding(), used.fork.hazard(None))));
        watched.hazards.extend(log.take_hazards(|_| None));
        watched.stand_in = log.stand_in.clone();
        // A proved deadlock, and a use of CUDA in a fork, are findings whatever the values were.
        let is_proved = watched.finding.as_ref().is_some_and(|it| it.verdict == Verdict::Deadlock);
        let has_failed =
            watched.status != Some(Status::Exited(0)) && !self.command.is_interrupted();
        let needs_cause = has_failed && !is_proved && log.uses.is_empty();
        if let Some(gap) = log.doubts.gap(needs_cause) {
            watched.gaps.insert(0, gap);
            watched.is_excused = needs_cause;
        }
    }

    /// Notes the threads that a process has lost, once it is clear that it will not `exec`.
    fn note_threads(&mut self, child: Pid) {
        let (table, hazards) = (&self.context.tracer.table, &mut self.watched.hazards);
        let Some(&parent) = table.lineage(child).first().filter(|_| self.notes_threads) else {
            return;
        };
        let mut threads = evidence::lost_threads(table, child, parent);
        threads.retain(|thread| !thread.is_drivers());
        if threads.is_empty() || hazards.len() >= NOTE_LIMIT {
            return;
        }
        let new = Hazard::Threads { process: format!("process {parent}"), threads };
        if hazards.iter().all(|old| old.signature() != new.signature()) {
            hazards.push(new);
        }
    }
}
