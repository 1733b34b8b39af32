//! The keeper's side of `watch`.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use nix::libc::{SIGCONT, SIGTERM};
use nix::unistd::Pid;
use serde::{Deserialize, Serialize};

use super::kept_cache;
use super::watched::Watched;
use crate::checks::cuda::CudaWatch;
use crate::inspect::evidence;
use crate::keeper::Perform;
use crate::keeper::view::{AwaitedLaunch, PrivateView};
use crate::keeper::{Context, JobAbort};
use crate::model::{Hazard, Verdict};
use crate::proof::Prover;
use crate::proof::clues::History;
use crate::protocol::Job;
use crate::supervise::{
    Clock, DueEnd, Judgement, NOTE_LIMIT, Ruling, SupervisedCommand, Supervisor, policy,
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
        let is_interrupted = watcher.command.is_interrupted();
        watcher.watched.note_cuda(&mut watcher.context.tracer, is_interrupted);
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

    fn note(&mut self, ruling: Ruling) -> Result<(), JobAbort> {
        if let Some(warning) = self.watched.note(ruling, &mut self.context.tracer) {
            self.context.runner.update(CommandUpdate::Warning(Box::new(warning)))?;
        }
        Ok(())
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
