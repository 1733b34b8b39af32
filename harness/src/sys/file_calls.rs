//! What a system call of a stopped thread is about to do to a file.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use nix::libc;
use nix::unistd::Pid;
use serde::{Deserialize, Serialize};

use super::arch::{Registers, STAT_SIZE, STAT_SIZE_FIELD, Syscall};
use super::proc;

const HERE: u64 = libc::AT_FDCWD as u64;
/// The size of `struct statx`, and the offset of the file's size in it.
const STATX_SIZE: usize = 256;
const STATX_SIZE_FIELD: u64 = 40;

/// The calls that [`FileCall::of`] can describe.
#[rustfmt::skip]
pub(super) const CALLS: &[Syscall] = {
    use Syscall::*;
    &[
        Read, Write, Close, Newfstatat, Fstat, Openat, Stat, Lstat, Statx, Access, Faccessat,
        Faccessat2, Readlink, Readlinkat, Open, Openat2, Creat, Pread, Readv, Preadv, Preadv2,
        Pwrite, Writev, Pwritev, Pwritev2, Sendfile, CopyFileRange, Splice, Truncate, Ftruncate,
        Fallocate, Fsync, Fdatasync, Getdents, Getdents64, Mkdir, Mkdirat, Rmdir, Unlink, Unlinkat,
        Rename, Renameat, Renameat2, Link, Linkat, Symlink, Symlinkat, Chmod, Fchmod, Fchmodat,
        Utime, Utimes, Utimensat, Flock, Execve, Chdir,
    ]
};

/// The calls with which a thread may do nothing but let time pass.
pub(super) const SLEEPS: &[Syscall] =
    &[Syscall::Nanosleep, Syscall::ClockNanosleep, Syscall::Select, Syscall::Pselect6];

pub(super) const LOCK_COMMANDS: [i32; 4] =
    [libc::F_SETLK, libc::F_SETLKW, libc::F_OFD_SETLK, libc::F_OFD_SETLKW];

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
}

/// Where a call of the `stat` family puts its answer.
#[derive(Clone, Copy)]
pub struct StatBuffer {
    pub address: u64,
    pub length: usize,
    /// The address of the file's size.
    pub size_field: u64,
}

pub struct FileCall {
    pub verb: Verb,
    /// Absolute. For a rename or a link, the new name.
    pub path: PathBuf,
    /// For a rename or a link, the old name.
    pub old_path: Option<PathBuf>,
    /// The descriptor through which the call names the file.
    pub descriptor: Option<i32>,
    /// The flags of `open`.
    pub flags: i32,
    pub stat_buffer: Option<StatBuffer>,
    pub registers: Registers,
}

/// How a call names a file.
#[derive(Clone, Copy)]
enum Target {
    /// A folder's descriptor, and the address of a path.
    Name(u64, u64),
    Descriptor(u64),
}

impl Target {
    /// The file's path, and the descriptor if that alone names the file.
    fn resolve(self, tid: Pid) -> Option<(PathBuf, Option<i32>)> {
        let (folder, name) = match self {
            Target::Name(folder, address) => (folder as i32, string_at(tid, address)),
            Target::Descriptor(descriptor) => (descriptor as i32, Vec::new()),
        };
        let name = Path::new(OsStr::from_bytes(&name));
        let base = match folder {
            _ if name.is_absolute() => PathBuf::new(),
            libc::AT_FDCWD => std::fs::read_link(format!("/proc/{tid}/cwd")).ok()?,
            descriptor => {
                let target = proc::target(tid, descriptor)?;
                target.strip_suffix(" (deleted)").unwrap_or(&target).into()
            }
        };
        let is_descriptor = name.as_os_str().is_empty() && folder != libc::AT_FDCWD;
        Some((without_dots(&base.join(name)), is_descriptor.then_some(folder)))
    }
}

fn string_at(tid: Pid, address: u64) -> Vec<u8> {
    /// Enough for most paths, and quicker to read than the longest.
    const USUAL: usize = 512;
    let mut bytes = proc::memory(tid, address, USUAL);
    if !bytes.contains(&0) {
        bytes = proc::memory(tid, address, libc::PATH_MAX as usize);
    }
    bytes.truncate(bytes.iter().position(|&byte| byte == 0).unwrap_or(0));
    bytes
}

