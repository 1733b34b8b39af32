//! The keeper's side of `watch`.

use crate::model::Gap;
use std::time::{Duration, Instant};

use nix::unistd::Pid;
use serde::{Deserialize, Serialize};

use crate::checks::cuda::{CudaWatch, LoadNotice};
use crate::inspect::{evidence, name_of};
use crate::keeper::Perform;
use crate::keeper::{Context, JobAbort};
use crate::model::{CudaInit, FakeGpu, Finding, Hazard, Verdict};
use crate::proof::clues::History;
use crate::proof::{self, Premises, Prover};
use crate::protocol::Job;
use crate::supervise::countdown::Countdown;
use crate::supervise::crash::{CrashRecorder, crash_finding};
use crate::supervise::hangs::{Hang, HangFinder, Rules};
use crate::supervise::pace::Pace;
use crate::supervise::sleepers::NOTE_LIMIT;
use crate::sys::{Status, proc};
use crate::targets::agents::LEAK_GRACE;
use crate::targets::command::{CommandUpdate, RunningCommand, UserCommand};
use crate::text;

/// The longest that the keeper sleeps.
const TICK: Duration = Duration::from_millis(100);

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
    pub untraced: Option<String>,
    pub cuda_inits: Vec<CudaInit>,
    /// The children that tried to use CUDA, each with the fork that spoilt it.
    pub cuda_uses: Vec<(Finding, Hazard)>,
    pub hazards: Vec<Hazard>,
    pub stand_in: FakeGpu,
    pub gaps: Vec<Gap>,
}

struct Watcher<'a> {
    context: &'a mut Context,
    command: RunningCommand,
    finder: HangFinder,
    notes_threads: bool,
    watched: Watched,
}

impl Perform for WatchJob {
    const RUNS_IN_FOREGROUND: bool = true;

    fn perform(&self, context: &mut Context) -> Result<Watched, JobAbort> {
        context.tracer.reset(self.trace);
        context.tracer.observe(CrashRecorder::default());
        context.tracer.observe(History::with_files());
        context.tracer.observe(CudaWatch::new(LoadNotice::Filter));
        let prover = Prover::remembering_own_files();
        let mut command = RunningCommand::launch(&self.command, context)?;
        if let Some(why) = context.tracer.why_untraceable().filter(|_| self.needs_tracing) {
            return Err(JobAbort::Failed(format!(
                "`--fake-gpu` and `--deny` need tracing, but {why}"
            )));
        }
        command.open_gate();
        let finder = HangFinder::new(command.pid, prover, self.patience);
        let mut watcher = Watcher {
            context,
            command,
            finder,
            notes_threads: self.notes_threads,
            watched: Watched::default(),
        };
        watcher.follow(self.timeout)?;
        watcher.context.tracer.table.living().into_iter().for_each(|pid| watcher.note_threads(pid));
        watcher.note_cuda();
        let untraced = watcher.context.tracer.table.untraced.clone();
        let sleepers = watcher.finder.sleepers;
        let living = sleepers.living.into_values().filter_map(|sleeper| sleeper.finding);
        Ok(Watched {
            parked: sleepers.killed.into_iter().chain(living).collect(),
            untraced,
            gaps: watcher.context.tracer.take_gaps(),
            ..watcher.watched
        })
    }
}

