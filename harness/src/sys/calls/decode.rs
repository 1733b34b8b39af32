//! Reads from a stopped thread what its system call is about to do to files.

use std::path::PathBuf;

use nix::libc;
use nix::unistd::Pid;

use super::file_call::FileCall;
use super::place::{follow_links, path_of};
use super::row::{Closes, Detail, LOCK_COMMANDS, LOCK_TESTS, LastLink, Place, Row, Verb};
use super::stat_buffer::StatBuffer;
use super::table::{NEWER, NEWEST_KNOWN};
use crate::sys::arch::Registers;
use crate::sys::descriptors::Descriptor;
use crate::sys::proc;

/// Each use of a file that the call makes: its own, the read of a copy's source, and its closes.
/// Within the folders `as_typed`, a path keeps its symbolic links.
pub fn decode(tid: Pid, registers: Registers, as_typed: &[PathBuf]) -> Vec<FileCall> {
    let is_newer = registers.syscall_number() > NEWEST_KNOWN as i64;
    let row = if is_newer { Some(&NEWER) } else { registers.syscall().and_then(Row::of) };
    let Some(row) = row else { return Vec::new() };
    let call = Decoder { tid, row, registers, arguments: registers.syscall_arguments(), as_typed };
    let own = call.own_use();
    let source = call.source().and_then(|source| call.through(Verb::Read, source));
    // An `exec` of a file that is not there closes nothing, and a search of PATH makes many.
    let fails = own.as_ref().is_some_and(|own| own.verb == Verb::Exec && !own.path.exists());
    let closed = row.closes.filter(|_| !fails).map(|closes| call.closed(closes));
    let closes = closed.into_iter().flatten().filter_map(|it| call.through(Verb::Autoclose, it));
    own.into_iter().chain(source).chain(closes).collect()
}

struct Decoder<'a> {
    tid: Pid,
    row: &'a Row,
    registers: Registers,
    arguments: [u64; 6],
    as_typed: &'a [PathBuf],
}

impl Decoder<'_> {
    fn number(&self, index: usize) -> i32 {
        self.arguments[index] as i32
    }

    fn has_flag(&self, index: usize, flag: i32) -> bool {
        self.number(index) & flag != 0
    }

    fn through(&self, verb: Verb, descriptor: i32) -> Option<FileCall> {
        Some(FileCall::new(verb, path_of(self.tid, descriptor)?, Some(descriptor), self.registers))
    }

    /// The row's verb, as the arguments refine it. `None` if with these the call uses no file.
    fn verb(&self, of_row: Verb) -> Option<Verb> {
        Some(match self.row.detail {
            Some(Detail::UnlinkFlags(flags)) if self.has_flag(flags, libc::AT_REMOVEDIR) => {
                Verb::Rmdir
            }
            Some(Detail::MapFlags(flags)) if self.has_flag(flags, libc::MAP_ANONYMOUS) => {
                return None;
            }
            Some(Detail::FlockOperation(how)) if self.has_flag(how, libc::LOCK_UN) => Verb::Unlock,
            Some(Detail::SeekOrigin(origin)) if self.number(origin) < libc::SEEK_END => {
                return None;
            }
            Some(Detail::Request(..)) if self.source().is_some() => Verb::Clone,
            Some(Detail::LockCommand(command, _)) if LOCK_TESTS.contains(&self.number(command)) => {
                Verb::TestLock
            }
            Some(Detail::LockCommand(command, _))
                if !LOCK_COMMANDS.contains(&self.number(command)) =>
            {
                return None;
            }
            Some(Detail::LockCommand(_, lock)) => {
                // A `struct flock` begins with the lock's type.
                let kind = i32::from(proc::word(self.tid, self.arguments[lock])? as i16);
                if kind == libc::F_UNLCK { Verb::Unlock } else { Verb::Lock }
            }
            _ => of_row,
        })
    }

    fn own_use(&self) -> Option<FileCall> {
        let (verb, place) = self.row.file?;
        let (verb, flags) = (self.verb(verb)?, self.row.open_flags(self.tid, self.arguments)?);
        let (path, descriptor) = place.resolve(self.tid, self.arguments)?;
        let exclusive = libc::O_CREAT | libc::O_EXCL;
        let follows_last = match self.row.last_link {
            LastLink::Followed => flags & libc::O_NOFOLLOW == 0 && flags & exclusive != exclusive,
            LastLink::Kept => false,
            LastLink::ByFlags(index) => !self.has_flag(index, libc::AT_SYMLINK_NOFOLLOW),
        };
        let (verb, path) = match descriptor {
            Some(_) if verb == Verb::Stat => (Verb::Fstat, path),
            Some(_) => (verb, path),
            None => (verb, follow_links(self.tid, &path, follows_last, self.as_typed)),
        };
        let mut call = FileCall { flags, ..FileCall::new(verb, path, descriptor, self.registers) };
        call.bases.extend(place.base(self.tid, self.arguments));
        match self.row.detail {
            Some(Detail::StatBuffer(index)) => {
                call.stat_buffer = Some(StatBuffer::Stat(self.arguments[index]))
            }
            Some(Detail::StatxBuffer(index)) => {
                call.stat_buffer = Some(StatBuffer::Statx(self.arguments[index]))
            }
            Some(Detail::OldName(old)) => self.add_old_name(&mut call, old),
            Some(Detail::OldNameAndFlags(old, flags)) => {
                self.add_old_name(&mut call, old);
                call.rename_flags = self.number(flags) as u32;
            }
            _ => {}
        }
        Some(call)
    }

    fn add_old_name(&self, call: &mut FileCall, old: Place) {
        let Some((path, _)) = old.resolve(self.tid, self.arguments) else { return };
        // A file with no name is linked through `/proc/self/fd`, which stands for where it was made.
        let follows_last = path.starts_with("/proc") || path.starts_with("/dev/fd");
        call.old_path = Some(follow_links(self.tid, &path, follows_last, self.as_typed));
        call.bases.extend(old.base(self.tid, self.arguments));
    }

    /// The descriptor that a copy or a clone reads from.
    fn source(&self) -> Option<i32> {
        match self.row.detail? {
            Detail::CopiesFrom(source) => Some(self.number(source)),
            Detail::Request(request, operand) => match self.number(request) as u32 as libc::Ioctl {
                libc::FICLONE => Some(self.number(operand)),
                // A `struct file_clone_range` begins with the descriptor.
                libc::FICLONERANGE => Some(proc::word(self.tid, self.arguments[operand])? as i32),
                _ => None,
            },
            _ => None,
        }
    }

    fn closed(&self, closes: Closes) -> Vec<i32> {
        let [first, last] = [0, 1].map(|index| self.arguments[index] as u32);
        let is_closed = |number: &i32| match closes {
            Closes::Replaced => *number as u32 == last && first != last,
            Closes::Range => {
                let only_marks = self.has_flag(2, libc::CLOSE_RANGE_CLOEXEC as i32);
                (first..=last).contains(&(*number as u32)) && !only_marks
            }
            Closes::Marked => {
                let flags = Descriptor { pid: self.tid, number: *number }.flags();
                flags.is_some_and(|flags| flags & libc::O_CLOEXEC != 0)
            }
            Closes::All => true,
        };
        proc::descriptors(self.tid).filter(is_closed).collect()
    }
}
