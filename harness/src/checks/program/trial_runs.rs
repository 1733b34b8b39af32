//! The first runs of a command: until one ends well, on the GPU that suits it, or it is clear that none will.

use std::time::Duration;

use super::first_run::{FirstRunJob, Seen};
use crate::checks::check::Means;
use crate::checks::cuda::is_refusal;
use crate::gpu::fake::FakeDevices;
use crate::model::{Clue, ClueKind, FailedRuns, Finding, Gap, Hazard, Verdict};
use crate::protocol::SetupError;
use crate::report::record::headline;
use crate::runner::Slot;
use crate::sys::Status;
use crate::targets::Program;
use crate::text;

/// What a cause calls any process of the command, as its id and its arguments differ from run to run.
const ROLE: &str = "the command";
/// A command that fails is run again, in case that was chance: twice if it is as quick as this.
const QUICK: Duration = Duration::from_secs(10);
/// As many devices as a node has. A job of several ranks may need one for each.
const NODE_DEVICES: u32 = 8;

/// What the first runs have shown.
pub struct TrialRuns {
    /// The command as the other checks are to run it.
    pub program: Program,
    pub last: Seen,
    pub runs: usize,
    pub failures: Vec<FailedRuns>,
    pub hazards: Vec<Hazard>,
    pub gaps: Vec<Gap>,
}

impl Seen {
    pub fn has_ended_well(&self) -> bool {
        self.was_stopped || self.watched.status == Some(Status::Exited(0))
    }

    /// The command's own failure, for which there is no other evidence.
    pub fn own_failure(&self) -> Option<Finding> {
        let is_explained = self.watched.is_excused || !self.findings().is_empty();
        let status = self.watched.status.filter(|_| !self.has_ended_well() && !is_explained)?;
        let words = text::last_words(&self.output).map(|words| format!(": {words}"));
        let detail = format!("it {status}{}", words.unwrap_or_default());
        Some(Finding { output: self.output.clone(), ..Finding::new(Verdict::Error, ROLE, detail) })
    }

    fn findings(&self) -> Vec<Finding> {
        let watched = &self.watched;
        let own = watched.finding.iter().filter(|_| !watched.is_excused);
        let uses = watched.cuda_uses.iter().map(|(finding, _)| finding);
        // What a command that has failed leaves behind says nothing of a healthy run.
        let is_told = |it: &&Finding| it.verdict != Verdict::Leak || self.has_ended_well();
        let all = own.chain(uses).chain(watched.others.iter().filter(is_told));
        let with_output = |finding: &Finding| Finding {
            role: Some(ROLE.to_owned()),
            output: if finding.verdict == Verdict::Crash {
                self.output.clone()
            } else {
                String::new()
            },
            ..finding.clone()
        };
        all.map(with_output).collect()
    }

    /// Whether a run that has failed may have met a lock or a race by chance.
    fn may_pass_again(&self) -> bool {
        let is_slow =
            self.watched.finding.as_ref().is_some_and(|it| it.verdict == Verdict::Timeout);
        let is_certain = !self.watched.cuda_uses.is_empty() || self.watched.is_excused;
        !is_slow && !is_certain && (self.forks > 0 || self.own_failure().is_some())
    }
}

impl TrialRuns {
    pub fn make(asked: &Program, means: &Means) -> Result<TrialRuns, SetupError> {
        let slot = &mut Slot::new(means.settings);
        let is_offered = asked.fake_gpu.is_none() && !crate::gpu::may_have_driver();
        let fake_gpu = asked.fake_gpu.or(is_offered.then(FakeDevices::default));
        let (last, runs, failures, hazards, gaps) = Default::default();
        let program = Program { fake_gpu, ..asked.clone() };
        let mut trial = TrialRuns { program, last, runs, failures, hazards, gaps };
        let hint =
            if asked.stop_after.is_none() { "; `--stop-after` would end a long job" } else { "" };
        means.progress.status(&format!("making the first run{hint}"), None);
        trial.run(slot, means)?;

        let was_asked = trial.last.watched.has_asked_for_gpu;
        if is_offered && !was_asked {
            trial.program.fake_gpu = None;
        } else if is_offered && trial.failures.is_empty() && trial.gaps.iter().any(is_refusal) {
            trial.try_with(None, slot, means)?;
        }
        let mut earlier_failure = None;
        for _ in 0..if trial.last.time < QUICK { 2 } else { 1 } {
            if !trial.last.has_ended_well() && trial.last.may_pass_again() {
                earlier_failure = earlier_failure.or(trial.last.own_failure());
                means.progress.status("the run failed, so it is made again", Some(trial.last.time));
                trial.run(slot, means)?;
            }
        }
        if trial.last.has_ended_well() {
            let detail = "the same command ended well in a later run".to_owned();
            let clues = vec![Clue { kind: ClueKind::Other, detail }];
            trial
                .failures
                .extend(earlier_failure.map(|it| FailedRuns::once(Finding { clues, ..it })));
        } else if is_offered && was_asked && trial.last.own_failure().is_some() {
            trial.try_with(
                Some(FakeDevices { count: NODE_DEVICES, ..Default::default() }),
                slot,
                means,
            )?;
        }
        // A program whose set-up is at fault mostly fails before it has started a worker.
        if let Some(failure) = trial.last.own_failure().filter(|_| trial.last.workers > 0) {
            let detail = format!(
                "it failed after it had started {}",
                text::count(trial.last.workers, "worker")
            );
            let finding =
                Finding { clues: vec![Clue { kind: ClueKind::Other, detail }], ..failure };
            trial.failures.push(FailedRuns { runs: trial.runs, ..FailedRuns::once(finding) });
        }
        if trial.last.own_failure().is_some() {
            trial.hazards.clear();
        }
        trial.program.stop_after.take_if(|_| !trial.last.was_stopped);
        Ok(trial)
    }

    fn run(&mut self, slot: &mut Slot, means: &Means) -> Result<(), SetupError> {
        let job = FirstRunJob { program: self.program.clone(), timeout: means.settings.timeout };
        let seen = slot.run(&job, drop)?;
        for twins in text::grouped(seen.findings(), Finding::cause) {
            let finding = twins[0].clone();
            if let Some(old) = self.failures.iter_mut().find(|old| old.cause == finding.cause()) {
                old.runs += 1;
            } else {
                means
                    .progress
                    .found(seen.time, &format!("{}: {}", finding.verdict, headline(&finding)));
                self.failures.push(FailedRuns::once(finding));
            }
        }
        // A fork after CUDA was initialised is evidence only where a child has used it.
        let of_uses = Vec::from_iter(seen.watched.cuda_uses.iter().map(|(_, fork)| fork.clone()));
        self.hazards =
            if self.failures.is_empty() { seen.watched.hazards.clone() } else { of_uses };
        self.gaps.extend(seen.watched.gaps.iter().cloned());
        (self.runs, self.last) = (self.runs + 1, seen);
        Ok(())
    }

    /// Makes a run with other devices, and keeps to those if it ends well or shows a fault.
    fn try_with(
        &mut self,
        devices: Option<FakeDevices>,
        slot: &mut Slot,
        means: &Means,
    ) -> Result<(), SetupError> {
        let earlier = (self.program.fake_gpu, std::mem::take(&mut self.last));
        self.program.fake_gpu = devices;
        self.run(slot, means)?;
        if !self.last.has_ended_well() && self.failures.is_empty() {
            (self.program.fake_gpu, self.last) = earlier;
        }
        Ok(())
    }
}
