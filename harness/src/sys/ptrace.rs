//! ptrace, with a stopped thread as a type of its own.

use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::libc;
use nix::sys::ptrace::{self, Options};
use nix::unistd::Pid;

use super::arch::{Registers, Syscall};

/// How long a thread gets to stop. One that waits on a disk or in a driver may not.
pub(super) const PATIENCE: Duration = Duration::from_millis(500);

/// Why a tracee has stopped.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stop {
    /// This signal is about to be delivered.
    Signal(i32),
    /// The thread is new, or was interrupted by its tracer, or was continued by job control.
    Paused,
    /// Job control has stopped the process with this signal.
    Suspended(i32),
    /// The thread is entering or leaving a system call.
    Syscall,
    /// A `PTRACE_EVENT_*`.
    Event(i32),
}

impl Stop {
    fn from_code(code: i32) -> Stop {
        match (code >> 8, code & 0xff) {
            (0, signal) if signal == libc::SIGTRAP | 0x80 => Stop::Syscall,
            (0, signal) => Stop::Signal(signal),
            (libc::PTRACE_EVENT_STOP, libc::SIGTRAP) => Stop::Paused,
            (libc::PTRACE_EVENT_STOP, signal) => Stop::Suspended(signal),
            (event, _) => Stop::Event(event),
        }
    }
}

const OPTIONS: Options = Options::PTRACE_O_TRACECLONE
    .union(Options::PTRACE_O_TRACEFORK)
    .union(Options::PTRACE_O_TRACEVFORK)
    .union(Options::PTRACE_O_TRACESYSGOOD)
    .union(Options::PTRACE_O_TRACESECCOMP);

/// What becomes of the tracees if their tracer dies.
#[derive(Clone, Copy, PartialEq)]
pub enum IfTracerDies {
    Kill,
    LetGo,
}

impl IfTracerDies {
    fn options(self) -> Options {
        match self {
            IfTracerDies::Kill => OPTIONS | Options::PTRACE_O_EXITKILL,
            IfTracerDies::LetGo => OPTIONS,
        }
    }
}

/// Traces a thread and all that it starts.
pub fn seize(tid: Pid, fate: IfTracerDies) -> nix::Result<()> {
    ptrace::seize(tid, fate.options())
}

/// A tracee that is stopped now. Dropping this lets the thread go on, with the signal that it
/// stopped for, so to hold a thread is to keep this value.
#[derive(Debug)]
pub struct Stopped {
    tid: Pid,
    pub(super) stop: Stop,
    follows_syscalls: bool,
}

impl Stopped {
    /// `code` is the status that a wait gave for the stop.
    pub(super) fn reported(tid: Pid, code: i32) -> Stopped {
        Stopped { tid, stop: Stop::from_code(code), follows_syscalls: false }
    }

    pub fn tid(&self) -> Pid {
        self.tid
    }

    pub fn stop(&self) -> Stop {
        self.stop
    }

    /// `None` if the thread has been killed since it stopped.
    pub fn registers(&self) -> Option<Registers> {
        Registers::read(self.tid)
    }

    pub fn set_registers(&self, registers: Registers) {
        registers.write(self.tid);
    }

    /// Has the thread stop again when it next enters or leaves a system call.
    pub fn follow_syscalls(&mut self) {
        self.follows_syscalls = true;
    }

    pub fn stop_at_exec(&self, stops: bool, fate: IfTracerDies) {
        let exec = if stops { Options::PTRACE_O_TRACEEXEC } else { Options::empty() };
        let _ = ptrace::setoptions(self.tid, fate.options() | exec);
    }

    /// Stops tracing a thread that has stopped for no signal.
    pub fn detach(self) {
        let _ = ptrace::detach(self.tid, None);
    }

    /// At the event of a fork or a clone, the id of the new process or thread.
    pub fn created(&self) -> Option<Pid> {
        ptrace::getevent(self.tid).ok().map(|id| Pid::from_raw(id as i32))
    }
}

