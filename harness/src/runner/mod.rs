//! The runner: hands cases to keepers and sums their outcomes up. It never loads or forks a subject.

mod control;
mod install;
mod prepare;
mod require;
#[cfg(feature = "cli")]
mod schedule;
mod turns;

use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::case::{Action, Case};
use crate::diagnosis::{Finding, Hazard};
use crate::keeper::{Answer, Interrupt, Keeper, Order, Outcome, Play};
use crate::report::Record;
use crate::subject::Launch;
use crate::text::shell_word;
use crate::verdict::{Start, Verdict};
use control::Control;

pub use prepare::{Prepared, Readiness};
pub use require::Required;
#[cfg(feature = "cli")]
pub use schedule::run_all;

#[derive(Clone, Debug)]
pub struct Settings {
    pub repeat: usize,
    /// The bound on each step. By default it comes from the control.
    pub timeout: Option<Duration>,
    pub trace: bool,
}

impl Default for Settings {
    fn default() -> Self {
        let off = std::env::var_os("FORKCHECK_NO_TRACE").is_some_and(|v| !v.is_empty() && v != "0");
        Settings { repeat: 1, timeout: None, trace: !off }
    }
}

/// What the runner has to tell while it works. Any thread may call.
pub trait Progress: Sync {
    /// The beginning or the end of an install.
    fn note(&self, message: &str);
    /// A line from an installer.
    fn detail(&self, _line: &str) {}
    /// One more run is over; with its record, if it was the last for that.
    #[cfg(feature = "cli")]
    fn ran(&self, _record: Option<&Record>) {}
}

/// Progress for a library's user, whose standard output is not ours.
pub struct Notes;

impl Progress for Notes {
    fn note(&self, message: &str) {
        eprintln!("{message}");
    }
}

/// Why a run gave no outcome.
#[derive(Clone, Debug)]
pub enum Setback {
    Interrupted,
    /// The set-up is at fault. The finding is the control's, where that failed.
    Broken(String, Option<Box<Finding>>),
}

impl From<std::io::Error> for Setback {
    fn from(error: std::io::Error) -> Self {
        Setback::Broken(error.to_string(), None)
    }
}

/// One place for a job to run. Its keeper is started on first use, and serves job after job.
pub struct Slot<'a> {
    keeper: Option<Keeper>,
    settings: &'a Settings,
    interrupt: &'a Interrupt,
}

impl<'a> Slot<'a> {
    pub fn new(settings: &'a Settings, interrupt: &'a Interrupt) -> Self {
        Slot { keeper: None, settings, interrupt }
    }

    /// Has the keeper do a job, and returns its last answer.
    fn work(&mut self, order: &Order, mut on_line: impl FnMut(&str)) -> Result<Answer, Setback> {
        if self.interrupt.is_raised() {
            return Err(Setback::Interrupted);
        }
        // Every early return drops the keeper, which ends the job.
        let mut keeper = self.keeper.take().map_or_else(Keeper::start, Ok)?;
        keeper.send(order, Vec::new())?;
        loop {
            match keeper.receive(self.interrupt)?.ok_or(Setback::Interrupted)? {
                Answer::Line(line) => on_line(&line),
                Answer::Failed(why) => return Err(Setback::Broken(why, None)),
                answer => {
                    self.keeper = Some(keeper);
                    return Ok(answer);
                }
            }
        }
    }

    fn play(&mut self, play: Play) -> Result<Outcome, Setback> {
        match self.work(&Order::Play(Box::new(play)), |_| {})? {
            Answer::Played(outcome) => Ok(*outcome),
            other => unreachable!("a play was answered with {other:?}"),
        }
    }
}

fn busy_kernel() -> Result<(Vec<u8>, u32), Setback> {
    let artifact =
        crate::busy::for_device().map_err(|error| Setback::Broken(error.to_string(), None))?;
    let total = crate::gpu::device().map_or(0, |device| device.multiprocessors);
    Ok((artifact.binary().unwrap_or_default().to_vec(), total))
}

/// A subject, a case and a start: what gets one verdict.
pub struct Unit<'a> {
    pub subject: &'a Prepared,
    pub case: &'a Case,
    pub start: Start,
    control: Arc<Control>,
}

impl<'a> Unit<'a> {
    pub fn new(subject: &'a Prepared, case: &'a Case, start: Start) -> Self {
        Unit { subject, case, start, control: subject.control_for(&case.script) }
    }

    /// Why this subject could not play this case even if it were here.
    pub fn mismatch(&self) -> Option<String> {
        let spec = &self.subject.spec;
        if self.case.needs_gpu
            && let Some(why) = spec.off_device()
        {
            return Some(why);
        }
        if self.case.needs_ptx && spec.kind.keys().is_none() {
            return Some("only nvrtc and triton can be told to emit PTX".to_owned());
        }
        let foreign = self.case.script.kernels.values().find(|kernel| !spec.kind.reads(kernel));
        let foreign = foreign.and_then(|kernel| kernel.path()?.file_name());
        (foreign.map(|file| format!("{} is not in {}'s language", file.display(), spec.name)))
            .or_else(|| self.case.needs_fork.clone().filter(|_| self.start != Start::Fork))
    }

