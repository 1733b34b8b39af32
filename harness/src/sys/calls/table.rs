//! The table of system calls. The decoder, the seccomp filters, the reading of waits and the
//! restarting of interrupted calls are all made from it.

use std::sync::LazyLock;

use nix::libc::{EAGAIN, ETIME, SO_RCVTIMEO, SO_SNDTIMEO};

use super::row::AfterStop::{self, Fails, Resumes};
use super::row::Detail::*;
use super::row::LastLink::{ByFlags, Kept};
use super::row::Place::{Descriptor, Path, PathAt};
use super::row::Row;
use super::row::Timeout::{self, IoUring, Milliseconds, SocketOption, Timespec};
use super::row::Verb::*;
use super::row::Waits::{self, *};
use super::row::{Closes, FIFO};
use crate::sys::arch::Syscall::{self, *};
use crate::sys::arch::{OWN_CALLS, STAT_AT};

const RECEIVES: AfterStop = Fails(SocketOption(SO_RCVTIMEO), -EAGAIN);
const SENDS: AfterStop = Fails(SocketOption(SO_SNDTIMEO), -EAGAIN);
const SEMAPHORE: Waits = Unseen("a System V semaphore");

/// The calls that every architecture has. A filter tests them in this order, so the commonest come first.
#[rustfmt::skip]
const TABLE: &[Row] = &[
    Row::new(read).file(Read, Descriptor(0)).waits(Transfer).after_stop(RECEIVES),
    Row::new(write).file(Write, Descriptor(0)).waits(Transfer).after_stop(SENDS),
    Row::new(close).file(Close, Descriptor(0)),
    Row::new(STAT_AT).file(Stat, PathAt(0, 1)).with(StatBuffer(2)).last_link(ByFlags(3)),
    Row::new(fstat).file(Stat, Descriptor(0)).with(StatBuffer(1)),
    Row::new(openat).file(Open, PathAt(0, 1)).with(OpenFlags(2)).waits(FIFO),
    Row::new(openat2).file(Open, PathAt(0, 1)).with(OpenHow(2)).waits(FIFO),
    Row::new(statx).file(Stat, PathAt(0, 1)).with(StatxBuffer(4)).last_link(ByFlags(2)),
    Row::new(faccessat).file(Stat, PathAt(0, 1)).with(ChecksAccess),
    Row::new(faccessat2).file(Stat, PathAt(0, 1)).with(ChecksAccess).last_link(ByFlags(3)),
    Row::new(readlinkat).file(Stat, PathAt(0, 1)).with(ReadsLink).last_link(Kept),
    Row::new(chdir).file(Stat, Path(0)),
    Row::new(readv).file(Read, Descriptor(0)).waits(Transfer).after_stop(RECEIVES),
    Row::new(pread64).file(Read, Descriptor(0)),
    Row::new(preadv).file(Read, Descriptor(0)),
    Row::new(preadv2).file(Read, Descriptor(0)),
    Row::new(writev).file(Write, Descriptor(0)).waits(Transfer).after_stop(SENDS),
    Row::new(pwrite64).file(Write, Descriptor(0)),
    Row::new(pwritev).file(Write, Descriptor(0)),
    Row::new(pwritev2).file(Write, Descriptor(0)),
    Row::new(sendfile).file(Write, Descriptor(0)).with(CopiesFrom(1)),
    Row::new(copy_file_range).file(Write, Descriptor(2)).with(CopiesFrom(0)),
    Row::new(splice).file(Write, Descriptor(2)).with(CopiesFrom(0)),
    Row::new(mmap).file(Mmap, Descriptor(4)).with(MapFlags(3)),
    Row::new(lseek).file(Seek, Descriptor(0)).with(SeekOrigin(2)),
    Row::new(ioctl).file(Unknown, Descriptor(0)).with(Request(1, 2)).waits(Unseen("a device")),
    Row::new(execve).file(Exec, Path(0)).closes(Closes::Marked),
    Row::new(execveat).file(Exec, PathAt(0, 1)).closes(Closes::Marked),
    Row::new(dup3).closes(Closes::Replaced),
    Row::new(close_range).closes(Closes::Range),
    Row::new(exit_group).closes(Closes::All),
    Row::new(getdents64).file(List, Descriptor(0)),
    Row::new(truncate).file(Truncate, Path(0)),
    Row::new(ftruncate).file(Truncate, Descriptor(0)),
    Row::new(fallocate).file(Truncate, Descriptor(0)).with(Allocates),
    Row::new(fsync).file(Fsync, Descriptor(0)),
    Row::new(fdatasync).file(Fsync, Descriptor(0)),
    Row::new(mkdirat).file(Mkdir, PathAt(0, 1)),
    Row::new(unlinkat).file(Unlink, PathAt(0, 1)).with(UnlinkFlags(2)),
    Row::new(renameat).file(Rename, PathAt(2, 3)).with(OldName(PathAt(0, 1))),
    Row::new(renameat2).file(Rename, PathAt(2, 3)).with(OldNameAndFlags(PathAt(0, 1), 4)),
    Row::new(linkat).file(Link, PathAt(2, 3)).with(OldName(PathAt(0, 1))),
    Row::new(symlinkat).file(Symlink, PathAt(1, 2)),
    Row::new(fchmod).file(Setattr, Descriptor(0)),
    Row::new(fchmodat).file(Setattr, PathAt(0, 1)),
    Row::new(fchmodat2).file(Setattr, PathAt(0, 1)).last_link(ByFlags(3)),
    Row::new(utimensat).file(Setattr, PathAt(0, 1)).last_link(ByFlags(3)),
    Row::new(mknodat).file(Mknod, PathAt(0, 1)),
    Row::new(fchown).file(Chown, Descriptor(0)),
    Row::new(fchownat).file(Chown, PathAt(0, 1)).last_link(ByFlags(4)),
    Row::new(getxattr).file(Getxattr, Path(0)),
    Row::new(lgetxattr).file(Getxattr, Path(0)).last_link(Kept),
    Row::new(fgetxattr).file(Getxattr, Descriptor(0)),
    Row::new(listxattr).file(Getxattr, Path(0)),
    Row::new(llistxattr).file(Getxattr, Path(0)).last_link(Kept),
    Row::new(flistxattr).file(Getxattr, Descriptor(0)),
    Row::new(setxattr).file(Setxattr, Path(0)),
    Row::new(lsetxattr).file(Setxattr, Path(0)).last_link(Kept),
    Row::new(fsetxattr).file(Setxattr, Descriptor(0)),
    Row::new(removexattr).file(Setxattr, Path(0)),
    Row::new(lremovexattr).file(Setxattr, Path(0)).last_link(Kept),
    Row::new(fremovexattr).file(Setxattr, Descriptor(0)),
    Row::new(flock).file(Lock, Descriptor(0)).with(FlockOperation(1)).waits(Flock).after_stop(Resumes),
    Row::new(fcntl).file(Lock, Descriptor(0)).with(LockCommand(1, 2)).waits(RecordLock).after_stop(Resumes),
    Row::new(io_uring_setup).with(HidesFileUse("io_uring")),
    Row::new(io_submit).with(HidesFileUse("Linux's asynchronous I/O")),

    // Calls on files of which there is no model.
    Row::new(inotify_add_watch).file(Unknown, Path(1)),
    Row::new(fanotify_mark).file(Unknown, PathAt(3, 4)),
    Row::new(name_to_handle_at).file(Unknown, PathAt(0, 1)),
    Row::new(open_tree).file(Unknown, PathAt(0, 1)),
    Row::new(mount).file(Unknown, Path(1)),
    Row::new(sync_file_range).file(Unknown, Descriptor(0)),
    Row::new(syncfs).file(Unknown, Descriptor(0)),

    // Calls that only wait.
    Row::new(futex).waits(Futex).after_stop(Resumes),
    Row::new(nanosleep).waits(Sleep).after_stop(Resumes),
    Row::new(clock_nanosleep).waits(Sleep).after_stop(Resumes),
    Row::new(restart_syscall).waits(AsBefore).after_stop(Resumes),
    Row::new(wait4).waits(Child).after_stop(Resumes),
    Row::new(waitid).waits(ChildByKind).after_stop(Resumes),
    Row::new(ppoll).waits(Poll(Timespec(2))).after_stop(Resumes),
    Row::new(pselect6).waits(Select).after_stop(Resumes),
    Row::new(epoll_pwait).waits(Epoll(Milliseconds(3))).after_stop(Fails(Milliseconds(3), 0)),
    Row::new(epoll_pwait2).waits(Epoll(Timespec(3))).after_stop(Fails(Timespec(3), 0)),
    Row::new(rt_sigsuspend).waits(Signal(Timeout::None)).after_stop(Resumes),
    Row::new(rt_sigtimedwait).waits(Signal(Timespec(2))).after_stop(Fails(Timespec(2), -EAGAIN)),
    Row::new(recvfrom).waits(Transfer).after_stop(RECEIVES),
    Row::new(recvmsg).waits(Transfer).after_stop(RECEIVES),
    Row::new(recvmmsg).after_stop(RECEIVES),
    Row::new(accept).waits(Transfer).after_stop(RECEIVES),
    Row::new(accept4).waits(Transfer).after_stop(RECEIVES),
    Row::new(sendto).waits(Transfer).after_stop(SENDS),
    Row::new(sendmsg).waits(Transfer).after_stop(SENDS),
    Row::new(sendmmsg).after_stop(SENDS),
    Row::new(connect).waits(Unseen("a socket's peer")).after_stop(Fails(Timeout::None, 0)),
    Row::new(semop).waits(SEMAPHORE).after_stop(Fails(Timeout::None, 0)),
    Row::new(semtimedop).waits(SEMAPHORE).after_stop(Fails(Timespec(3), -EAGAIN)),
    Row::new(io_getevents).after_stop(Fails(Timespec(4), 0)),
    Row::new(io_uring_enter).after_stop(Fails(IoUring, -ETIME)),
];

/// The newest call that the table was checked against. The calls on files that have come since
/// begin with a folder's descriptor and a path.
pub const NEWEST_KNOWN: Syscall = mseal;
pub(super) const NEWER: Row = Row::new(NEWEST_KNOWN).file(Unknown, PathAt(0, 1));

impl Row {
    pub fn all() -> impl Iterator<Item = &'static Row> {
        TABLE.iter().chain(OWN_CALLS)
    }

    /// `None` for a call that forkcheck does not know.
    pub fn of(call: Syscall) -> Option<&'static Row> {
        static BY_NUMBER: LazyLock<Vec<Option<&Row>>> = LazyLock::new(|| {
            let mut rows = vec![None; Syscall::last() as usize + 1];
            Row::all().for_each(|row| rows[row.call as usize] = Some(row));
            rows
        });
        BY_NUMBER[call as usize]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_call_has_two_rows() {
        let calls = std::collections::BTreeSet::from_iter(Row::all().map(|row| row.call));
        assert_eq!(calls.len(), Row::all().count());
    }
}
