//! Follows the system calls of waiting threads for a moment, to see which paths they poll.

use std::path::PathBuf;

use indexmap::IndexMap;
use nix::unistd::Pid;

use crate::inspect::waits::{self, Wait};
use crate::sys::arch::Registers;
use crate::sys::calls::path_use;
use crate::sys::proc;
use crate::sys::ptrace::Stopped;
use crate::trace::{Observer, Tracer};

const THREAD_LIMIT: usize = 64;
/// The most system calls of one thread that are followed.
const CALL_LIMIT: usize = 300;
/// A thread that comes back to more paths than this is at work.
const PATH_LIMIT: usize = 4;

/// A path that a thread of this process comes back to.
pub type Polled = (Pid, PathBuf);

/// The calls of one thread.
pub struct Calls {
    pid: Pid,
    count: usize,
    paths: IndexMap<PathBuf, usize>,
}

impl Calls {
    pub fn new(pid: Pid) -> Calls {
        Calls { pid, count: 0, paths: IndexMap::new() }
    }

    /// Notes a call that the thread is about to make.
    pub fn note(&mut self, tid: Pid, call: &Registers) {
        self.count += 1;
        if let Some((path, _)) = path_use::access_of(tid, call) {
            *self.paths.entry(path).or_default() += 1;
        }
    }

    pub fn is_full(&self) -> bool {
        self.count >= CALL_LIMIT
    }

    /// The paths that were named at least so many times.
    pub fn polled(&self, times: usize) -> Vec<Polled> {
        let frequent = self.paths.iter().filter(|(_, count)| **count >= times);
        let polled = Vec::from_iter(frequent.map(|(path, _)| (self.pid, path.clone())));
        if polled.len() <= PATH_LIMIT { polled } else { Vec::new() }
    }
}

#[derive(Default)]
pub struct PollRecorder(IndexMap<Pid, Calls>);

impl PollRecorder {
    /// Follows the threads that may poll, also those that are running.
    pub fn follow_all(tracer: &mut Tracer, pids: &[Pid]) {
        PollRecorder::follow(tracer, pids, |_| true);
    }

    /// Follows only the threads whose wait a stop leaves as it was.
    pub fn follow_sleeping(tracer: &mut Tracer, pids: &[Pid]) {
        PollRecorder::follow(tracer, pids, |tid| {
            proc::Call::of(tid).is_some_and(|call| call.survives_stop())
        });
    }

    fn follow(tracer: &mut Tracer, pids: &[Pid], may_stop: impl Fn(Pid) -> bool) {
        // A shell's loop waits for `sleep` to start or to end, and is stopped each time for its tracer.
        let may_poll = |tid| {
            !matches!(
                waits::wait_of(tid),
                Wait::Futex { .. }
                    | Wait::Files(_)
                    | Wait::Transfer(_)
                    | Wait::FileLock(..)
                    | Wait::Signal
            )
        };
        let threads =
            pids.iter().flat_map(|&pid| proc::threads(pid).into_iter().map(move |tid| (pid, tid)));
        let chosen = threads.filter(|&(_, tid)| may_poll(tid) && may_stop(tid)).take(THREAD_LIMIT);
        let chosen =
            IndexMap::<Pid, Calls>::from_iter(chosen.map(|(pid, tid)| (tid, Calls::new(pid))));
        let tids = Vec::from_iter(chosen.keys().copied());
        if tracer.observer::<PollRecorder>().is_none() {
            tracer.observe(PollRecorder::default());
        }
        if let Some(recorder) = tracer.observer::<PollRecorder>() {
            recorder.0.extend(chosen);
        }
        tracer.follow_threads(tids);
    }

    /// Stops following the threads of these processes, and returns what they polled.
    pub fn finish(tracer: &mut Tracer, pids: &[Pid]) -> Vec<Polled> {
        let Some(PollRecorder(followed)) = tracer.observer() else { return Vec::new() };
        let finished = followed.extract_if(.., |_, calls| pids.contains(&calls.pid));
        let polled = finished.flat_map(|(_, calls)| calls.polled(2)).collect();
        followed.retain(|_, calls| proc::is_alive(calls.pid));
        polled
    }
}

impl Observer for PollRecorder {
    fn on_syscall(&mut self, thread: Stopped) -> Option<Stopped> {
        if let Some(calls) = self.0.get_mut(&thread.tid())
            && let Some(call) = thread.registers().filter(|it| it.is_entering_syscall(thread.tid()))
        {
            calls.note(thread.tid(), &call);
        }
        Some(thread)
    }

    fn follows_syscalls(&self, tid: Pid) -> bool {
        self.0.get(&tid).is_some_and(|calls| !calls.is_full())
    }
}
