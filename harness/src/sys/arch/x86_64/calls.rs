//! How system calls are made, and those that only x86-64 has.

use crate::sys::arch::Syscall::{self, *};
use crate::sys::calls::row::AfterStop::{Fails, Resumes};
use crate::sys::calls::row::Detail::*;
use crate::sys::calls::row::LastLink::Kept;
use crate::sys::calls::row::Place::{Descriptor, Path, PathAt};
use crate::sys::calls::row::Timeout::{self, Milliseconds};
use crate::sys::calls::row::Verb::*;
use crate::sys::calls::row::Waits::*;
use crate::sys::calls::row::{Closes, FIFO, Row};

/// How a seccomp filter is told that a call has the numbers of [`Syscall`].
pub const AUDIT_ARCH: u32 = 0xc000_003e;
/// The call behind `fstatat`, which has another name on each architecture.
pub const STAT_AT: Syscall = newfstatat;

/// Older forms of the calls in the common table.
#[rustfmt::skip]
pub const OWN_CALLS: &[Row] = &[
    Row::new(open).file(Open, Path(0)).with(OpenFlags(1)).waits(FIFO),
    Row::new(creat).file(Open, Path(0)).with(Creates),
    Row::new(stat).file(Stat, Path(0)).with(StatBuffer(1)),
    Row::new(lstat).file(Stat, Path(0)).with(StatBuffer(1)).last_link(Kept),
    Row::new(access).file(Stat, Path(0)).with(ChecksAccess),
    Row::new(readlink).file(Stat, Path(0)).with(ReadsLink).last_link(Kept),
    Row::new(getdents).file(List, Descriptor(0)),
    Row::new(mkdir).file(Mkdir, Path(0)),
    Row::new(rmdir).file(Rmdir, Path(0)),
    Row::new(unlink).file(Unlink, Path(0)),
    Row::new(rename).file(Rename, Path(1)).with(OldName(Path(0))),
    Row::new(link).file(Link, Path(1)).with(OldName(Path(0))),
    Row::new(symlink).file(Symlink, Path(1)),
    Row::new(chmod).file(Setattr, Path(0)),
    Row::new(utime).file(Setattr, Path(0)),
    Row::new(utimes).file(Setattr, Path(0)),
    Row::new(futimesat).file(Setattr, PathAt(0, 1)),
    Row::new(mknod).file(Mknod, Path(0)),
    Row::new(chown).file(Chown, Path(0)),
    Row::new(lchown).file(Chown, Path(0)).last_link(Kept),
    Row::new(dup2).closes(Closes::Replaced),
    Row::new(poll).waits(Poll(Milliseconds(2))).after_stop(Resumes),
    Row::new(select).waits(Select).after_stop(Resumes),
    Row::new(epoll_wait).waits(Epoll(Milliseconds(3))).after_stop(Fails(Milliseconds(3), 0)),
    Row::new(pause).waits(Signal(Timeout::None)).after_stop(Resumes),
];

/// Makes a system call without glibc, and so without `errno`. An error is a negative result.
///
/// # Safety
/// The arguments must be valid for the call.
pub unsafe fn syscall<const N: usize>(call: Syscall, arguments: [usize; N]) -> isize {
    let [a, b, c, d, e] = std::array::from_fn(|index| arguments.get(index).copied().unwrap_or(0));
    let mut result = call as isize;
    // SAFETY: the instruction changes only the three registers that are named as outputs.
    unsafe {
        std::arch::asm!("syscall", inout("rax") result, in("rdi") a, in("rsi") b, in("rdx") c,
            in("r10") d, in("r8") e, out("rcx") _, out("r11") _, options(nostack));
    }
    result
}
