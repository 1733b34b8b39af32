//! Tells a rank that spins while it waits, as CUDA, NCCL and MPI do, from one that computes.

use std::collections::HashMap;

use nix::unistd::Pid;

use crate::inspect::stack::AddressSpace;
use crate::inspect::waits::{self, Wait};
use crate::inspect::{evidence, ranks};
use crate::model::PythonFrame;
use crate::trace::Tracer;

/// The starts of the names of the libraries that spin.
const LIBRARIES: [&str; 5] = ["libcuda.so", "libnccl", "libmpi", "libopen-pal", "libfabric"];
/// How many of a thread's innermost frames are searched for those.
const DEPTH: usize = 12;

#[derive(Default)]
pub struct Spinners {
    /// The Python frames of each rank's main thread when it was last asked about.
    frames: HashMap<Pid, Vec<PythonFrame>>,
}

impl Spinners {
    /// Whether a busy process is a rank whose Python has not moved since the last call, and whose
    /// running threads are all inside such a library. Only then is a thread stopped, for a moment.
    pub fn has(&mut self, tracer: &mut Tracer, pid: Pid) -> bool {
        if ranks::rank_of(pid).is_none() {
            return false;
        }
        let space = AddressSpace::of(pid);
        let may_spin = LIBRARIES.iter().any(|library| space.has(library));
        let now = may_spin.then(|| evidence::python_frames_in(&space, &[pid]).pop()).flatten();
        let Some((_, frames)) = now else { return false };
        if self.frames.insert(pid, frames.clone()) != Some(frames) {
            return false;
        }
        let mut running = waits::sample(pid);
        running.retain(|thread| thread.wait == Wait::Running);
        !running.is_empty() && running.iter().all(|thread| spins(tracer, &space, thread.tid))
    }

    pub fn keep_only(&mut self, living: &[Pid]) {
        self.frames.retain(|pid, _| living.contains(pid));
    }
}

fn spins(tracer: &mut Tracer, space: &AddressSpace, tid: Pid) -> bool {
    let Some(thread) = tracer.halt(tid) else { return false };
    let trace = space.unwind(&thread, DEPTH);
    tracer.resume(thread);
    space.unnamed(trace).any(|frame| LIBRARIES.iter().any(|library| frame.is_in(library)))
}