    /// Waits until the GPU has room for this unit, if it uses the GPU.
    fn turn(&self, launch: &Launch) -> Option<turns::Turn> {
        (launch.launches() || self.case.needs_gpu).then(turns::Turn::take)
    }

    pub fn lacks_required_gpu(&self) -> bool {
        self.case.needs_gpu && self.subject.gpu_required && crate::gpu::device().is_err()
    }

    /// Runs the case once. `None` on an interrupt.
    pub fn run(&self, slot: &mut Slot) -> Option<Record> {
        let mut record = Record::new(&self.subject.spec.label, &self.case.name, Some(self.start));
        record.replay = Some(self.replay(slot.settings));
        record.always_forks = self.case.script.always_forks();
        let ran = match (self.mismatch(), self.subject.readiness()) {
            (Some(why), _) if self.lacks_required_gpu() => {
                Err(Setback::Broken(format!("a GPU is required, but {why}"), None))
            }
            (Some(why), _) => return Some(record.ended(Verdict::Skipped, why)),
            (_, Readiness::Absent(why)) => {
                return Some(record.ended(Verdict::Skipped, why.clone()));
            }
            (_, Readiness::Failed(setback)) => Err(setback.clone()),
            (_, Readiness::Ready(launch)) => self.observe(launch, slot, &mut record),
        };
        match ran {
            Ok(()) => Some(record),
            Err(Setback::Interrupted) => None,
            Err(Setback::Broken(why, finding)) => {
                record.finding = finding.map(|finding| *finding);
                Some(record.ended(Verdict::Broken, why))
            }
        }
    }

    fn observe(
        &self,
        launch: &Launch,
        slot: &mut Slot,
        record: &mut Record,
    ) -> Result<(), Setback> {
        let _turn = self.turn(launch);
        let control = self.control.outcome(launch, slot)?;
        self.subject.identity.get_or_init(|| control.identity.clone().unwrap_or_default());
        if self.case.script.needs_binaries() && !control.saves {
            (record.verdict, record.detail) =
                (Verdict::Skipped, "the subject has no `dump` and `load`".to_owned());
            return Ok(());
        }
        let busy = self.case.script.needs_busy_kernel().then(busy_kernel).transpose()?;

        let began = Instant::now();
        let outcome = slot.play(Play {
            launch: launch.clone(),
            script: self.case.script.clone(),
            start: self.start,
            limits: control::limits(control, slot.settings),
            expected: self.control.expected(launch, control),
            launches_elsewhere: launch.launches()
                && !self.case.needs_gpu
                && (self.start == Start::Fork || record.always_forks),
            busy,
            usual_compile: control.quickest_compile.unwrap_or_default(),
            is_control: false,
            trace: slot.settings.trace,
        })?;
        (record.runs, record.time) = (1, began.elapsed());
        (record.checked, record.compared) = (outcome.checked, outcome.compared);
        (record.hazards, record.untraced) = (outcome.hazards, outcome.untraced);
        // What a clean process ignores too is no news. A control has no other kind of hazard.
        let usual = |hazard: &Hazard| {
            control.hazards.iter().any(|other| other.signature() == hazard.signature())
        };
        record.hazards.retain(|hazard| !usual(hazard));
        if let Some(finding) = outcome.finding {
            if finding.verdict == Verdict::WrongResult {
                self.control.confirm(launch, slot)?;
            }
            record.after_exit = self.exit_before(&finding);
            (record.verdict, record.failures) = (finding.verdict, 1);
            (record.detail, record.finding) = (finding.detail.clone(), Some(finding));
        }
        Ok(())
    }

    /// The step in which a forked process ran its exit handlers, if one did before the finding.
    fn exit_before(&self, finding: &Finding) -> Option<usize> {
        let failed = finding.place.as_ref()?.number.unwrap_or(usize::MAX);
        let mut earlier = self.case.script.steps.iter().filter(|step| step.number < failed);
        let exit = earlier
            .rfind(|step| step.action == Action::Exit && step.process != crate::case::PARENT);
        exit.filter(|_| self.start == Start::Fork).map(|step| step.number)
    }

    fn replay(&self, settings: &Settings) -> String {
        // A file's name may begin with a dash.
        let word = |word: &str| {
            shell_word(&if word.starts_with('-') { format!("./{word}") } else { word.to_owned() })
        };
        let (case, subject) = (word(&self.case.argument), word(&self.subject.spec.label));
        let mut command = format!("forkcheck run {case} -s {subject} --start {}", self.start);
        if settings.repeat > 1 {
            command += &format!(" --repeat {}", settings.repeat);
        }
        if let Some(timeout) = settings.timeout {
            let timeout = humantime::format_duration(timeout).to_string();
            command += &format!(" --timeout {}", timeout.replace(' ', ""));
        }
        if !settings.trace {
            command += " --no-trace";
        }
        command
    }
}
