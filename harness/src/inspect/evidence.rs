//! Gathers what a finding shows: stacks, the threads that a fork lost, and a lock's owner.

use nix::unistd::Pid;

use super::python::{Python, PythonStack};
use super::ranks;
use super::stack::{AddressSpace, FRAME_LIMIT, Trace};
use super::waits::{self, Wait};
use crate::model::{Finding, Frame, LostThread, PythonFrame, Stack, ThreadState};
use crate::sys::ptrace::Stopped;
use crate::sys::{glibc, proc};
use crate::text;
use crate::trace::{Lost, ProcessTable, Tracer};

/// The most threads of one process whose stacks are taken.
pub const THREAD_LIMIT: usize = 128;

/// Adds what a living process shows.
pub fn examine(tracer: &mut Tracer, pid: Pid, finding: &mut Finding) {
    let wait = waits::wait_of(pid);
    finding.stacks = stacks(tracer, pid);
    finding.lost_threads = lost_threads(&tracer.table, pid, pid);
    if let (Wait::Futex { address, .. }, Some(stack)) = (wait, finding.stacks.first()) {
        let calls = stack.native.iter().take(4).filter_map(|frame| frame.function.as_deref());
        let owner = glibc::lock_owner(pid, address, calls);
        finding.waits_on = Some(address);
        finding.lock_owner = finding.lost_threads.iter().find(|t| Some(t.tid) == owner).cloned();
    }
}

/// The stack of every thread, the main one first; none without tracing.
pub fn stacks(tracer: &mut Tracer, pid: Pid) -> Vec<Stack> {
    let threads = waits::sample(pid).into_iter().take(THREAD_LIMIT);
    let hold = |thread: waits::Thread| Some((thread.state(), tracer.halt(thread.tid)?));
    let held = Vec::from_iter(threads.filter_map(hold));
    let Some((_, first)) = held.first() else { return Vec::new() };
    let mut reader = StackReader::new(pid, first.tid());
    for (state, thread) in &held {
        reader.add_stopped(thread, state.clone());
    }
    held.into_iter().for_each(|(_, thread)| tracer.resume(thread));
    reader.finish()
}

/// Python's frames of some threads of one process, read without stopping them.
pub fn python_frames(tids: &[Pid]) -> Vec<(Pid, Vec<PythonFrame>)> {
    tids.first().map_or(Vec::new(), |&first| python_frames_in(&AddressSpace::of(first), tids))
}

pub fn python_frames_in(space: &AddressSpace, tids: &[Pid]) -> Vec<(Pid, Vec<PythonFrame>)> {
    let Some(python) = Python::find(space) else { return Vec::new() };
    let read = |&tid: &Pid| Some((tid, python.stack_of(python.pthread_of(tid)?).placed_in(&[])));
    tids.iter().filter_map(read).collect()
}

/// The stack of one thread. `why` says why the thread has stopped, as the rest of a sentence.
pub fn stack_of(pid: Pid, thread: &Stopped, why: &str) -> Option<Stack> {
    let mut reader = StackReader::new(pid, thread.tid());
    reader.add_stopped(thread, ThreadState::Blocked(why.to_owned()));
    reader.finish().pop()
}

/// Collects the stacks of one process. Names are looked up last, when the threads may go on.
pub struct StackReader {
    pid: Pid,
    pub space: AddressSpace,
    python: Option<Python>,
    traces: Vec<Trace>,
    threads: Vec<(Pid, ThreadState, PythonStack)>,
}

impl StackReader {
    /// `tid` is a living thread of the process.
    pub fn new(pid: Pid, tid: Pid) -> StackReader {
        let space = AddressSpace::of(tid);
        let python = Python::find(&space);
        StackReader { pid, space, python, traces: Vec::new(), threads: Vec::new() }
    }

    fn add_stopped(&mut self, thread: &Stopped, state: ThreadState) {
        let pthread = thread.registers().and_then(|registers| registers.pthread());
        self.add(thread.tid(), state, self.space.unwind(thread, FRAME_LIMIT), pthread);
    }

    pub fn add(&mut self, tid: Pid, state: ThreadState, trace: Trace, pthread: Option<u64>) {
        let in_python =
            |python: &Python| Some(python.stack_of(pthread.or_else(|| python.pthread_of(tid))?));
        let python = self.python.as_ref().and_then(in_python).unwrap_or_default();
        self.traces.push(trace);
        self.threads.push((tid, state, python));
    }

    pub fn finish(self) -> Vec<Stack> {
        let named = self.threads.into_iter().zip(self.space.name(&self.traces));
        let stacks = named.map(|((tid, state, python), native)| Stack {
            pid: self.pid.as_raw(),
            tid: tid.as_raw(),
            thread: proc::living_name(tid).unwrap_or_default(),
            state,
            holds_gil: python.holds_gil,
            python: python.placed_in(&native),
            native,
        });
        stacks.collect()
    }
}

/// Unwinds the stack that started each thread, unless that has been done.
fn name_starters<'a>(threads: impl Iterator<Item = &'a crate::trace::Thread>, like: Pid) {
    let unnamed = threads.filter(|thread| thread.started_by.get().is_none());
    let (threads, snapshots): (Vec<_>, Vec<_>) =
        unnamed.filter_map(|thread| Some((thread, thread.creator.as_ref()?))).unzip();
    if !threads.is_empty() {
        let space = AddressSpace::of(like);
        let traces: Vec<_> = snapshots.iter().map(|taken| space.unwind_snapshot(taken)).collect();
        for (thread, frames) in threads.iter().zip(space.name(&traces)) {
            let starter = |frame: &Frame| frame.library.is_some() && !frame.is_runtime();
            thread.started_by.get_or_init(|| frames.into_iter().find(starter));
        }
    }
}

/// The function that started each of these threads of a living process, where that is known.
pub fn starters(table: &ProcessTable, pid: Pid, tids: &[Pid]) -> Vec<Option<Frame>> {
    name_starters(tids.iter().filter_map(|tid| Some(&**table.threads.get(tid)?)), pid);
    tids.iter().map(|tid| table.threads.get(tid)?.started_by.get()?.clone()).collect()
}

/// The threads that `pid` lost by forks. `like` is a living process with the same libraries.
pub fn lost_threads(table: &ProcessTable, pid: Pid, like: Pid) -> Vec<LostThread> {
    let lost = table.lost(pid);
    name_starters(lost.iter().map(|lost| &*lost.thread), like);
    let describe = |lost: &Lost| LostThread {
        tid: lost.tid.as_raw(),
        name: lost.thread.python_name.get().unwrap_or(&lost.name).clone(),
        started_at: lost.thread.started_at.get().cloned(),
        forked_at: lost.forked_at.as_deref().cloned(),
        started_by: lost.thread.started_by.get().cloned().flatten(),
        started_in: lost.thread.born_in.clone(),
    };
    lost.iter().map(describe).collect()
}

pub fn name_of(pid: Pid, command: &str) -> String {
    match ranks::rank_of(pid) {
        Some(rank) => format!("rank {} (process {pid})", rank.number),
        None => format!("process {pid} ({})", text::short_command(command)),
    }
}