fn without_dots(path: &Path) -> PathBuf {
    let mut plain = PathBuf::new();
    for component in path.components() {
        match component {
            Component::ParentDir => _ = plain.pop(),
            other => plain.push(other),
        }
    }
    plain
}

impl FileCall {
    /// `None` for a call that names no file. Of a copy between two files, the result is the write if
    /// its file `is_wanted`, and else the read.
    pub fn of(tid: Pid, registers: Registers, is_wanted: impl Fn(&Path) -> bool) -> Option<Self> {
        use {Syscall as S, Target::*};
        let [a, b, c, d, e, _] = registers.syscall_arguments();
        let stat = |address: u64| {
            let size_field = address.wrapping_add(STAT_SIZE_FIELD);
            Some(StatBuffer { address, length: STAT_SIZE, size_field })
        };
        let copy = |from, to| match Descriptor(to).resolve(tid) {
            Some((path, _)) if is_wanted(&path) => (Verb::Write, Descriptor(to)),
            _ => (Verb::Read, Descriptor(from)),
        };
        let syscall = registers.syscall()?;
        let (verb, target) = match syscall {
            S::Stat | S::Lstat | S::Access | S::Readlink | S::Chdir => (Verb::Stat, Name(HERE, a)),
            S::Newfstatat | S::Statx | S::Faccessat | S::Faccessat2 | S::Readlinkat => {
                (Verb::Stat, Name(a, b))
            }
            S::Fstat => (Verb::Stat, Descriptor(a)),
            S::Open | S::Creat => (Verb::Open, Name(HERE, a)),
            S::Openat | S::Openat2 => (Verb::Open, Name(a, b)),
            S::Read | S::Pread | S::Readv | S::Preadv | S::Preadv2 => (Verb::Read, Descriptor(a)),
            S::Write | S::Pwrite | S::Writev | S::Pwritev | S::Pwritev2 => {
                (Verb::Write, Descriptor(a))
            }
            S::Sendfile => copy(b, a),
            S::CopyFileRange | S::Splice => copy(a, c),
            S::Mmap if d as i32 & libc::MAP_ANONYMOUS == 0 => (Verb::Mmap, Descriptor(e)),
            S::Execve => (Verb::Exec, Name(HERE, a)),
            S::Getdents | S::Getdents64 => (Verb::List, Descriptor(a)),
            S::Truncate => (Verb::Truncate, Name(HERE, a)),
            S::Ftruncate | S::Fallocate => (Verb::Truncate, Descriptor(a)),
            S::Fsync | S::Fdatasync => (Verb::Fsync, Descriptor(a)),
            S::Close => (Verb::Close, Descriptor(a)),
            S::Mkdir => (Verb::Mkdir, Name(HERE, a)),
            S::Mkdirat => (Verb::Mkdir, Name(a, b)),
            S::Rmdir => (Verb::Rmdir, Name(HERE, a)),
            S::Unlink => (Verb::Unlink, Name(HERE, a)),
            S::Unlinkat if c as i32 & libc::AT_REMOVEDIR != 0 => (Verb::Rmdir, Name(a, b)),
            S::Unlinkat => (Verb::Unlink, Name(a, b)),
            S::Rename => (Verb::Rename, Name(HERE, b)),
            S::Renameat | S::Renameat2 => (Verb::Rename, Name(c, d)),
            S::Link => (Verb::Link, Name(HERE, b)),
            S::Linkat => (Verb::Link, Name(c, d)),
            S::Symlink => (Verb::Symlink, Name(HERE, b)),
            S::Symlinkat => (Verb::Symlink, Name(b, c)),
            S::Chmod | S::Utime | S::Utimes => (Verb::Setattr, Name(HERE, a)),
            S::Fchmodat | S::Utimensat => (Verb::Setattr, Name(a, b)),
            S::Fchmod => (Verb::Setattr, Descriptor(a)),
            S::Flock if b as i32 & libc::LOCK_UN != 0 => (Verb::Unlock, Descriptor(a)),
            S::Flock => (Verb::Lock, Descriptor(a)),
            S::Fcntl if LOCK_COMMANDS.contains(&(b as i32)) => match proc::word(tid, c)? as i16 {
                kind if i32::from(kind) == libc::F_UNLCK => (Verb::Unlock, Descriptor(a)),
                _ => (Verb::Lock, Descriptor(a)),
            },
            _ => return None,
        };
        let (path, descriptor) = target.resolve(tid)?;
        let old = match syscall {
            S::Rename | S::Link => Some(Name(HERE, a)),
            S::Renameat | S::Renameat2 | S::Linkat => Some(Name(a, b)),
            _ => None,
        };
        Some(FileCall {
            verb: if verb == Verb::Stat && descriptor.is_some() { Verb::Fstat } else { verb },
            path,
            old_path: old.and_then(|old| old_path(tid, old)),
            descriptor,
            flags: match syscall {
                S::Open => b as i32,
                S::Openat => c as i32,
                S::Openat2 => proc::word(tid, c)? as i32,
                S::Creat => libc::O_CREAT | libc::O_WRONLY | libc::O_TRUNC,
                _ => 0,
            },
            stat_buffer: match syscall {
                S::Stat | S::Lstat | S::Fstat => stat(b),
                S::Newfstatat => stat(c),
                S::Statx => {
                    let size_field = e.wrapping_add(STATX_SIZE_FIELD);
                    Some(StatBuffer { address: e, length: STATX_SIZE, size_field })
                }
                _ => None,
            },
            registers,
        })
    }

