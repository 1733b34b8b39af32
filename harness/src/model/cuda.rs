//! What was seen of CUDA: who initialised it, and whether the GPU was real.

use serde::{Deserialize, Serialize};

use super::finding::{Clue, ClueKind, Finding, StepRef};
use super::stack::Stack;
use super::verdict::Verdict;

/// The first `cuInit` that succeeded in a process.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CudaInit {
    pub process: String,
    pub step: Option<StepRef>,
    pub stack: Stack,
    /// The driver was the stand-in of `--fake-gpu`.
    pub is_fake: bool,
}

/// How it went with the stand-in, in a run with `--fake-gpu`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct FakeGpu {
    /// The path of another driver that was loaded all the same.
    pub real_driver: Option<String>,
    /// The last function that the stand-in could not perform.
    pub refused: Option<String>,
    /// A process failed after it was refused something.
    pub was_fatal: bool,
    /// `cuInit` failed, as `CUDA_VISIBLE_DEVICES` hid the device.
    pub was_hidden: bool,
}

impl FakeGpu {
    /// What to say of a failure, if the stand-in has refused anything.
    pub fn blame(&self) -> Option<String> {
        let function = self.refused.as_ref()?;
        Some(format!("the failure may come from the faked GPU, which cannot perform {function}"))
    }
}

impl CudaInit {
    /// The finding of `--deny cuda-init`.
    pub fn denied(&self) -> Finding {
        let detail = "`cuda-init` is denied: no fork of this process can use CUDA".to_owned();
        Finding {
            stacks: vec![self.stack.clone()],
            clues: vec![Clue { kind: ClueKind::CudaInit, detail: "it called cuInit".to_owned() }],
            ..Finding::new(Verdict::Error, &self.process, detail)
        }
    }
}
