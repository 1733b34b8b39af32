//! ptrace, with signals as plain numbers.

use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::libc;
use nix::sys::ptrace::{self, Options};
use nix::unistd::Pid;

/// How long a thread gets to stop. One that waits on a disk or in a driver may not.
const PATIENCE: Duration = Duration::from_millis(500);

/// Why a tracee has stopped.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stop {
    /// This signal is about to be delivered.
    Signal(i32),
    /// It is new, we interrupted it, or job control let it go on.
    Paused,
    /// Job control has stopped its process.
    Suspended,
    /// It is entering or leaving a system call.
    Syscall,
    /// A `PTRACE_EVENT_*`.
    Event(i32),
}

impl Stop {
    pub(super) fn from_code(code: i32) -> Stop {
        match (code >> 8, code & 0xff) {
            (0, signal) if signal == libc::SIGTRAP | 0x80 => Stop::Syscall,
            (0, signal) => Stop::Signal(signal),
            (libc::PTRACE_EVENT_STOP, libc::SIGTRAP) => Stop::Paused,
            (libc::PTRACE_EVENT_STOP, _) => Stop::Suspended,
            (event, _) => Stop::Event(event),
        }
    }
}

/// Traces a thread and all that it starts. They die if we do.
pub fn seize(tid: Pid) -> nix::Result<()> {
    let options = Options::PTRACE_O_TRACECLONE
        | Options::PTRACE_O_TRACEFORK
        | Options::PTRACE_O_TRACEVFORK
        | Options::PTRACE_O_TRACEEXEC
        | Options::PTRACE_O_TRACESYSGOOD
        | Options::PTRACE_O_EXITKILL;
    ptrace::seize(tid, options)
}

/// Lets a tracee go on as if it had not been traced. It may have been killed meanwhile.
pub fn resume(tid: Pid, stop: Stop) {
    restart(tid, stop, libc::PTRACE_CONT);
}

/// The same, but it stops again when it enters or leaves a system call.
pub fn resume_to_syscall(tid: Pid, stop: Stop) {
    restart(tid, stop, libc::PTRACE_SYSCALL);
}

fn restart(tid: Pid, stop: Stop, request: libc::c_uint) {
    let (request, signal) = match stop {
        Stop::Signal(signal) => (request, signal),
        Stop::Suspended => (libc::PTRACE_LISTEN, 0),
        Stop::Paused | Stop::Syscall | Stop::Event(_) => (request, 0),
    };
    // SAFETY: none of these requests takes a pointer.
    unsafe { libc::ptrace(request, tid.as_raw(), 0usize, signal as usize) };
}

/// Stops a tracee. It may stop for another reason first, which the caller must then honour.
pub fn halt(tid: Pid) -> Option<Stop> {
    ptrace::interrupt(tid).ok()?;
    await_stop(tid)
}

/// Waits for one tracee to stop. If it ends instead, that is left for [`super::news`] to report.
pub(super) fn await_stop(tid: Pid) -> Option<Stop> {
    let began = Instant::now();
    while began.elapsed() < PATIENCE {
        // SAFETY: all zeros is a valid `siginfo_t`, `waitid` writes only into it, and the two
        // fields read are those that it fills for a child.
        let (done, pid, code) = unsafe {
            let mut info: libc::siginfo_t = std::mem::zeroed();
            let flags = libc::WSTOPPED | libc::WNOHANG | libc::__WALL;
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

pub fn origin(tid: Pid) -> Origin {
    match ptrace::getsiginfo(tid) {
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
pub fn signal_thread(tid: Pid, signal: i32) {
    // SAFETY: `tkill` takes no pointer. A tracee's id cannot be reused before we reap it.
    unsafe { libc::syscall(libc::SYS_tkill, tid.as_raw(), signal) };
}