impl Watcher<'_> {
    fn follow(&mut self, timeout: Option<Duration>) -> Result<(), JobAbort> {
        let (began, mut countdown) = (Instant::now(), Countdown::default());
        let mut pace = Pace::new();
        loop {
            self.turn()?;
            if self.watched.status.is_some() || self.command.is_overdue() {
                return self.await_stragglers();
            }
            if let Some(look) = pace.begin_if_due() {
                self.look()?;
                pace.end(look);
            }
            if self.watched.finding.is_some() {
                return Ok(());
            }
            let (tracer, root) = (&mut self.context.tracer, self.command.pid);
            if let Some(limit) = timeout
                && let Some(how) = countdown.advance(tracer, root, began.elapsed(), limit)
            {
                let mut finding = self.timeout(limit, &how);
                countdown.explain(&mut self.context.tracer, &mut finding);
                self.watched.finding = Some(finding);
                return Ok(());
            }
            // The countdown follows the same threads as the search for causes would.
            self.finder.seeks_causes = !countdown.has_begun();
        }
    }

    fn look(&mut self) -> Result<(), JobAbort> {
        let at_once = Premises { whole_tree: true, ..Premises::default() };
        let after_patience =
            Premises { ignores_passive: true, signals_are_from_children: true, ..at_once };
        let tracer = &mut self.context.tracer;
        match self.finder.look(tracer, Rules { at_once, after_patience, background_threads: &[] }) {
            Some(Hang::Blocked(circle)) => {
                self.finder.sleepers.living.clear();
                self.watched.finding = Some(proof::deadlock(tracer, &circle));
            }
            Some(Hang::Warning(finding)) => {
                if finding.verdict != Verdict::Deadlock {
                    self.watched.unproved.push(*finding.clone());
                }
                self.context.runner.update(CommandUpdate::Warning(finding))?;
            }
            None => {}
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

    fn turn(&mut self) -> Result<(), JobAbort> {
        self.context.turn(None, TICK)?;
        self.command.tend(self.context)?;
        for pid in self.context.tracer.take_ended() {
            self.note_threads(pid);
            let tracer = &mut self.context.tracer;
            let Some(status) = tracer.table.status(pid) else { continue };
            let name = CrashRecorder::command_of(tracer, pid).map(|command| name_of(pid, &command));
            let crash = name.map(|name| crash_finding(tracer, pid, &name, status));
            tracer.forget(pid);
            if pid == self.command.pid {
                (self.watched.status, self.watched.finding) = (Some(status), crash);
            } else if self.watched.others.len() < NOTE_LIMIT {
                self.watched.others.extend(crash);
            }
            self.finder.sleepers.note_end(pid, status);
        }
        Ok(())
    }

    fn timeout(&mut self, limit: Duration, how: &str) -> Finding {
        const DESCENDANT_LIMIT: usize = 8;
        let (tracer, root) = (&mut self.context.tracer, self.command.pid);
        let detail = format!("not done after {}: {how}", text::duration(limit));
        let mut finding =
            Finding::new(Verdict::Timeout, &name_of(root, &proc::command_line(root)), detail);
        let descendants: Vec<Pid> = tracer.table.started_by(root);
        let circle = self.finder.prover.likely_circles(&tracer.table, |_| true).into_iter().next();
        finding.circle = circle.map(|circle| circle.links).unwrap_or_default();
        evidence::examine(tracer, root, &mut finding);
        for pid in descendants.into_iter().take(DESCENDANT_LIMIT) {
            finding.stacks.extend(evidence::stacks(tracer, pid));
            finding.lost_threads.extend(evidence::lost_threads(&tracer.table, pid, pid));
        }
        finding.lost_threads.sort_by_key(|thread| thread.tid);
        finding.lost_threads.dedup();
        finding
    }

    /// Waits for what the command left running, and reports what stays. An interrupt skips both.
    fn await_stragglers(&mut self) -> Result<(), JobAbort> {
        let began = Instant::now();
        let died_of_ctrl_c = self.watched.status == Some(Status::Killed(nix::libc::SIGINT));
        while !self.context.tracer.is_empty() && began.elapsed() < LEAK_GRACE {
            if died_of_ctrl_c || self.command.is_interrupted() {
                return Ok(());
            }
            self.turn()?;
        }
        for pid in self.context.tracer.table.living().into_iter().take(NOTE_LIMIT) {
            let name = name_of(pid, &proc::command_line(pid));
            let detail = "it outlived the command by 2 s, and was ended".to_owned();
            self.watched.others.push(Finding::new(Verdict::Leak, &name, detail));
        }
        Ok(())
    }
}
