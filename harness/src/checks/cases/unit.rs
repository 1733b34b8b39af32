//! One subject, case and start: each run of it, and how many there are.

use crate::gpu::fake::FakeDevices;
use crate::model::Covered;
use crate::model::FailedRuns;
use crate::model::Outcome;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use super::conclusion::Conclusion;
use super::control::{self, Baseline, Control};
use super::controls::Controlled;
use super::job::{CaseJob, NO_HELPER};
use super::{cache_plans, turns};
use crate::cache::too_many_operations;
use crate::case::{Action, Case, Rule};
use crate::model::{FakeGpu, Finding, Hazard, Racing, Record, Start, Verdict};
use crate::protocol::SetupError;
use crate::runner::{Settings, Slot};
use crate::subject::Launch;
use crate::targets::Readiness;
use crate::text::operand;

/// How often a racy case runs, unless it is slow.
const RACY_RUNS: usize = 20;
/// A racy case is slow once its runs have taken this long.
const RACY_TIME: Duration = Duration::from_secs(15);
/// The same for one that takes the likeliest places first, and that `explore` does in full.
const PLANNED_TIME: Duration = Duration::from_secs(5);
/// How often a case runs that starts a child beside a compiling thread, if the child is no copy of
/// that thread's process. It can then meet only the locks of files.
const RUNS_WITHOUT_FORK: usize = 2;
/// How often even a slow racy case runs.
const FEWEST_RUNS: usize = 4;

/// The moment that a run aims at, from 0 to 1. Steps of the golden ratio leave no wide gap.
fn moment(seed: u64, run: usize) -> f64 {
    const GOLDEN: u64 = 0x9e37_79b9_7f4a_7c15;
    let first = seed.wrapping_add(1).wrapping_mul(0xd134_2543_de82_ef95);
    (first.wrapping_add(GOLDEN.wrapping_mul(run as u64)) >> 48) as f64 / 65536.0
}

fn busy_kernel() -> Result<(Vec<u8>, u32), SetupError> {
    static BUILT: OnceLock<Result<(Vec<u8>, u32), SetupError>> = OnceLock::new();
    BUILT.get_or_init(build_busy_kernel).clone()
}

fn build_busy_kernel() -> Result<(Vec<u8>, u32), SetupError> {
    let artifact = crate::pool::busy_kernel::for_device()
        .map_err(|error| SetupError::Broken(error.to_string(), None))?;
    let total = crate::gpu::device().map_or(0, |device| device.multiprocessors);
    Ok((artifact.binary().unwrap_or_default().to_vec(), total))
}

/// A subject, a case and a start: what gets one verdict.
pub struct Unit<'a> {
    pub subject: &'a Controlled,
    pub case: &'a Case,
    pub start: Start,
    /// The old release, for the cases of a comparison that start it.
    old_release: Option<&'a Controlled>,
    pub(super) control: Arc<Control>,
}

impl<'a> Unit<'a> {
    pub fn new(subject: &'a Controlled, case: &'a Case, start: Start) -> Self {
        Unit { subject, case, start, old_release: None, control: subject.control_for(&case.script) }
    }

    pub fn after(self, old_release: &'a Controlled) -> Self {
        Unit { old_release: Some(old_release), ..self }
    }

    /// Why this subject could not run this case even if it were here.
    pub fn mismatch(&self) -> Option<String> {
        let spec = &self.subject.spec;
        if self.case.needs_launch && spec.fake_gpu.is_some() {
            return Some("a faked GPU cannot launch a kernel".to_owned());
        }
        if self.case.needs_gpu
            && let Some(why) = spec.off_device()
        {
            return Some(why);
        }
        if self.case.script.has(Rule::UsesMultiprocessing) && !spec.is_in_python() {
            return Some("only a subject in Python can be run by `multiprocessing`".to_owned());
        }
        if self.case.needs_ptx && spec.builtin().is_none() {
            return Some("only nvrtc and triton can be told to emit PTX".to_owned());
        }
        let foreign = self.case.script.kernels.values().find(|kernel| !spec.reads(kernel));
        let foreign = foreign.and_then(|kernel| kernel.path()?.file_name());
        (foreign.map(|file| format!("{} is not in {}'s language", file.display(), spec.name)))
            .or_else(|| self.case.needs_fork.clone().filter(|_| self.start != Start::Fork))
    }

    /// Waits until the GPU has room for this unit, if it uses the GPU.
    pub(super) fn turn(&self, launch: &Launch) -> Option<turns::Turn> {
        let uses_gpu = launch.launches() || self.case.needs_gpu;
        (uses_gpu && launch.fake_gpu.is_none()).then(turns::Turn::take)
    }

    pub fn lacks_required_gpu(&self) -> bool {
        let lacks_it = || match self.subject.spec.fake_gpu.is_some() {
            true => self.case.needs_launch,
            false => self.case.needs_gpu && crate::gpu::device().is_err(),
        };
        self.subject.gpu_required && lacks_it()
    }

