//! What this process has failed to filter, read or trap in its tracees.
//!
//! Each failure is noted where it happens, so that no observer can go on as if it had seen nothing.
//! A process has one tracer, and a child that waits at its gate shares this memory.

use std::sync::atomic::{AtomicI32, Ordering};

use nix::errno::Errno;

use crate::model::{Gap, GapKind};

/// One way to miss something.
pub struct Miss {
    kind: GapKind,
    what: &'static str,
    /// The latest error, or 0.
    error: AtomicI32,
}

pub static FILTER: Miss = Miss::new(
    "no-filter",
    "a seccomp filter could not be installed, so calls on files and the loading of CUDA were not seen",
    "let the container or the sandbox allow `seccomp`",
);
pub static MEMORY: Miss = Miss::new(
    "unreadable-memory",
    "the memory of a process could not be read, so its paths, waits and stacks were not seen",
    "let the container allow `process_vm_readv`; a setuid or undumpable program needs CAP_SYS_PTRACE",
);
pub static BREAKPOINT: Miss = Miss::new(
    "no-breakpoint",
    "a breakpoint could not be set, so the calls of that function were not seen",
    "let the container allow ptrace to write memory; an undumpable program needs CAP_SYS_PTRACE",
);
pub static STEP: Miss = Miss::new(
    "unfinished-step",
    "a thread did not finish a single step in time, so it may have passed breakpoints unseen",
    "run it again on a machine that is less busy",
);
pub static SWAPS: Miss = Miss::new(
    "no-atomic-locks",
    "this processor has no single instruction for a compare-and-swap, so Rust's locks and glibc's own were not seen",
    "sweep on a newer processor",
);

impl Miss {
    const fn new(name: &'static str, what: &'static str, remedy: &'static str) -> Miss {
        Miss { kind: GapKind { name, remedy }, what, error: AtomicI32::new(0) }
    }

    pub(super) fn note(&self, error: Errno) {
        self.error.store(error as i32, Ordering::Relaxed);
    }

    /// The gap, if this was missed since the last call.
    pub fn take(&self) -> Option<Gap> {
        let error = Errno::from_raw(self.error.swap(0, Ordering::Relaxed));
        let detail = format!("{} ({})", self.what, error.desc());
        (error != Errno::UnknownErrno).then(|| self.kind.gap(detail))
    }
}

/// A gap for each way in which something was missed since the last call.
pub fn take_all() -> Vec<Gap> {
    [&FILTER, &MEMORY, &BREAKPOINT, &STEP, &SWAPS].into_iter().filter_map(Miss::take).collect()
}
