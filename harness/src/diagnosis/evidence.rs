//! Gathers what a finding shows: stacks, the threads that a fork lost, and a lock's owner.

use nix::unistd::Pid;

use super::python::FramePrinter;
use super::stack::{AddressSpace, FRAME_LIMIT};
use super::waits::{self, Wait};
use crate::model::{Finding, Frame, LostThread, Stack, ThreadState};
use crate::sys::ptrace::{Stop, Stopped};
use crate::sys::{RemoteCall, glibc, proc};
use crate::trace::{Lost, ProcessTable, Tracer};

/// The most threads of one process whose stacks are taken.
const THREAD_LIMIT: usize = 128;

/// Adds what a living process shows. `doomed` says that the process need not survive this.
pub fn examine(tracer: &mut Tracer, pid: Pid, doomed: bool, finding: &mut Finding) {
    let wait = waits::wait_of(pid);
    finding.stacks = stacks(tracer, pid, doomed);
    finding.lost_threads = lost_threads(&tracer.table, pid, pid);
    if let (Wait::Futex { address, .. }, Some(stack)) = (wait, finding.stacks.first()) {
        let calls = stack.native.iter().take(4).filter_map(|frame| frame.function.as_deref());
        let owner = glibc::lock_owner(pid, address, calls);
        finding.waits_on = Some(address);
        finding.lock_owner = finding.lost_threads.iter().find(|t| Some(t.tid) == owner).cloned();
    }
}

/// The stack of every thread, the main one first; none without tracing.
pub fn stacks(tracer: &mut Tracer, pid: Pid, doomed: bool) -> Vec<Stack> {
    let threads = waits::sample(pid).into_iter().take(THREAD_LIMIT);
    let hold = |thread: waits::Thread| Some((thread.state(), tracer.halt(thread.tid)?));
    let (states, mut held): (Vec<_>, Vec<_>) = threads.filter_map(hold).unzip();
    let stacks = stacks_of(pid, &mut held, states, doomed);
    held.into_iter().for_each(|thread| tracer.resume(thread));
    stacks
}

/// The stack of one thread. `why` says why the thread has stopped, as the rest of a sentence.
pub fn stack_of(pid: Pid, thread: &mut Stopped, why: &str, doomed: bool) -> Option<Stack> {
    let state = ThreadState::Blocked(why.to_owned());
    stacks_of(pid, std::slice::from_mut(thread), vec![state], doomed).pop()
}

fn stacks_of(pid: Pid, held: &mut [Stopped], states: Vec<ThreadState>, doomed: bool) -> Vec<Stack> {
    let Some(space) = held.first().map(|first| AddressSpace::of(first.tid())) else {
        return Vec::new();
    };
    let traces: Vec<_> = held.iter().map(|thread| space.unwind(thread, FRAME_LIMIT)).collect();
    let can_be_borrowed = |thread: &&mut Stopped| match thread.stop() {
        Stop::Paused => true,
        Stop::Signal(_) | Stop::Suspended(_) => doomed,
        Stop::Event(_) | Stop::Syscall => false,
    };
    let python = held
        .iter_mut()
        .find(can_be_borrowed)
        .and_then(|thread| FramePrinter::find(&space, doomed)?.frames(&RemoteCall::new(thread)?));
    let mut python = python.unwrap_or_default();
    let stack = |((thread, state), native): ((&Stopped, _), _)| {
        let pthread = thread.registers().map_or(0, |registers| registers.thread_pointer());
        Stack {
            pid: pid.as_raw(),
            tid: thread.tid().as_raw(),
            thread: proc::living_name(thread.tid()).unwrap_or_default(),
            state,
            native,
            python: python.remove(&pthread).unwrap_or_default(),
        }
    };
    held.iter().zip(states).zip(space.name(&traces)).map(stack).collect()
}

/// The threads that `pid` lost by forks. `like` is a living process with the same libraries.
pub fn lost_threads(table: &ProcessTable, pid: Pid, like: Pid) -> Vec<LostThread> {
    let lost = table.lost(pid);
    let unnamed = lost.iter().filter(|lost| lost.thread.started_by.get().is_none());
    let (threads, snapshots): (Vec<_>, Vec<_>) =
        unnamed.filter_map(|lost| Some((&lost.thread, lost.thread.creator.as_ref()?))).unzip();
    if !threads.is_empty() {
        let space = AddressSpace::of(like);
        let traces: Vec<_> = snapshots.iter().map(|taken| space.unwind_snapshot(taken)).collect();
        for (thread, frames) in threads.iter().zip(space.name(&traces)) {
            let starter = |frame: &Frame| frame.library.is_some() && !frame.is_runtime();
            thread.started_by.get_or_init(|| frames.into_iter().find(starter));
        }
    }
    let describe = |lost: &Lost| LostThread {
        tid: lost.tid.as_raw(),
        name: lost.name.clone(),
        started_by: lost.thread.started_by.get().cloned().flatten(),
        started_in: lost.thread.born_in.clone(),
    };
    lost.iter().map(describe).collect()
}
