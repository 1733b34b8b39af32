//! The control: the same kernels in one clean process. It gives the right results and usual times.

use std::sync::OnceLock;
use std::time::Duration;

use super::conclusion::Conclusion;
use super::job::{CaseJob, Expected, Measured, SideTask};
use crate::case::Script;
use crate::model::{CONTROL, Finding, KernelId, Start, StepRef};
use crate::protocol::SetupError;
use crate::runner::{Settings, Slot};
use crate::subject::Launch;
use crate::targets::agents::Limits;

/// A step may take this many times as long as in the control.
const SLACK: u32 = 20;
/// The least time that a step gets.
const FLOOR: Duration = Duration::from_secs(10);
/// The control has nothing to be measured against.
pub const OWN_LIMIT: Duration = Duration::from_secs(300);

/// The control's exit has no compile to wait for.
const EXIT_LIMIT: Duration = Duration::from_secs(60);

/// What a control gave.
pub struct Baseline {
    pub measured: Measured,
    /// The control's kernels were right, but it failed in `dump` or at its exit.
    pub fault: Option<Finding>,
    /// Why the subject cannot run the cases of this control.
    pub lack: Option<String>,
}

/// Shared by the cases that compile and run the same kernels. It runs when first needed.
pub struct Control {
    pub script: Script,
    has_references: bool,
    first: OnceLock<Result<Baseline, SetupError>>,
    second: OnceLock<Result<(), SetupError>>,
}

impl Control {
    /// `has_references` says that the subject runs the built-in kernels as they are specified.
    pub fn new(script: Script, has_references: bool) -> Control {
        Control { script, has_references, first: OnceLock::new(), second: OnceLock::new() }
    }

    pub fn baseline(&self, launch: &Launch, slot: &mut Slot) -> Result<&Baseline, SetupError> {
        let first = self.first.get_or_init(|| {
            let (expected, on_main_thread) =
                (self.references(launch, true), self.script.on_main_thread());
            let mut first = match run(launch, slot, &self.script, &expected, "the control") {
                Err(SetupError::Broken(_, Some(finding))) if on_main_thread != self.script => {
                    let why =
                        format!("the subject compiles only on the main thread: {}", finding.detail);
                    Baseline {
                        lack: Some(why),
                        ..run(launch, slot, &on_main_thread, &expected, "the control")?
                    }
                }
                first => first?,
            };
            self.keep_stable_binaries(launch, slot, &mut first)?;
            Ok(first)
        });
        first.as_ref().map_err(SetupError::clone)
    }

    /// Binaries stand in for results only if the compiler gives the same ones in another setting.
    fn keep_stable_binaries(
        &self,
        launch: &Launch,
        slot: &Slot,
        first: &mut Baseline,
    ) -> Result<(), SetupError> {
        let known = &mut first.measured.results;
        let has_result = |known: &Expected| known.result.is_some() && !self.script.needs_cache;
        if known.iter().all(|known| has_result(known) || known.binary.is_none()) {
            return Ok(());
        }
        // Another keeper has another scratch folder, whose path a binary may hold.
        let elsewhere = &mut Slot::new(slot.settings);
        let again = run(launch, elsewhere, &self.script.reshuffled(), &[], "a second control")?;
        first.fault = first.fault.take().or(again.fault);
        let differs = |other: &Expected| {
            known.iter().any(|known| {
                known.id == other.id && known.binary.is_some() && known.binary != other.binary
            })
        };
        if again.measured.results.iter().any(differs) {
            known.iter_mut().for_each(|known| known.binary = None);
        }
        Ok(())
    }

    /// Checks that a second clean process gets the same results, before a fork is blamed for others.
    pub fn confirm(&self, launch: &Launch, slot: &mut Slot) -> Result<(), SetupError> {
        let expected = &self.baseline(launch, slot)?.measured.results;
        let what = "results differ between clean processes: a second control";
        self.second
            .get_or_init(|| run(launch, slot, &self.script, expected, what).map(drop))
            .clone()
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
            .filter(|_| self.has_references || launch.launches() && launch.fake_gpu.is_none())
            .filter_map(reference)
            .collect()
    }

    /// What a case is held against. A user's kernel that misses its reference is a finding, and no
    /// fault of the set-up, so the control is not judged on it.
    pub fn expected(&self, launch: &Launch, measured: &Measured) -> Vec<Expected> {
        let mut known = measured.results.clone();
        for reference in self.references(launch, false) {
            let same = |known: &&mut Expected| {
                known.id.name == reference.id.name && known.id.variant == reference.id.variant
            };
            known.iter_mut().filter(same).for_each(|known| known.result = reference.result.clone());
        }
        known
    }
}

/// Runs a control's script. `what` names the control in the error.
fn run(
    launch: &Launch,
    slot: &mut Slot,
    script: &Script,
    expected: &[Expected],
    what: &str,
) -> Result<Baseline, SetupError> {
    let limit = |own| slot.settings.timeout.unwrap_or(own);
    let mut job = CaseJob {
        launch: launch.clone(),
        old_release: None,
        script: script.clone(),
        start: Start::Spawn,
        limits: Limits { exit: limit(EXIT_LIMIT), ..Limits::default().map(|_| limit(OWN_LIMIT)) },
        expected: expected.to_vec(),
        timings: Vec::new(),
        moment: 0.0,
        plans: Vec::new(),
        cache_entries: Vec::new(),
        is_control: true,
        dumps: true,
        launches_elsewhere: false,
        busy: None,
        trace: slot.settings.trace,
    };
    let mut fault = None;
    loop {
        let (conclusion, mut measured) = slot.run(&job, drop)?;
        measured.saves |= !job.dumps;
        let Conclusion::Finding(mut finding) = conclusion else {
            return Ok(Baseline { measured, fault, lack: None });
        };
        (finding.process, finding.role) = (CONTROL.to_owned(), None);
        // The control's steps are not numbered as the case's are.
        finding.step =
            finding.step.map(|step| StepRef { number: None, process: CONTROL.to_owned(), ..step });
        match measured.side_task {
            Some(SideTask::Exit) => {
                return Ok(Baseline { measured, fault: fault.or(Some(*finding)), lack: None });
            }
            Some(SideTask::Dump) if job.dumps => (job.dumps, fault) = (false, Some(*finding)),
            Some(SideTask::Dump) | None => {
                if let Some(gap) = measured.excuse {
                    return Err(SetupError::Gap(Box::new(gap)));
                }
                let step =
                    finding.step.as_ref().map_or_else(String::new, |place| format!(" in {place}"));

                let why = format!("{what} failed{step} ({}): {}", finding.verdict, finding.detail);

                return Err(SetupError::Broken(why, Some(finding)));
            }
        }
    }
}

/// The deadline of a step that took so long in the control.
pub fn deadline(usual: Duration) -> Duration {
    (usual * SLACK).max(FLOOR)
}

/// The deadlines of a case. Any compile may be a process's first, so each gets the slowest's.
pub fn limits(control: &Measured, settings: &Settings) -> Limits {
    control.times.map(|usual| settings.timeout.unwrap_or(deadline(usual)))
}
