//! What a system call of a stopped thread is about to do to a file.

use std::path::{Component, Path, PathBuf};

use nix::libc;
use nix::unistd::Pid;

use super::place::path_of;
use super::row::{Detail, LOCK_COMMANDS, Place, Row, Verb};
use crate::sys::arch::{Registers, STAT_SIZE, STAT_SIZE_FIELD, Syscall};
use crate::sys::proc;

/// The size of `struct statx`, and the offset of the file's size in it.
const STATX_SIZE: usize = 256;
const STATX_SIZE_FIELD: u64 = 40;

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

/// `None` for a call that names no file. Of a copy between two files, the result is the write if
/// its file `is_wanted`, and else the read.
pub fn decode(
    tid: Pid,
    registers: Registers,
    is_wanted: impl Fn(&Path) -> bool,
) -> Option<FileCall> {
    let (row, arguments) = (Row::of(registers.syscall()?)?, registers.syscall_arguments());
    let (mut verb, mut place) = row.file?;
    let has_flag = |index: usize, flag: i32| arguments[index] as i32 & flag != 0;
    let (mut old_path, mut stat_buffer) = (None, None);
    let buffer = |index: usize, length: usize, size_field: u64| {
        let address = arguments[index];
        Some(StatBuffer { address, length, size_field: address.wrapping_add(size_field) })
    };
    match row.detail {
        Some(Detail::StatBuffer(index)) => stat_buffer = buffer(index, STAT_SIZE, STAT_SIZE_FIELD),
        Some(Detail::StatxBuffer(index)) => {
            stat_buffer = buffer(index, STATX_SIZE, STATX_SIZE_FIELD)
        }
        Some(Detail::OldName(old)) => old_path = linked_path(tid, old, arguments),
        Some(Detail::CopiesFrom(source))
            if !place.resolve(tid, arguments).is_some_and(|(path, _)| is_wanted(&path)) =>
        {
            (verb, place) = (Verb::Read, Place::Descriptor(source));
        }
        Some(Detail::UnlinkFlags(index)) if has_flag(index, libc::AT_REMOVEDIR) => {
            verb = Verb::Rmdir
        }
        Some(Detail::MapFlags(index)) if has_flag(index, libc::MAP_ANONYMOUS) => return None,
        Some(Detail::FlockOperation(index)) if has_flag(index, libc::LOCK_UN) => {
            verb = Verb::Unlock
        }
        Some(Detail::LockCommand(command, lock)) => {
            if !LOCK_COMMANDS.contains(&(arguments[command] as i32)) {
                return None;
            }
            // A `struct flock` begins with the lock's type.
            if i32::from(proc::word(tid, arguments[lock])? as i16) == libc::F_UNLCK {
                verb = Verb::Unlock;
            }
        }
        _ => {}
    }
    let (path, descriptor) = place.resolve(tid, arguments)?;
    Some(FileCall {
        verb: if verb == Verb::Stat && descriptor.is_some() { Verb::Fstat } else { verb },
        path: without_dots(&path),
        old_path,
        descriptor,
        flags: row.open_flags(tid, arguments)?,
        stat_buffer,
        registers,
    })
}

/// A file with no name is linked through `/proc/self/fd`, which stands for where the file was made.
fn linked_path(tid: Pid, old: Place, arguments: [u64; 6]) -> Option<PathBuf> {
    let path = without_dots(&old.resolve(tid, arguments)?.0);
    match path.strip_prefix("/proc/self/fd").ok().and_then(|rest| rest.to_str()?.parse().ok()) {
        Some(descriptor) => path_of(tid, descriptor),
        None => Some(path),
    }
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
            (Syscall::flock, how) if how & libc::LOCK_NB == 0 => how | libc::LOCK_NB,
            (Syscall::fcntl, libc::F_SETLKW) => libc::F_SETLK,
            (Syscall::fcntl, libc::F_OFD_SETLKW) => libc::F_OFD_SETLK,
            _ => return None,
        } as u64;
        Some(self.registers.with_syscall_arguments(arguments))
    }
}
