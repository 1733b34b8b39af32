//! A fault or a hazard, and what was observed of it.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::exploration::Schedule;
use super::kernel::KernelId;
use super::position::Position;
use super::stack::{Frame, PythonFrame, Stack};
use super::sweep::SweptLock;
use super::turns::Turns;
use super::verdict::Verdict;

/// The name of the control's process in a finding.
pub const CONTROL: &str = "control";

/// A step of a case, as reports name it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct StepRef {
    /// None for what every case does unasked: `load` at the start and `exit` at the end.
    pub number: Option<usize>,
    pub process: String,
    pub text: String,
    /// What the step does, and to which kernel. Its text may name a variant too.
    pub verb: String,
    pub kernel: Option<String>,
}

impl StepRef {
    /// A step that no case file spells out, such as the first `load`.
    pub fn implicit(process: &str, text: &str) -> StepRef {
        let (process, text) = (process.to_owned(), text.to_owned());
        StepRef { number: None, process, verb: text.clone(), text, kernel: None }
    }

    /// The same step of the same process, while it does something else.
    pub fn doing(&self, verb: &str, id: Option<&KernelId>) -> StepRef {
        let text = id.map_or(verb.to_owned(), |id| format!("{verb} {id}"));
        StepRef {
            text,
            verb: verb.to_owned(),
            kernel: id.map(|id| id.name.clone()),
            ..self.clone()
        }
    }
}

impl fmt::Display for StepRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.number {
            Some(number) => write!(f, "step {number}, `{}`", self.text),
            None => write!(f, "`{}`", self.text),
        }
    }
}

/// A fault, and what was observed of it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Finding {
    pub verdict: Verdict,
    pub process: String,
    /// What its cause calls the process, where timing decides which of several like ones fails.
    pub role: Option<String>,
    pub step: Option<StepRef>,
    pub detail: String,
    /// The part of the detail that tells this fault from another, for [`Self::cause`].
    pub essence: String,
    /// The end of what the process wrote.
    pub output: String,
    /// The thread at fault comes first.
    pub stacks: Vec<Stack>,
    /// The waits that lead to a deadlock, from the process that it blocks.
    pub circle: Vec<WaitLink>,
    /// Where each process of the job is.
    pub positions: Vec<Position>,
    pub clues: Vec<Clue>,
    pub lost_threads: Vec<LostThread>,
    /// The lost thread that holds the lock that the process waits for.
    pub lock_owner: Option<LostThread>,
    /// The address of the futex that the process waits on.
    pub waits_on: Option<u64>,
    /// Each damage to a cache file that the subject failed on, the gravest first.
    pub damage: Vec<Damage>,
    pub observation: Option<Observation>,
    /// The run of an exploration that gave the finding.
    pub schedule: Option<Schedule>,
    /// That run for a script, or why no script can make it. No report stores this.
    pub turns: Option<Result<Turns, String>>,
    /// The lock that a sweep aimed the fork at.
    pub lock: Option<SweptLock>,
    pub timeline: Timeline,
    /// The hang is not proved, and the process was left to go on.
    pub goes_on: bool,
}

/// One wait of a deadlock.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct WaitLink {
    pub pid: i32,
    pub tid: i32,
    /// On what, as the rest of a sentence about the thread, up to the names of the holders.
    pub waits: String,
    /// The processes that could end the wait, the next of the circle first. None for a lock of the
    /// thread's own process.
    pub held_by: Vec<i32>,
}

/// Something that was seen, and may explain a hang.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Clue {
    pub kind: ClueKind,
    pub detail: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ClueKind {
    /// A thread polls a file whose maker has ended.
    StaleFile,
    /// A thread polls a lock file whose maker is not known, and that no process has open.
    UnclaimedFile,
    PolledFile,
    /// A pool waits for a result, and one of its workers has ended.
    LostJob,
    /// A pool has jobs, and no worker that could take them.
    NoWorker,
    /// A fork waits inside a library whose threads it has lost.
    LostThreads,
    DeadChild,
    /// The process is a fork of one that has threads which are older than it.
    ForkOfThreads,
    /// The process initialised CUDA, which is denied. The finding's stack is that of the call.
    CudaInit,
    /// The process tried to use CUDA, which was initialised before its fork.
    CudaAfterFork,
    /// A kind that a later release has added.
    #[serde(other)]
    Other,
}

/// What was seen to happen before a finding, and decides its remedy.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Observation {
    /// A process was held or killed while it wrote this entry under its final name.
    WrittenInPlace(String),
    DeletedInCompile,
    /// Two processes stored one kernel under two keys.
    KeyDiffers,
    /// Threads or descriptors grew with each compile.
    Grows,
    /// The subject reported the error that the driver gives in a fork.
    CudaNotInitialised,
    /// No process of the job has done any work for the patience. It may only be idle.
    NoProgress,
    /// A signal from outside has ended the job.
    Interrupted,
}

/// How the subject failed on one damaged file of its cache.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Damage {
    /// Within the cache folder.
    pub file: String,
    pub damage: String,
    pub verdict: Verdict,
    pub detail: String,
}

impl Damage {
    pub const EMPTIED: &str = "emptied";

    pub fn is_emptied(&self) -> bool {
        self.damage == Damage::EMPTIED
    }
}