    pub fn has_flag(&self, flag: i32) -> bool {
        self.flags & flag == flag
    }

    /// Whether the call asks to change something, whatever comes of that.
    pub fn is_write(&self) -> bool {
        use Verb::*;
        match self.verb {
            Open => self.flags & libc::O_ACCMODE != libc::O_RDONLY || self.has_flag(libc::O_CREAT),
            Write | Truncate | Mkdir | Rmdir | Unlink | Rename | Link | Symlink | Setattr => true,
            Stat | Fstat | Read | Mmap | Exec | List | Fsync | Close | Lock | Unlock | Exit => {
                false
            }
        }
    }

    /// Whether the call maps a file so that stores to memory change it.
    pub fn maps_for_writing(&self) -> bool {
        let [_, _, protection, flags, ..] = self.registers.syscall_arguments();
        self.verb == Verb::Mmap
            && protection as i32 & libc::PROT_WRITE != 0
            && flags as i32 & libc::MAP_SHARED != 0
    }

    /// For a call that would wait for a lock, the registers of one that fails instead.
    pub fn without_waiting(&self) -> Option<Registers> {
        let mut arguments = self.registers.syscall_arguments();
        arguments[1] = match (self.registers.syscall()?, arguments[1] as i32) {
            _ if self.verb != Verb::Lock => return None,
            (Syscall::Flock, how) if how & libc::LOCK_NB == 0 => how | libc::LOCK_NB,
            (Syscall::Fcntl, libc::F_SETLKW) => libc::F_SETLK,
            (Syscall::Fcntl, libc::F_OFD_SETLKW) => libc::F_OFD_SETLK,
            _ => return None,
        } as u64;
        Some(self.registers.with_syscall_arguments(arguments))
    }
}

/// A file with no name is linked through `/proc/self/fd`, which stands for where the file was made.
fn old_path(tid: Pid, old: Target) -> Option<PathBuf> {
    let (path, _) = old.resolve(tid)?;
    match path.strip_prefix("/proc/self/fd").ok().and_then(|rest| rest.to_str()?.parse().ok()) {
        Some(descriptor) => Some(Target::Descriptor(descriptor).resolve(tid)?.0),
        None => Some(path),
    }
}

/// Whether a call only lets time pass. `select` does with no descriptors.
pub fn is_sleep(registers: &Registers) -> bool {
    match registers.syscall() {
        Some(Syscall::Select | Syscall::Pselect6) => registers.syscall_arguments()[0] == 0,
        call => call.is_some_and(|call| SLEEPS.contains(&call)),
    }
}
