//! What the table can say of one system call. A number in a row is the index of an argument.

use nix::libc;
use serde::{Deserialize, Serialize};

use crate::sys::arch::Syscall;

/// The commands of `fcntl` that take or release a lock, and those that ask about one.
pub const LOCK_COMMANDS: [i32; 4] =
    [libc::F_SETLK, libc::F_SETLKW, libc::F_OFD_SETLK, libc::F_OFD_SETLKW];
pub const LOCK_TESTS: [i32; 2] = [libc::F_GETLK, libc::F_OFD_GETLK];
/// An `open` with none of these flags changes nothing.
pub const CHANGING_FLAGS: i32 = libc::O_ACCMODE | libc::O_CREAT | libc::O_TRUNC;
/// The second byte of each request of `ioctl` that goes to a file system.
pub const FILE_REQUEST_TYPES: [u8; 3] = [b'f', b'X', 0x94];

/// How an `open` waits.
pub const FIFO: Waits = Waits::Unseen("the other end of a named pipe");

#[derive(Clone, Copy)]
pub struct Row {
    pub call: Syscall,
    /// What the call does to a file, and which file that is.
    pub file: Option<(Verb, Place)>,
    pub detail: Option<Detail>,
    pub last_link: LastLink,
    /// The descriptors that the call closes without being `close`.
    pub closes: Option<Closes>,
    /// What a thread waits for while it sleeps in the call.
    pub waits: Option<Waits>,
    /// `None` if a tracer must not stop a thread that sleeps in the call.
    pub after_stop: Option<AfterStop>,
}

/// What a call does, whichever of the system calls for that it is. Ids are made from these names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Verb {
    /// Looks a name up, without opening it.
    Stat,
    Fstat,
    Open,
    Read,
    Mmap,
    Exec,
    List,
    Write,
    Truncate,
    Fsync,
    Close,
    Mkdir,
    Rmdir,
    Unlink,
    Rename,
    Link,
    Symlink,
    /// Sets a file's mode or times.
    Setattr,
    Lock,
    Unlock,
    /// No call: a process has ended, which closes its files and frees its locks.
    Exit,
    /// Closes a descriptor as part of something else: `dup2`, `close_range`, `exec` or `exit`.
    Autoclose,
    /// Asks whether a lock is taken.
    TestLock,
    /// Asks where a file or a hole in it ends.
    Seek,
    /// Makes a file share another's bytes.
    Clone,
    Mknod,
    Chown,
    Getxattr,
    Setxattr,
    /// Uses a file in a way that forkcheck has no model of.
    Unknown,
}

/// What a call does if the last part of its path is a symbolic link.
#[derive(Clone, Copy, PartialEq)]
pub enum LastLink {
    Followed,
    Kept,
    /// It is kept if these flags have `AT_SYMLINK_NOFOLLOW`.
    ByFlags(usize),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Closes {
    /// The second argument, unless that is the first.
    Replaced,
    /// From the first argument to the second.
    Range,
    /// Those that are marked close-on-exec.
    Marked,
    All,
}

/// How a call names a file.
#[derive(Clone, Copy, PartialEq)]
pub enum Place {
    /// A path, relative to the working folder.
    Path(usize),
    /// A folder's descriptor, and a path relative to that.
    PathAt(usize, usize),
    Descriptor(usize),
}

/// What else the arguments of a call say about its use of files.
#[derive(Clone, Copy, PartialEq)]
pub enum Detail {
    OpenFlags(usize),
    /// The address of an `open_how`, which begins with the flags.
    OpenHow(usize),
    /// The call opens a file for writing, makes it if need be, and empties it.
    #[allow(dead_code, reason = "not every architecture has such a call")]
    Creates,
    /// The address of the `struct stat` for the answer.
    StatBuffer(usize),
    StatxBuffer(usize),
    /// The call only asks whether the file may be used.
    ChecksAccess,
    /// The call reads the target of a symbolic link.
    ReadsLink,
    /// The old name of a rename or a link.
    OldName(Place),
    /// The same for a rename, with the flags that make it more than a plain one.
    OldNameAndFlags(Place, usize),
    /// The call reserves space on the disk.
    Allocates,
    /// The origin of `lseek`. Only some origins depend on the file.
    SeekOrigin(usize),
    /// The request of `ioctl`, and its operand.
    Request(usize, usize),
    /// The descriptor that a copy reads from.
    CopiesFrom(usize),
    /// The flags of `unlinkat`, which may make it remove a folder.
    UnlinkFlags(usize),
    /// The flags of `mmap`. An anonymous mapping uses no file.
    MapFlags(usize),
    /// The operation of `flock`, which may release the lock.
    FlockOperation(usize),
    /// The command of `fcntl`, and the address of its `struct flock`. Other commands use no lock.
    LockCommand(usize, usize),
    /// After this call a program can use files with no further call, by the means that is named.
    HidesFileUse(&'static str),
}

/// How a call waits.
#[derive(Clone, Copy, PartialEq)]
pub enum Waits {
    /// On the descriptor in its first argument.
    Transfer,
    Futex,
    Sleep,
    /// For the child whose id is its first argument.
    Child,
    /// For the child that its first two arguments name, as `waitid` does.
    ChildByKind,
    Poll(Timeout),
    Select,
    Epoll(Timeout),
    /// In whichever call a signal has interrupted.
    AsBefore,
    Signal(Timeout),
    Flock,
    RecordLock,
    /// On what the words say, which something that forkcheck cannot see may end.
    Unseen(&'static str),
}

/// Where a call has its time limit.
#[derive(Clone, Copy, PartialEq)]
pub enum Timeout {
    None,
    /// A negative number is no limit.
    Milliseconds(usize),
    /// The address of a `timespec`, or 0 for no limit.
    Timespec(usize),
    /// In this option of the socket in the first argument.
    SocketOption(i32),
    /// In the `io_uring_getevents_arg` that the flags of `io_uring_enter` may announce.
    IoUring,
}

/// What becomes of a sleeping call when a tracer stops its thread.
#[derive(Clone, Copy, PartialEq)]
pub enum AfterStop {
    /// The kernel takes the call up again as it was.
    Resumes,
    /// The call may fail with EINTR, as signal(7) lists, so the tracer has to make it again. The
    /// number is the call's result once its time is up.
    Fails(Timeout, i32),
}

impl Verb {
    /// Whether every such call adds or removes a name, if it succeeds.
    pub const fn changes_name(self) -> bool {
        use Verb::*;
        matches!(self, Mkdir | Rmdir | Unlink | Rename | Link | Symlink | Mknod)
    }

