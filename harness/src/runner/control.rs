//! The control: the same kernels in one clean process. It gives the right results and usual times.

use std::sync::OnceLock;
use std::time::Duration;

use super::{Settings, SetupError, Slot};
use crate::case::Script;
use crate::keeper::Limits;
use crate::keeper::jobs::case::{CaseJob, Expected, Outcome};
use crate::model::{KernelId, Start};
use crate::subject::Launch;

/// A step may take this many times as long as in the control.
const SLACK: u32 = 20;
/// The least time that a step gets.
const FLOOR: Duration = Duration::from_secs(10);
/// The control has nothing to be measured against.
const OWN_LIMIT: Duration = Duration::from_secs(300);

/// Shared by the cases that compile and run the same kernels. It runs when first needed.
pub struct Control {
    script: Script,
    has_references: bool,
    first: OnceLock<Result<Outcome, SetupError>>,
    second: OnceLock<Result<Outcome, SetupError>>,
}

impl Control {
    /// `has_references` says that the subject runs the built-in kernels as they are specified.
    pub fn new(script: Script, has_references: bool) -> Control {
        Control { script, has_references, first: OnceLock::new(), second: OnceLock::new() }
    }

    pub fn outcome(&self, launch: &Launch, slot: &mut Slot) -> Result<&Outcome, SetupError> {
        let first = self.first.get_or_init(|| {
            let expected = self.references(launch, true);
            let mut first =
                match self.run(launch, slot, &self.script, expected.clone(), "the control") {
                    Err(SetupError::Broken(_, Some(finding)))
                        if self.script.on_main_thread() != self.script =>
                    {
                        let plain = self.run(
                            launch,
                            slot,
                            &self.script.on_main_thread(),
                            expected,
                            "the control",
                        )?;
                        let why = format!(
                            "the subject compiles only on the main thread: {}",
                            finding.detail
                        );
                        Outcome { skipped: Some(why), ..plain }
                    }
                    first => first?,
                };
            self.keep_stable_binaries(launch, slot, &mut first.results)?;
            Ok(first)
        });
        first.as_ref().map_err(SetupError::clone)
    }

    /// Binaries stand in for results only if the compiler gives the same ones in another setting.
    fn keep_stable_binaries(
        &self,
        launch: &Launch,
        slot: &Slot,
        known: &mut [Expected],
    ) -> Result<(), SetupError> {
        let has_result = |known: &Expected| known.result.is_some() && !self.script.needs_cache;
        if known.iter().all(|known| has_result(known) || known.binary.is_none()) {
            return Ok(());
        }
        // Another keeper has another scratch folder, whose path a binary may hold.
        let elsewhere = &mut Slot::new(slot.settings);
        let again =
            self.run(launch, elsewhere, &self.script.reshuffled(), Vec::new(), "a second control")?;
        let differs = |other: &Expected| {
            known.iter().any(|known| {
                known.id == other.id && known.binary.is_some() && known.binary != other.binary
            })
        };
        if again.results.iter().any(differs) {
            known.iter_mut().for_each(|known| known.binary = None);
        }
        Ok(())
    }

    /// Checks that a second clean process gets the same results, before a fork is blamed for others.
    pub fn confirm(&self, launch: &Launch, slot: &mut Slot) -> Result<(), SetupError> {
        let expected = self.outcome(launch, slot)?.results.clone();
        let what = "results differ between clean processes: a second control";
        let second =
            self.second.get_or_init(|| self.run(launch, slot, &self.script, expected, what));
        second.as_ref().map(drop).map_err(SetupError::clone)
    }

    /// The references for the built-in kernels, or for the users' files that are like one.
    pub fn references(&self, launch: &Launch, built_in: bool) -> Vec<Expected> {
        let reference = |id: &KernelId| {
            let kernel = Some(&self.script.kernels[&id.name])
                .filter(|kernel| kernel.like.is_none() == built_in);
            let floats = kernel?.model()?.reference(id.variant);
            Some(Expected {
                id: id.clone(),
                result: Some(serde_json::json!(floats).to_string()),
                binary: None,
            })
        };
        self.script
            .runs()
            .filter(|_| self.has_references || launch.launches())
            .filter_map(reference)
            .collect()
    }

    /// What a case is held against. A user's kernel that misses its reference is a finding, and no
    /// fault of the set-up, so the control is not judged on it.
    pub fn expected(&self, launch: &Launch, outcome: &Outcome) -> Vec<Expected> {
        let mut known = outcome.results.clone();
        for reference in self.references(launch, false) {
            let same = |known: &&mut Expected| {
                known.id.name == reference.id.name && known.id.variant == reference.id.variant
            };
            known.iter_mut().filter(same).for_each(|known| known.result = reference.result.clone());
        }
        known
    }

    fn run(
        &self,
        launch: &Launch,
        slot: &mut Slot,
        script: &Script,
        expected: Vec<Expected>,
        what: &str,
    ) -> Result<Outcome, SetupError> {
        let limit = slot.settings.timeout.unwrap_or(OWN_LIMIT);
        let job = CaseJob {
            launch: launch.clone(),
            old_release: None,
            script: script.clone(),
            start: Start::Spawn,
            limits: Limits::default().map(|_| limit),
            expected,
            timings: Vec::new(),
            moment: 0.0,
            is_control: true,
            launches_elsewhere: false,
            busy: None,
            trace: slot.settings.trace,
        };
        let mut outcome = slot.run(&job, drop)?;
        let Some(mut finding) = outcome.finding.take() else {
            return Ok(outcome);
        };
        finding.process = "control".to_owned();
        // The control's steps are not numbered as the case's are.
        finding.step.iter_mut().for_each(|place| place.number = None);
        let step = finding.step.as_ref().map_or_else(String::new, |place| format!(" in {place}"));
        let why = format!("{what} failed{step} ({}): {}", finding.verdict, finding.detail);
        Err(SetupError::Broken(why, Some(Box::new(finding))))
    }
}

/// The deadlines of a case. Any compile may be a process's first, so each gets the slowest's.
pub fn limits(control: &Outcome, settings: &Settings) -> Limits {
    control.times.map(|usual| settings.timeout.unwrap_or((usual * SLACK).max(FLOOR)))
}
