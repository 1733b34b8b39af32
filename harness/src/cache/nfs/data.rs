//! What a node adds to a file, the others see only once it has closed the file.

use std::collections::HashMap;
use std::fs::File;
use std::os::unix::fs::FileExt;

use nix::libc;
use nix::unistd::Pid;

use super::change::Change;
use crate::cache::footprint::{Access, FileId};
use crate::sys::arch::Syscall;
use crate::sys::calls::Verb;
use crate::sys::proc;

/// A larger append is made as on a local disk.
const APPEND_LIMIT: u64 = 1 << 20;

/// A file with bytes that the server does not have yet.
struct Unsent {
    rank: usize,
    pid: Pid,
    size_on_server: u64,
}

#[derive(Default)]
pub struct Data {
    unsent: HashMap<FileId, Unsent>,
    /// Where each node that appends to a file takes its end to be.
    ends: HashMap<(usize, FileId), u64>,
}

impl Data {
    /// The size that the caller's node sees, if another node has unsent bytes after that.
    fn shortened_size(&self, access: &Access) -> Option<u64> {
        let unsent = self.unsent.get(&access.file()?)?;
        let own_end = self.ends.get(&(access.rank, access.file()?)).copied().unwrap_or(0);
        let size = unsent.size_on_server.max(own_end);
        (unsent.rank != access.rank && size < access.size()).then_some(size)
    }

    pub fn before(&mut self, access: &Access) -> Option<Change> {
        let mut arguments = access.call.registers.syscall_arguments();
        let [_, buffer, length, offset, ..] = arguments;
        let position = match access.call.registers.syscall()? {
            Syscall::write if length <= APPEND_LIMIT => return self.append(access, buffer, length),
            Syscall::read if self.shortened_size(access).is_some() => {
                access.descriptor()?.position()? as u64
            }
            Syscall::pread64 => offset,
            _ => return None,
        };
        arguments[2] = self.shortened_size(access)?.saturating_sub(position);
        let shortened = access.call.registers.with_syscall_arguments(arguments);
        (arguments[2] < length).then_some(Change::Rewrite(shortened))
    }

    /// A node appends at the end that it knows, over what others have appended since.
    fn append(&mut self, access: &Access, buffer: u64, length: u64) -> Option<Change> {
        let end = *self.ends.get(&(access.rank, access.file()?))?;
        let descriptor = access.descriptor()?;
        if end >= access.size() || descriptor.flags()? & libc::O_APPEND == 0 {
            return None;
        }
        let file = File::options().write(true).open(descriptor.link()).ok()?;
        let bytes = proc::memory(access.tid, buffer, length as usize);
        file.write_all_at(&bytes, end).ok()?;
        Some(Change::Answer(bytes.len() as i64))
    }

    /// Takes in a call that has returned. Returns whether a size in its answer was changed.
    pub fn after(&mut self, access: &Access, result: i64) -> bool {
        let Some(file) = access.file().filter(|_| result >= 0) else { return false };
        let (rank, shortened) = (access.rank, self.shortened_size(access));
        match access.call.verb {
            Verb::Write => {
                let size_on_server = access.size();
                self.unsent.entry(file).or_insert(Unsent { rank, pid: access.pid, size_on_server });
                self.ends.entry((rank, file)).and_modify(|end| *end += result as u64);
            }
            Verb::Truncate | Verb::Open if access.changes_content() => {
                self.unsent.remove(&file);
                self.ends.retain(|(_, appended), _| *appended != file);
            }
            Verb::Open if access.call.has_flag(libc::O_APPEND) => {
                self.ends.insert((rank, file), shortened.unwrap_or(access.size()));
            }
            // Each of these sends the node's bytes first, and a lock also has it ask for the size.
            Verb::Close
            | Verb::Autoclose
            | Verb::Fsync
            | Verb::Stat
            | Verb::Fstat
            | Verb::Lock
            | Verb::Unlock => {
                self.unsent.retain(|&written, unsent| written != file || unsent.rank != rank);
                if access.call.verb == Verb::Lock {
                    let size = shortened.unwrap_or(access.size());
                    self.ends.entry((rank, file)).and_modify(|end| *end = size);
                }
            }
            _ => {}
        }
        let Some((buffer, size)) = access.call.stat_buffer.zip(shortened) else { return false };
        proc::write_memory(access.tid, buffer.size_field, &size.to_ne_bytes()).is_some()
    }

    pub fn note_end(&mut self, pid: Pid) {
        self.unsent.retain(|_, unsent| unsent.pid != pid);
    }
}
