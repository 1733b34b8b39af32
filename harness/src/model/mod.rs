//! What forkcheck finds, as plain data. Nothing here does I/O or renders a report.

mod cause;
mod cuda;
mod error;
mod exploration;
mod finding;
mod gap;
mod identity;
mod kernel;
mod lock;
mod outcome;
mod position;
mod record;
pub mod result;
mod run;
mod stack;
mod sweep;
mod turns;
mod verdict;

pub use cuda::{CudaInit, FakeGpu};
pub use error::{Cause, Error, ErrorKind};
pub use exploration::{
    Coverage, EXPLORE_PREFIX, FaultKind, FileSystem, NfsBehaviour, Schedule, ShownOperation,
};
pub use finding::{
    CONTROL, Clue, ClueKind, Damage, Finding, Hazard, Lane, LostThread, Observation, Span, StepRef,
    Timeline, WaitLink,
};
pub use gap::{Gap, GapKind};
pub use identity::{Identity, Traits};
pub use kernel::{Kernel, KernelId};
pub use lock::LockKind;
pub use outcome::{Covered, FailedRuns, Outcome};
pub use position::{Collective, Position};
pub use record::{ATTACH, KnownFinding, Racing, Record, SWEEP, Standing, WATCH, rows};
pub use run::{LoadedSubject, Machine, Run, Shard};
pub use stack::{AGENT_FRAMES, Frame, PythonFrame, SIGNAL_FRAME, Stack, ThreadState, is_python};
pub use sweep::{SweptLock, unswept};
pub use turns::{Pause, Turns};
pub use verdict::{Start, Verdict};
