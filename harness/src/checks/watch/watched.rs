//! What was seen in one run of a user's command.

use serde::{Deserialize, Serialize};

use crate::checks::cuda::CudaWatch;
use crate::model::{CudaInit, FakeGpu, Finding, Gap, Hazard, Verdict};
use crate::supervise::{NOTE_LIMIT, Ruling, Weight};
use crate::sys::Status;
use crate::trace::Tracer;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Watched {
    /// `None` if the keeper ended the command.
    pub status: Option<Status>,
    /// The deadlock or timeout for which the keeper ended the command, or the command's own crash.
    pub finding: Option<Finding>,
    /// The release of Python in the first process that has failed.
    pub python: Option<String>,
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
    pub has_asked_for_gpu: bool,
    pub gaps: Vec<Gap>,
    /// The command has failed, and the first gap says why the faked GPU may be the cause.
    pub is_excused: bool,
    /// The files that were changed in its private view.
    pub private_changes: Vec<String>,
    /// How many kernels were copied to the folder of `--keep-cache`, or why that failed.
    pub kept_kernels: Option<Result<usize, String>>,
}

impl Watched {
    /// Takes in a ruling of the supervisor. Returns its finding if that is only a warning.
    pub fn note(&mut self, ruling: Ruling, tracer: &mut Tracer) -> Option<Finding> {
        let Ruling { weight, finding, process, .. } = ruling;
        let doubts = CudaWatch::log_of(tracer).map(|log| &log.doubts);
        let is_doubted = doubts.is_some_and(|it| it.processes.contains(&process));
        self.python = self.python.take().or_else(|| crate::inspect::python::version_in(process));
        match weight {
            Weight::Reported | Weight::Hazard
                if is_doubted && finding.verdict == Verdict::Crash =>
            {
                self.gaps.extend(doubts.and_then(|it| it.gap(true)))
            }
            Weight::Fails => self.finding = Some(finding),
            Weight::Reported | Weight::Hazard => {
                let alike = self.others.iter().filter(|other| other.verdict == finding.verdict);
                let has_room = alike.count() < NOTE_LIMIT;
                self.others.extend(has_room.then_some(finding));
            }
            Weight::Warning => {
                self.unproved.extend(finding.goes_on.then(|| finding.clone()));
                return Some(finding);
            }
        }
        None
    }

    /// Takes in the use of CUDA, once the run is over. `was_cut_short` says that it was ended though healthy.
    pub fn note_cuda(&mut self, tracer: &mut Tracer, was_cut_short: bool) {
        let Some(log) = CudaWatch::log_of(tracer) else { return };
        self.cuda_inits.extend(log.inits.iter().map(|init| CudaInit::clone(init)));
        self.cuda_uses.extend(log.uses.iter().map(|used| (used.finding(), used.fork.hazard(None))));
        self.hazards.extend(log.take_hazards(|_| None));
        (self.stand_in, self.has_asked_for_gpu) = (log.stand_in.clone(), log.was_asked);
        // A proved deadlock, and a use of CUDA in a fork, are findings whatever the values were.
        let is_proved = self.finding.as_ref().is_some_and(|it| it.verdict == Verdict::Deadlock);
        let has_failed = self.status != Some(Status::Exited(0)) && !was_cut_short;
        let needs_cause = has_failed && !is_proved && log.uses.is_empty();
        if let Some(gap) = log.doubts.gap(needs_cause) {
            self.gaps.insert(0, gap);
            self.is_excused = needs_cause;
        }
    }
}