impl Drop for Stopped {
    fn drop(&mut self) {
        let go_on = if self.follows_syscalls { libc::PTRACE_SYSCALL } else { libc::PTRACE_CONT };
        let (request, signal) = match self.stop {
            Stop::Signal(signal) => (go_on, signal),
            Stop::Suspended(_) => (libc::PTRACE_LISTEN, 0),
            Stop::Paused | Stop::Syscall | Stop::Event(_) => (go_on, 0),
        };
        // SAFETY: none of these requests takes a pointer.
        unsafe { libc::ptrace(request, self.tid.as_raw(), 0usize, signal as usize) };
    }
}

/// Asks a tracee to stop as [`Stop::Paused`]. Any other stop that comes first takes that one's place.
pub fn interrupt(tid: Pid) -> bool {
    ptrace::interrupt(tid).is_ok()
}

/// Interrupts a tracee, and waits for it to stop.
pub fn halt(tid: Pid) -> Option<Stopped> {
    let stop = interrupt(tid).then(|| await_stop(tid))??;
    Some(Stopped { tid, stop, follows_syscalls: false })
}

/// Lets a thread go on only as far as its next stop, which an interrupt brings about at once.
pub fn halt_again(thread: Stopped) -> Option<Stopped> {
    let tid = thread.tid;
    interrupt(tid);
    drop(thread);
    Some(Stopped { tid, stop: await_stop(tid)?, follows_syscalls: false })
}

/// Waits for one tracee to stop. If it ends instead, that is left for [`super::news`] to report.
pub(super) fn await_stop(tid: Pid) -> Option<Stop> {
    look_for_stop(tid, 0, PATIENCE)
}

/// `flags` are further flags of `waitid`.
pub(super) fn look_for_stop(tid: Pid, flags: i32, limit: Duration) -> Option<Stop> {
    let began = Instant::now();
    while began.elapsed() < limit {
        // SAFETY: all zeros is a valid `siginfo_t`, `waitid` writes only into it, and the two
        // fields read are those that it fills for a child.
        let (done, pid, code) = unsafe {
            let mut info: libc::siginfo_t = std::mem::zeroed();
            let flags = flags | libc::WSTOPPED | libc::WNOHANG | libc::__WALL;
            let done = libc::waitid(libc::P_PID, tid.as_raw() as _, &mut info, flags);
            (done, info.si_pid(), info.si_status())
        };
        match Errno::result(done) {
            Ok(_) if pid != 0 => return Some(Stop::from_code(code)),
            Ok(_) if began.elapsed() < Duration::from_micros(200) => std::thread::yield_now(),
            Ok(_) => std::thread::sleep(Duration::from_micros(50)),
            Err(_) => return None,
        }
    }
    None
}

/// Where the signal that a tracee has stopped for came from.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Origin {
    Process(Pid),
    /// A bad access to this address.
    Fault(u64),
    Kernel,
}

pub fn origin(thread: &Stopped) -> Origin {
    match ptrace::getsiginfo(thread.tid) {
        Ok(info) if matches!(info.si_code, libc::SI_USER | libc::SI_TKILL | libc::SI_QUEUE) => {
            // SAFETY: with these codes, the kernel fills in the sender.
            Origin::Process(Pid::from_raw(unsafe { info.si_pid() }))
        }
        Ok(info)
            if matches!(info.si_signo, libc::SIGSEGV | libc::SIGBUS)
                && (1..libc::SI_KERNEL).contains(&info.si_code) =>
        {
            // SAFETY: for a fault, the kernel fills in the address.
            Origin::Fault(unsafe { info.si_addr() } as u64)
        }
        _ => Origin::Kernel,
    }
}

/// Replaces the signal mask of a stopped tracee, and returns the old one.
pub(super) fn swap_mask(tid: Pid, new: u64) -> Option<u64> {
    let (mut old, size) = (0u64, size_of::<u64>());
    // SAFETY: each pointer is to a live mask of the size given.
    let done = unsafe {
        libc::ptrace(libc::PTRACE_GETSIGMASK, tid.as_raw(), size, &mut old) == 0
            && libc::ptrace(libc::PTRACE_SETSIGMASK, tid.as_raw(), size, &new) == 0
    };
    done.then_some(old)
}

/// Sends a signal to one thread that we trace.
pub(super) fn signal_thread(tid: Pid, signal: i32) {
    // SAFETY: `tkill` takes no pointer. A tracee's id cannot be reused before we reap it.
    unsafe { libc::syscall(Syscall::tkill as _, tid.as_raw(), signal) };
}