    pub fn most_runs(&self, settings: &Settings) -> usize {
        let copies_no_lock = self.case.races_only_with_start && self.start != Start::Fork;
        let usual = if copies_no_lock { RUNS_WITHOUT_FORK } else { RACY_RUNS };
        match self.case.is_racy {
            true => settings.repeat.unwrap_or(usual) * settings.effort as usize,
            false => settings.repeat.unwrap_or(1),
        }
    }

    /// Whether the runs that `sum` holds, and those that are `under_way`, make further ones needless.
    pub fn has_enough(&self, sum: &Record, under_way: usize, settings: &Settings) -> bool {
        let is_impossible = sum.outcome.runs + sum.unfired == 0;
        let attempts = sum.outcome.runs + sum.unfired + under_way;
        let places = sum.racing.as_ref().and_then(|racing| racing.places);
        let time = if places.is_some() { PLANNED_TIME } else { RACY_TIME };
        let is_slow =
            attempts >= FEWEST_RUNS * settings.effort as usize && sum.time > time * settings.effort;
        let has_tried_all =
            places.is_some_and(|places| attempts >= places * settings.effort as usize);
        is_impossible || settings.repeat.is_none() && (is_slow || has_tried_all)
    }

    /// All runs of the unit, one after another. `None` on an interrupt.
    pub fn run_series(&self, slot: &mut Slot) -> Option<Record> {
        let mut sum = self.run(slot, 0)?;
        for run in 1..self.most_runs(slot.settings) {
            if self.has_enough(&sum, 0, slot.settings) {
                break;
            }
            sum = sum.plus(self.run(slot, run)?);
        }
        Some(sum)
    }

    /// Runs the case once. `None` on an interrupt.
    pub fn run(&self, slot: &mut Slot, run: usize) -> Option<Record> {
        let mut record = Record::new(&self.subject.spec.label, &self.case.name, Some(self.start));
        record.replay = self.old_release.is_none().then(|| self.replay(slot.settings));
        record.always_forks = self.case.script.has(Rule::AlwaysForks);
        record.first_run = run;
        record.fake_gpu = self.subject.spec.fake_gpu.is_some().then(FakeGpu::default);
        record.case_file = Some(self.case.argument.clone()).filter(|file| *file != self.case.name);

        record.racing =
            self.case.is_racy.then(|| Racing { seed: slot.settings.seed, ..Racing::default() });
        let ran = match (self.mismatch(), self.subject.readiness()) {
            (Some(why), _) if self.lacks_required_gpu() => {
                Err(SetupError::Broken(format!("a GPU is required, but {why}"), None))
            }
            (Some(why), _) => return Some(record.with(Outcome::skipped(&why))),
            (_, Readiness::Absent(why)) => {
                return Some(record.with(Outcome::skipped(why)));
            }
            (_, Readiness::Failed(setup_error)) => Err(setup_error.clone()),
            (_, Readiness::Ready(launch)) => self.observe(launch, slot, record.clone()),
        };
        match ran {
            Ok(record) => Some(record),
            Err(SetupError::Interrupted) => None,
            Err(SetupError::Gap(gap)) => Some(record.with(Outcome::skipped("").with_gaps([*gap]))),
            Err(SetupError::Broken(why, finding)) => {
                Some(record.with(Outcome::broken(&why, finding.map(|finding| *finding))))
            }
        }
    }

    pub(super) fn baseline(
        &self,
        launch: &Launch,
        slot: &mut Slot,
    ) -> Result<&Baseline, SetupError> {
        self.subject.baseline(&self.control, launch, slot)
    }

    /// What the case needs, and the control has shown the subject to lack.
    fn lack(&self, baseline: &Baseline) -> Option<String> {
        match &self.case.script {
            script if script.has(Rule::UsesBinaries) && !baseline.measured.saves => {
                Some("the subject has no `dump` and `load`".to_owned())
            }
            script if script.needs_cache && !baseline.measured.wrote_cache => {
                Some("the subject writes no cache".to_owned())
            }
            script if script.has(Rule::UsesHelpers) && !baseline.measured.has_helpers => {
                Some(NO_HELPER.to_owned())
            }
            _ => baseline.lack.clone(),
        }
    }

    /// Runs the control, and returns whether the subject lacks what the case needs.
    pub fn is_unfit(&self, slot: &mut Slot) -> bool {
        let Readiness::Ready(launch) = self.subject.prepare(slot, &crate::runner::Notes) else {
            return false;
        };
        self.baseline(launch, slot).is_ok_and(|baseline| self.lack(baseline).is_some())
    }

