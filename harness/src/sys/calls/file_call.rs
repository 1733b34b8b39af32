//! What a system call of a stopped thread is about to do to a file.

use std::path::{Path, PathBuf};

use nix::libc;
use nix::unistd::Pid;

use super::row::{Closes, Detail, Place, Row, Verb};
use super::stat_buffer::StatBuffer;
use crate::sys::arch::{RED_ZONE, Registers, Syscall};
use crate::sys::proc;

pub struct FileCall {
    pub verb: Verb,
    /// Absolute, and with its symbolic links followed. For a rename or a link, the new name.
    pub path: PathBuf,
    /// For a rename or a link, the old name.
    pub old_path: Option<PathBuf>,
    /// The descriptor through which the call names the file.
    pub descriptor: Option<i32>,
    /// The descriptors at which the search for a relative path begins. `AT_FDCWD` is the working folder.
    pub bases: Vec<i32>,
    /// The flags of `open`.
    pub flags: i32,
    /// The flags of `renameat2`.
    pub rename_flags: u32,
    pub stat_buffer: Option<StatBuffer>,
    pub registers: Registers,
}

impl FileCall {
    /// A call that names a file and says no more.
    pub(super) fn new(
        verb: Verb,
        path: PathBuf,
        descriptor: Option<i32>,
        registers: Registers,
    ) -> FileCall {
        let (old_path, bases, flags, rename_flags, stat_buffer) = Default::default();
        FileCall {
            verb,
            path,
            old_path,
            descriptor,
            bases,
            flags,
            rename_flags,
            stat_buffer,
            registers,
        }
    }

    pub fn has_flag(&self, flag: i32) -> bool {
        self.flags & flag == flag
    }

    /// Whether the call asks to change something, whatever comes of that.
    pub fn is_write(&self) -> bool {
        match self.verb {
            Verb::Open => {
                self.flags & libc::O_ACCMODE != libc::O_RDONLY || self.has_flag(libc::O_CREAT)
            }
            verb => verb.changes_name() || verb.changes_content() || verb.changes_attributes(),
        }
    }

    pub fn row(&self) -> Option<&'static Row> {
        Row::of(self.registers.syscall()?)
    }

    /// The system call, for a message.
    pub fn name(&self) -> String {
        match self.registers.syscall() {
            Some(Syscall::ioctl) => {
                format!("the ioctl {:#x}", self.registers.syscall_arguments()[1] as u32)
            }
            Some(call) => format!("`{}`", call.name()),
            None => format!("system call {}", self.registers.syscall_number()),
        }
    }

    /// Whether the thread is not seen again if the call succeeds, as it exits or becomes another program.
    pub fn may_not_return(&self) -> bool {
        self.row().is_some_and(|row| matches!(row.closes, Some(Closes::Marked | Closes::All)))
    }

    pub fn is_exclusive_flock(&self) -> bool {
        let operation = self.registers.syscall_arguments()[1] as i32;
        self.registers.syscall() == Some(Syscall::flock) && operation & libc::LOCK_EX != 0
    }

    pub fn only_checks_access(&self) -> bool {
        self.row().is_some_and(|row| row.detail == Some(Detail::ChecksAccess))
    }

    /// The registers of the same call of the thread `tid` on another absolute path.
    pub fn with_path(&self, tid: Pid, path: &Path) -> Option<Registers> {
        self.with_path_at(self.row()?.file?.1, tid, path)
    }

    /// The same for the old name of a rename or a link.
    pub fn with_old_path(&self, tid: Pid, path: &Path) -> Option<Registers> {
        let (Detail::OldName(place) | Detail::OldNameAndFlags(place, _)) = self.row()?.detail?
        else {
            return None;
        };
        self.with_path_at(place, tid, path)
    }

    fn with_path_at(&self, place: Place, tid: Pid, path: &Path) -> Option<Registers> {
        let (Place::Path(index) | Place::PathAt(_, index)) = place else { return None };
        let (name, mut arguments) = (
            [path.as_os_str().as_encoded_bytes(), &[0]].concat(),
            self.registers.syscall_arguments(),
        );
        arguments[index] = self.registers.sp() - RED_ZONE - name.len() as u64;
        proc::write_memory(tid, arguments[index], &name)?;
        Some(self.registers.with_syscall_arguments(arguments))
    }

    /// The registers of the same `open` without one of its flags.
    pub fn without_flag(&self, flag: i32) -> Option<Registers> {
        let Detail::OpenFlags(index) = self.row()?.detail? else { return None };
        let mut arguments = self.registers.syscall_arguments();
        arguments[index] &= !(flag as u64);
        Some(self.registers.with_syscall_arguments(arguments))
    }

    pub fn allocates(&self) -> bool {
        self.row().is_some_and(|row| row.detail == Some(Detail::Allocates))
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
