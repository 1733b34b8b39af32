//! The stacks of processes that are left to run. A thread is stopped only where that cannot be felt.

use std::time::{Duration, Instant};

use nix::unistd::Pid;

use super::evidence::{StackReader, THREAD_LIMIT};
use super::stack::{AddressSpace, Trace};
use super::waits::{self, Thread, Wait};
use crate::model::Stack;
use crate::sys::arch::Syscall;
use crate::sys::{proc, visit};
use crate::trace::StackSnapshot;

/// A thread that has not slept for this long is computing, and is not about to wait.
const COMPUTING: Duration = Duration::from_millis(10);

/// A first sample of each process's threads.
pub struct Census {
    taken: Instant,
    may_stop: bool,
    processes: Vec<(Pid, Vec<Thread>)>,
}

impl Census {
    pub fn take(pids: &[Pid]) -> Census {
        let processes = pids.iter().map(|&pid| (pid, waits::sample(pid))).collect();
        Census { processes, taken: Instant::now(), may_stop: true }
    }

    /// No thread is stopped for these, so a running one gets only its Python frames.
    pub fn of_main_threads(pids: &[Pid]) -> Census {
        let processes = pids.iter().map(|&pid| (pid, Vec::from_iter(Thread::sample(pid))));
        Census { processes: processes.collect(), taken: Instant::now(), may_stop: false }
    }

    pub fn stacks(&self) -> Vec<Stack> {
        self.processes.iter().flat_map(|(pid, threads)| self.stacks_of(*pid, threads)).collect()
    }

    fn stacks_of(&self, pid: Pid, threads: &[Thread]) -> Vec<Stack> {
        let Some(first) = threads.first() else { return Vec::new() };
        let mut reader = StackReader::new(pid, first.tid);
        for earlier in threads.iter().take(THREAD_LIMIT) {
            if earlier.wait == Wait::Running && self.may_stop {
                std::thread::sleep(COMPUTING.saturating_sub(self.taken.elapsed()));
            }
            let Some(thread) = Thread::sample(earlier.tid) else { continue };
            let is_computing = earlier.wait == Wait::Running && thread.sleeps == earlier.sleeps;
            let trace = native_trace(&reader.space, thread.tid, is_computing, self.may_stop);
            reader.add(thread.tid, thread.state(), trace, None);
        }
        reader.finish()
    }
}

fn native_trace(space: &AddressSpace, tid: Pid, is_computing: bool, may_stop: bool) -> Trace {
    let by_stopping = || {
        may_stop.then_some(())?;
        let top = visit::look(tid, |registers| StackSnapshot::at(tid, registers.for_unwinding()))?;
        Some(space.unwind_from(&top))
    };
    let Some(call) = proc::Call::of(tid) else {
        return is_computing.then(by_stopping).flatten().unwrap_or_default();
    };
    let (trace, is_whole) = space.unwind_sleeper(&call);
    let is_on_pipe =
        || proc::target(tid, call.arguments[0] as i32).is_some_and(|to| to.starts_with("pipe:"));
    let is_unfelt = call.survives_stop() || call.syscall == Some(Syscall::read) && is_on_pipe();
    (!is_whole && is_unfelt).then(by_stopping).flatten().unwrap_or(trace)
}
