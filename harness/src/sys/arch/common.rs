//! The types that every architecture uses.

use std::ops::Range;

use nix::libc;
use nix::unistd::Pid;
pub use syscalls::Sysno as Syscall;

/// Reads a word of a process's memory.
pub type ReadWord<'a> = &'a dyn Fn(u64) -> Option<u64>;

/// Gives the section of a library that has this name: its addresses, and its bytes.
pub type FindSection<'a, Bytes> = &'a dyn Fn(&str) -> Option<(Range<u64>, Bytes)>;

/// The kernel's `ERESTARTNOHAND`: the call is made again, unless a handler runs and so gives EINTR.
pub const RESTART: i64 = -514;

/// A compare-and-swap that a thread is about to make.
pub struct Swap {
    pub address: u64,
    /// In bytes.
    pub size: usize,
    pub expected: u64,
    pub new: u64,
}

impl Swap {
    /// `expected` and `new` are whole registers, of which only `size` bytes count.
    pub(super) fn new(address: u64, size: usize, expected: u64, new: u64) -> Swap {
        let mask = u64::MAX >> (64 - 8 * size);
        Swap { address, size, expected: expected & mask, new: new & mask }
    }
}

/// The kernel's `struct sigaction` for `SIG_IGN` or `SIG_DFL`.
pub fn signal_action(handler: libc::sighandler_t) -> [usize; 4] {
    [handler, 0, 0, 0]
}

/// Where a tracee has stopped, as the kernel tells it.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum CallStop {
    Entry,
    Exit,
    /// At a seccomp filter, which comes after the entry and before the call is made.
    Filter,
    /// At a signal, an interrupt or an event.
    Elsewhere,
}

impl CallStop {
    /// `None` before Linux 5.3, and for a thread that has been killed.
    pub(super) fn of(tid: Pid) -> Option<CallStop> {
        // A `ptrace_syscall_info` begins with this byte.
        let mut kind = 0u8;
        // SAFETY: the kernel writes no more than the size that is given.
        let size =
            unsafe { libc::ptrace(libc::PTRACE_GET_SYSCALL_INFO, tid.as_raw(), 1usize, &mut kind) };
        (size > 0).then_some(match kind {
            libc::PTRACE_SYSCALL_INFO_ENTRY => CallStop::Entry,
            libc::PTRACE_SYSCALL_INFO_EXIT => CallStop::Exit,
            libc::PTRACE_SYSCALL_INFO_SECCOMP => CallStop::Filter,
            _ => CallStop::Elsewhere,
        })
    }
}
