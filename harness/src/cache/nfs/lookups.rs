//! What each node remembers of the names that it has looked up, whether it found them or not.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::libc;

use super::change::Change;
use crate::cache::footprint::Access;
use crate::sys::arch::Syscall;
use crate::sys::calls::Verb;
use crate::sys::proc;

/// A real node forgets a name after half a minute. A rank that polls is spared most of that wait.
const MOST_POLLS: u32 = 20;
const LONGEST_POLL: Duration = Duration::from_secs(1);

enum Memory {
    Missing,
    /// With the answer that `stat` gave, if it was asked.
    Present(Vec<u8>),
}

#[derive(Default)]
pub struct Lookups {
    /// By the node and the folder.
    folders: HashMap<(usize, PathBuf), HashMap<PathBuf, Memory>>,
    /// For each node that polls a name that it remembers wrongly: since when, and how often.
    polls: HashMap<usize, (Instant, u32)>,
    /// The call under way has its answer from the node's memory.
    is_remembered: bool,
}

impl Lookups {
    fn memory(&self, rank: usize, path: &Path) -> Option<&Memory> {
        self.folders.get(&(rank, path.parent()?.to_owned()))?.get(path)
    }

    fn remember(&mut self, rank: usize, path: &Path, memory: Memory) {
        let folder = path.parent().unwrap_or(path).to_owned();
        self.folders.entry((rank, folder)).or_default().insert(path.to_owned(), memory);
    }

    /// The answer from the node's memory, where that is no longer true.
    pub fn answer(&mut self, access: &Access, is_poll: bool) -> Option<Change> {
        let (call, rank) = (&access.call, access.rank);
        let only_looks = matches!(call.verb, Verb::Stat | Verb::Exec)
            || call.verb == Verb::Open && !call.has_flag(libc::O_CREAT);
        let is_hidden = |name: &Path| {
            matches!(self.memory(rank, name), Some(Memory::Missing))
                && name.symlink_metadata().is_ok()
        };
        let result = if only_looks && call.path.ancestors().any(is_hidden) {
            -(Errno::ENOENT as i64)
        } else if call.verb == Verb::Stat && access.found.is_none() {
            let Memory::Present(answer) = self.memory(rank, &call.path)? else { return None };
            match (call.stat_buffer, call.registers.syscall()?) {
                (Some(buffer), _) if buffer.length == answer.len() => {
                    proc::write_memory(access.tid, buffer.address, answer)?
                }
                (_, Syscall::access | Syscall::faccessat | Syscall::faccessat2) => {}
                _ => return None,
            }
            0
        } else {
            return None;
        };
        if is_poll {
            let (since, count) = self.polls.entry(rank).or_insert((Instant::now(), 0));
            *count += 1;
            if *count > MOST_POLLS || since.elapsed() > LONGEST_POLL {
                self.polls.remove(&rank);
                self.folders.retain(|(node, _), _| *node != rank);
                return None;
            }
        }
        self.is_remembered = true;
        Some(Change::Answer(result))
    }

    pub fn note(&mut self, root: &Path, access: &Access, result: i64) {
        let (call, rank) = (&access.call, access.rank);
        if std::mem::take(&mut self.is_remembered) || call.descriptor.is_some() {
            return;
        }
        // The server's answer to a change, even a refused one, shows that the folder is not as it was.
        if access.changes_name() || call.has_flag(libc::O_CREAT) {
            for name in [Some(&call.path), call.old_path.as_ref()].into_iter().flatten() {
                self.folders.remove(&(rank, name.parent().unwrap_or(root).to_owned()));
                let is_on_the_way =
                    |known: &PathBuf| name.starts_with(known) || known.starts_with(name);
                for (_, names) in self.folders.iter_mut().filter(|((node, _), _)| *node == rank) {
                    names.retain(|known, _| !is_on_the_way(known));
                }
            }
        } else if call.verb == Verb::Open && access.is_folder() {
            self.folders.remove(&(rank, call.path.clone()));
        } else if result == -(Errno::ENOENT as i64) {
            let within = call.path.ancestors().take_while(|above| *above != root);
            if let Some(first) = within.filter(|name| name.symlink_metadata().is_err()).last() {
                self.remember(rank, first, Memory::Missing);
            }
        } else if call.verb == Verb::Stat && result == 0 {
            let read = |buffer: crate::sys::calls::file_call::StatBuffer| {
                proc::memory(access.tid, buffer.address, buffer.length)
            };
            self.remember(
                rank,
                &call.path,
                Memory::Present(call.stat_buffer.map(read).unwrap_or_default()),
            );
        }
    }
}