    fn observe(
        &self,
        launch: &Launch,
        slot: &mut Slot,
        mut record: Record,
    ) -> Result<Record, SetupError> {
        let _turn = self.turn(launch);
        let baseline = self.baseline(launch, slot)?;
        let control = &baseline.measured;
        if let Some(why) = self.lack(baseline) {
            return Ok(record.with(Outcome::skipped(&why)));
        }
        let old_release = match self.old_release.map(|old| old.readiness()) {
            Some(Readiness::Ready(old_release)) => Some(old_release.clone()),
            Some(_) => {
                return Ok(record.with(Outcome::skipped("the old release is not here")));
            }
            None => None,
        };
        let (seed, run) = (slot.settings.seed, record.first_run);
        let choice =
            cache_plans::choose(&self.case.script, control, run, |place| moment(seed, place));
        let moment = moment(seed, run);
        let busy = self.case.script.has(Rule::UsesBusyKernel).then(busy_kernel).transpose()?;

        let began = Instant::now();
        let job = CaseJob {
            launch: launch.clone(),
            old_release,
            script: self.case.script.clone(),
            start: self.start,
            limits: control::limits(control, slot.settings),
            expected: self.control.expected(launch, control),
            launches_elsewhere: launch.launches()
                && !self.case.needs_gpu
                && (self.start == Start::Fork || record.always_forks),
            busy,
            timings: control.timings.clone(),
            moment,
            plans: choice.as_ref().map(|choice| choice.plans.clone()).unwrap_or_default(),
            cache_entries: control.cache_entries.clone(),
            is_control: false,
            dumps: true,
            trace: slot.settings.trace,
        };
        let (conclusion, measured) = slot.run(&job, drop)?;
        record.time = began.elapsed();
        record.usual_time = Some(record.time.min(control.times.load + 4 * control.times.compile));
        // The control's operations say where the case aims, so what it missed is missed here too.
        let mut gaps = [&control.gaps[..], &measured.gaps].concat();
        let lacks_operations = control.lacks_operations || measured.lacks_operations;
        gaps.extend(lacks_operations.then(too_many_operations));
        let finding = match conclusion {
            Conclusion::Impossible(why) => {
                // Later runs still try the operations that were seen.
                let unfired = usize::from(control.lacks_operations);
                return Ok(Record {
                    unfired,
                    ..record.with(Outcome::skipped(&why).with_gaps(gaps))
                });
            }
            Conclusion::Unfired(why) => {
                return Ok(Record {
                    unfired: 1,
                    ..record.with(Outcome::skipped(&why).with_gaps(gaps))
                });
            }
            Conclusion::Finding(finding) => Some(*finding),
            Conclusion::EveryStepSeen => baseline.fault.clone(),
        };
        if let Some(racing) = &mut record.racing {
            let choice = choice.filter(|_| !self.case.is_left_to_chance);
            racing.places = choice.as_ref().map(|choice| choice.places);
            racing.moments.insert(run, choice.map_or(moment, |choice| choice.moment));
        }
        (record.checked, record.compared) = (measured.checked, measured.compared);
        (record.hazards, record.untraced) = (measured.hazards, measured.untraced);
        record.fake_gpu = measured.fake_gpu;
        // A hazard that a clean process has too is no news.
        let usual = |hazard: &Hazard| {
            control.hazards.iter().any(|other| other.signature() == hazard.signature())
        };
        record.hazards.retain(|hazard| !usual(hazard));
        if finding.as_ref().is_some_and(|finding| finding.verdict == Verdict::WrongResult) {
            self.control.confirm(launch, slot)?;
        }
        record.after_exit = finding.as_ref().and_then(|finding| self.exit_before(finding));
        Ok(record.with(Outcome::of(Covered { runs: 1, gaps }, finding.map(FailedRuns::once))))
    }

    /// The step in which a forked process ran its exit handlers, if one did before the finding.
    fn exit_before(&self, finding: &Finding) -> Option<usize> {
        let failed = finding.step.as_ref()?.number.unwrap_or(usize::MAX);
        let mut earlier = self.case.script.steps.iter().filter(|step| step.number < failed);
        let exit = earlier
            .rfind(|step| step.action == Action::Exit && step.process != crate::case::PARENT);
        exit.filter(|_| self.start == Start::Fork).map(|step| step.number)
    }

    fn replay(&self, settings: &Settings) -> String {
        let (case, subject) = (operand(&self.case.argument), operand(&self.subject.spec.label));
        let mut command = format!("forkcheck run {case} -s {subject} --start {}", self.start);
        if self.most_runs(settings) > 1 && (settings.repeat.is_some() || settings.effort > 1) {
            command += &format!(" --repeat {}", self.most_runs(settings));
        }
        if self.case.is_racy {
            command += &format!(" --seed {}", settings.seed);
        }
        command.extend(self.subject.spec.fake_gpu.map(FakeDevices::flags));
        command + &settings.flags()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn twenty_runs_reach_every_tenth_of_a_compile(seed: u64) {
            let tenths = std::collections::BTreeSet::from_iter((0..20).map(|run| (super::moment(seed, run) * 10.0) as u8));
            prop_assert!(tenths.into_iter().eq(0..10));
        }
    }
}
