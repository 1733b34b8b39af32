//! Gathers what a finding shows: stacks, the threads that a fork lost, and a lock's owner.

use std::time::Instant;

use nix::libc;
use nix::unistd::Pid;

use super::tree::{Lost, Tree};
use crate::diagnosis::python::Printer;
use crate::diagnosis::stack::Space;
use crate::diagnosis::waits::{self, Wait};
use crate::diagnosis::wakers;
use crate::model::{Finding, Frame, LostThread, SIGNAL_FRAME, Stack, Verdict};
use crate::sys::ptrace::{self, Origin, Stop};
use crate::sys::puppet::Puppet;
use crate::sys::{Status, proc};

/// The most threads of one process whose stacks are taken.
const THREAD_LIMIT: usize = 128;

/// The signals of a fault in the code.
const FAULTS: [i32; 7] = [
    libc::SIGSEGV,
    libc::SIGBUS,
    libc::SIGILL,
    libc::SIGFPE,
    libc::SIGABRT,
    libc::SIGTRAP,
    libc::SIGSYS,
];
/// The signals that do not end a process.
const HARMLESS: [i32; 8] = [
    libc::SIGCHLD,
    libc::SIGURG,
    libc::SIGWINCH,
    libc::SIGCONT,
    libc::SIGSTOP,
    libc::SIGTSTP,
    libc::SIGTTIN,
    libc::SIGTTOU,
];

/// A process as it was when a signal was about to end it.
pub struct Crash {
    pub command: String,
    cause: String,
    stacks: Vec<Stack>,
    lost: Vec<LostThread>,
}

/// A thread that is held still, and why it stopped.
struct Held {
    tid: Pid,
    name: String,
    state: String,
    stop: Stop,
}