    pub const fn changes_content(self) -> bool {
        matches!(self, Verb::Write | Verb::Truncate | Verb::Clone)
    }

    pub const fn changes_attributes(self) -> bool {
        matches!(self, Verb::Setattr | Verb::Chown | Verb::Setxattr)
    }

    pub const fn closes(self) -> bool {
        matches!(self, Verb::Close | Verb::Autoclose)
    }
}

impl Timeout {
    /// Whether these arguments give the call a time limit.
    pub fn is_set(self, arguments: [u64; 6]) -> bool {
        match self {
            Timeout::Milliseconds(index) => arguments[index] as i32 >= 0,
            Timeout::Timespec(index) => arguments[index] != 0,
            Timeout::None | Timeout::SocketOption(_) | Timeout::IoUring => false,
        }
    }
}

impl Row {
    pub(in crate::sys) const fn new(call: Syscall) -> Row {
        let last_link = LastLink::Kept;
        Row {
            call,
            file: None,
            detail: None,
            last_link,
            closes: None,
            waits: None,
            after_stop: None,
        }
    }

    pub(in crate::sys) const fn file(self, verb: Verb, place: Place) -> Row {
        let last_link = if verb.changes_name() { LastLink::Kept } else { LastLink::Followed };
        Row { file: Some((verb, place)), last_link, ..self }
    }

    pub(in crate::sys) const fn last_link(self, last_link: LastLink) -> Row {
        Row { last_link, ..self }
    }

    pub(in crate::sys) const fn closes(self, closes: Closes) -> Row {
        Row { closes: Some(closes), ..self }
    }

    pub(in crate::sys) const fn with(self, detail: Detail) -> Row {
        Row { detail: Some(detail), ..self }
    }

    pub(in crate::sys) const fn waits(self, waits: Waits) -> Row {
        Row { waits: Some(waits), ..self }
    }

    pub(in crate::sys) const fn after_stop(self, after_stop: AfterStop) -> Row {
        Row { after_stop: Some(after_stop), ..self }
    }

    /// Whether the call, with these arguments, may change a file that is not open for writing yet.
    pub fn may_change(&self, arguments: [u64; 6]) -> bool {
        match (self.file, self.detail) {
            (_, Some(Detail::OpenFlags(flags))) => arguments[flags] as i32 & CHANGING_FLAGS != 0,
            (Some((Verb::Open | Verb::Truncate, _)), _) => true,
            (Some((verb, _)), _) => verb.changes_name() || verb.changes_attributes(),
            (None, _) => false,
        }
    }

    /// Whether the call, with these arguments, only lets time pass. `select` does with no descriptors.
    pub fn is_sleep(&self, arguments: [u64; 6]) -> bool {
        self.waits == Some(Waits::Sleep) || self.waits == Some(Waits::Select) && arguments[0] == 0
    }
}