/// What each process did until a finding. Times are in seconds since the case began.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Timeline {
    pub seconds: f64,
    pub processes: Vec<Lane>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Lane {
    pub life: Span,
    pub steps: Vec<Span>,
    /// The threads that were alive at the finding, except the main one.
    pub threads: Vec<Span>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Span {
    pub name: String,
    pub began: f64,
    pub ended: Option<f64>,
}

impl Finding {
    pub fn new(verdict: Verdict, process: &str, detail: String) -> Finding {
        Finding {
            verdict,
            process: process.to_owned(),
            role: None,
            step: None,
            essence: if verdict == Verdict::Error { detail.clone() } else { String::new() },
            detail,
            output: String::new(),
            stacks: Vec::new(),
            circle: Vec::new(),
            positions: Vec::new(),
            clues: Vec::new(),
            lost_threads: Vec::new(),
            lock_owner: None,
            waits_on: None,
            damage: Vec::new(),
            observation: None,
            schedule: None,
            turns: None,
            lock: None,
            timeline: Timeline::default(),
            goes_on: false,
        }
    }

    /// The command that makes the very run again, if a check chose the run.
    pub fn replay(&self) -> Option<String> {
        let of_lock = self.lock.as_ref().map(|lock| lock.replay.clone());
        self.schedule.as_ref().map(|schedule| schedule.replay.clone()).or(of_lock)
    }

    /// Whether a line of an installed package, or one of its libraries, is in the evidence.
    pub fn involves_package(&self, name: &str) -> bool {
        let holder = self.lock.iter().flat_map(|lock| &lock.holder);
        let (stacks, folder) = (self.stacks.iter().chain(holder), format!("-packages/{name}/"));
        let mut lines = stacks.clone().flat_map(|stack| &stack.python);
        let mut libraries = stacks.flat_map(|it| &it.native).filter_map(|it| it.library.as_ref());
        let operations = self.schedule.iter().flat_map(|schedule| &schedule.operations);
        let mut sources = operations.filter_map(|operation| operation.source.as_ref());
        lines.any(|line| line.file.contains(&folder))
            || libraries.any(|library| library.starts_with(name))
            || sources.any(|source| source.starts_with(&format!("{name}/")))
    }

    /// The clue that says that the finding is about CUDA's initialisation.
    pub fn cuda_clue(&self) -> Option<&Clue> {
        let kinds = [ClueKind::CudaInit, ClueKind::CudaAfterFork];
        self.clues.iter().find(|clue| kinds.contains(&clue.kind))
    }
}

/// A thread that was alive at a fork, and so is missing from the child.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LostThread {
    pub tid: i32,
    pub name: String,
    /// The frame that started it, past the C, C++ and Rust runtimes.
    pub started_by: Option<Frame>,
    pub started_in: Option<StepRef>,
    /// The lines of Python that started it, and that made the fork.
    pub started_at: Option<PythonFrame>,
    pub forked_at: Option<PythonFrame>,
}

impl LostThread {
    /// Whether Python itself started the thread, and not a native library.
    pub fn is_pythons(&self) -> bool {
        self.started_at.is_some() && self.started_by.as_ref().is_some_and(Frame::is_glue)
    }

    /// Whether NVIDIA's driver started the thread, as it does for NVML too. No child waits for it.
    pub fn is_drivers(&self) -> bool {
        let libraries = ["libcuda.so", "libnvidia-ml.so"];
        match &self.started_by {
            Some(frame) => libraries.iter().any(|library| frame.is_in(library)),
            None => self.name.starts_with("cuda0") || self.name == "cuda-faked",
        }
    }
}

/// Something that a fork left unsafe, whether or not the case then failed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[allow(clippy::large_enum_variant)] // A run has few hazards.
pub enum Hazard {
    Threads {
        process: String,
        threads: Vec<LostThread>,
    },
    /// With no stacks, all that is known is that `device` was open.
    GpuDriver {
        process: String,
        device: String,
        initialised_in: Option<StepRef>,
        initialised_at: Option<Box<Stack>>,
        forked_in: Option<StepRef>,
        forked_at: Option<Box<Stack>>,
    },
    /// An exception that reached no caller, or the crash of a helper, that the control did not have.
    IgnoredFault {
        process: String,
        detail: String,
    },
    /// In an exploration: a compile that raised an injected error, or that gave a new warning.
    Cache {
        detail: String,
        examples: Vec<Schedule>,
    },
}

impl Hazard {
    pub fn is_gpus(&self) -> bool {
        matches!(self, Hazard::GpuDriver { .. })
    }

    /// The stack of the call that initialised CUDA.
    pub fn initialised_at(&self) -> Option<&Stack> {
        match self {
            Hazard::GpuDriver { initialised_at, .. } => initialised_at.as_deref(),
            Hazard::Threads { .. } | Hazard::IgnoredFault { .. } | Hazard::Cache { .. } => None,
        }
    }

    /// What two sightings of the same hazard have in common.
    pub fn signature(&self) -> std::collections::BTreeSet<String> {
        match self {
            Hazard::Threads { threads, .. } => {
                threads.iter().map(|t| format!("{:?}", t.started_by)).collect()
            }
            Hazard::GpuDriver { device, initialised_at, forked_at, .. } => {
                let line = |stack: &Option<Box<Stack>>| {
                    stack.as_ref()?.users_line().map(|frame| (frame.file.clone(), frame.line))
                };
                [format!("{device} {:?} {:?}", line(initialised_at), line(forked_at))].into()
            }
            Hazard::IgnoredFault { detail, .. } | Hazard::Cache { detail, .. } => {
                [crate::text::gist(detail)].into()
            }
        }
    }
}