impl Tree<'_> {
    /// Adds what a living process shows. `doomed` says that it need not survive this.
    pub fn examine(&mut self, pid: Pid, doomed: bool, finding: &mut Finding) {
        // Just after its proof, /proc may show a deadlocked thread as running for a moment.
        let wait = match finding.verdict {
            Verdict::Deadlock => waits::wait_once_asleep(pid, Instant::now()),
            _ => waits::wait_of(pid),
        };
        finding.stacks = self.stacks(pid, doomed);
        finding.lost_threads = self.lost_threads(pid, pid);
        if let (Wait::Futex { address, .. }, Some(stack)) = (wait, finding.stacks.first()) {
            let owner = lock_owner(pid, address, &stack.native);
            finding.waits_on = Some(address);
            finding.lock_owner =
                finding.lost_threads.iter().find(|t| Some(t.tid) == owner).cloned();
        }
    }

    /// The stack of every thread, the main one first; none without tracing.
    pub fn stacks(&mut self, pid: Pid, doomed: bool) -> Vec<Stack> {
        if self.untraced.is_some() {
            return Vec::new();
        }
        let hold = |thread: waits::Thread| {
            let state = thread.describe();
            Some(Held {
                stop: ptrace::halt(thread.tid)?,
                tid: thread.tid,
                name: thread.name,
                state,
            })
        };
        let threads = waits::sample(pid).into_iter().take(THREAD_LIMIT);
        let mut held: Vec<Held> = threads.filter_map(hold).collect();
        let stacks = self.stacks_of(pid, &mut held, doomed);
        for Held { tid, stop, .. } in held {
            self.resume(tid, stop);
        }
        stacks
    }

    /// The stack of one thread that is paused, and stays so.
    pub fn stack_of_paused(&mut self, pid: Pid, tid: Pid, state: &str) -> Option<Stack> {
        let (name, state) = (proc::living_name(tid)?, state.to_owned());
        self.stacks_of(pid, &mut [Held { tid, name, state, stop: Stop::Paused }], false).pop()
    }

    fn stacks_of(&mut self, pid: Pid, held: &mut [Held], doomed: bool) -> Vec<Stack> {
        let Some(first) = held.first() else {
            return Vec::new();
        };
        let mut space = Space::of(first.tid, self.libraries);
        let traces: Vec<_> = held.iter().map(|thread| space.unwind(thread.tid)).collect();
        let native = space.name(&traces);
        let usable = |thread: &&mut Held| {
            thread.stop == Stop::Paused
                || doomed && !matches!(thread.stop, Stop::Event(_) | Stop::Syscall)
        };
        let python = held.iter_mut().find(usable).and_then(|thread| {
            let (printer, puppet) = (Printer::find(&mut space, doomed)?, Puppet::new(thread.tid)?);
            if let Stop::Signal(signal) = std::mem::replace(&mut thread.stop, Stop::Paused) {
                ptrace::signal_thread(thread.tid, signal);
            }
            printer.frames(thread.tid, &puppet)
        });
        let mut python = python.unwrap_or_default();
        let stack = |(thread, native): (&Held, _)| {
            // A `pthread_t` is the address of the thread's own storage.
            let id = nix::sys::ptrace::getregs(thread.tid).map_or(0, |regs| regs.fs_base);
            Stack {
                pid: pid.as_raw(),
                tid: thread.tid.as_raw(),
                thread: thread.name.clone(),
                state: match thread.state.as_str() {
                    "is running" => crate::model::ThreadState::Running,
                    how => crate::model::ThreadState::Blocked(how.to_owned()),
                },
                native,
                python: python.remove(&id).unwrap_or_default(),
            }
        };
        held.iter().zip(native).map(stack).collect()
    }

    /// The threads that `pid` lost by forks. `like` is a living process with the same libraries.
    pub fn lost_threads(&mut self, pid: Pid, like: Pid) -> Vec<LostThread> {
        let lost = self.processes.get(&pid).map_or(&[][..], |process| &process.lost);
        let unnamed = |lost: &&Lost| lost.thread.started_by.get().is_none();
        let (threads, snapshots): (Vec<_>, Vec<_>) = (lost.iter().filter(unnamed))
            .filter_map(|lost| Some((&lost.thread, lost.thread.creator.as_ref()?)))
            .unzip();
        if !threads.is_empty() {
            let mut space = Space::of(like, self.libraries);
            let traces: Vec<_> =
                snapshots.iter().map(|taken| space.unwind_snapshot(taken)).collect();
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

    /// Records a crash if this signal will end the process. Returns the stop to resume from.
    ///
    /// A signal that has a handler is left alone, as many runtimes handle faults as routine. If the
    /// handler raises it again, the stack is unwound through the handler to the fault.
    pub(super) fn note_crash(&mut self, pid: Pid, tid: Pid, signal: i32) -> Stop {
        let stop = Stop::Signal(signal);
        let process = self.processes.entry(pid).or_default();
        if HARMLESS.contains(&signal) || process.crash.is_some() {
            return stop;
        }
        let fatal = |s: &procfs::process::Status| (s.sigcgt | s.sigign) & wakers::bit(signal) == 0;
        let Some(status) = proc::status(tid).filter(fatal) else {
            return stop;
        };
        // It is ordinary for a helper to be terminated, or to die of a closed pipe or Ctrl-C.
        let origin = ptrace::origin(tid);
        let suicide =
            origin == Origin::Process(pid) && ![libc::SIGPIPE, libc::SIGINT].contains(&signal);
        if !(process.is_agent || FAULTS.contains(&signal) || suicide) {
            return stop;
        }
        let (command, lost) = (proc::command_line(tid), self.lost_threads(pid, tid));
        let mut held = [Held { tid, name: status.name, state: "got the signal".to_owned(), stop }];
        let stacks = self.stacks_of(pid, &mut held, true);
        let mut frames = stacks.iter().flat_map(|stack| &stack.native);
        let in_handler = frames.any(|frame| frame.function.as_deref() == Some(SIGNAL_FRAME));
        let cause = match origin {
            Origin::Process(_) if suicide && in_handler => {
                ", from its handler of a signal".to_owned()
            }
            Origin::Process(sender) if sender == pid => ", which it raised itself".to_owned(),
            Origin::Process(sender) => format!(", sent by `{}`", proc::command_line(sender)),
            Origin::Fault(address) => format!(", on a bad access to {address:#x}"),
            Origin::Kernel => String::new(),
        };
        self.processes.entry(pid).or_default().crash = Some(Crash { command, cause, stacks, lost });
        held[0].stop
    }

    /// The finding for a process that a signal ended.
    pub fn crash(&mut self, pid: Pid, name: &str, status: Status) -> Finding {
        let mut finding = Finding::new(Verdict::Crash, name, format!("it {status}"));
        match self.processes.get_mut(&pid).and_then(|process| process.crash.take()) {
            Some(Crash { cause, stacks, lost, .. }) => {
                finding.detail += &cause;
                (finding.stacks, finding.lost_threads) = (stacks, lost);
            }
            None => finding.lost_threads = self.lost_threads(pid, pid),
        }
        finding
    }
}

/// The id of the thread that holds the glibc lock whose futex is at `address`.
fn lock_owner(pid: Pid, address: u64, frames: &[Frame]) -> Option<i32> {
    const WAITERS: u32 = 1 << 31;
    const TID_BITS: u32 = (1 << 30) - 1;
    let field = |offset: u64| proc::word(pid, address + offset).map(|word| word as u32);
    let calls = frames.iter().take(4).filter_map(|frame| frame.function.as_deref());
    let offset = calls.into_iter().find_map(|call| match call.trim_start_matches('_') {
        "pthread_mutex_lock" => Some(8),
        // The writer's id is 24 bytes into the lock, which is aligned to 8, and whose two futexes
        // are 8 and 12 bytes in.
        "pthread_rwlock_rdlock" | "pthread_rwlock_wrlock" => Some(16 - address % 8),
        _ => None,
    });
    // Robust and priority-inheriting mutexes keep the owner in the futex itself.
    let in_futex = field(0).filter(|word| word & WAITERS != 0).map(|word| word & TID_BITS);
    in_futex.or_else(|| field(offset?)).map(|owner| owner as i32)
}
