//! Open files whose last name is removed. On another node the handle goes stale. On the same node
//! the file gets a hidden name until it is closed, which NFS calls a silly rename.

use std::collections::HashMap;
use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use nix::errno::Errno;
use nix::unistd::Pid;

use super::change::Change;
use crate::cache::footprint::{Access, FileId};
use crate::sys::calls::Verb;
use crate::sys::descriptors::Descriptor;
use crate::sys::proc;

/// What one process has done with a file since it opened it.
#[derive(Default)]
struct Handle {
    rank: usize,
    /// The node has the file's bytes, and does not ask the server for them.
    has_bytes: bool,
    is_mapped: bool,
    is_stale: bool,
}

/// A file that was removed by the node that has it open.
struct HiddenFile {
    folder: PathBuf,
    pid: Pid,
    inode: u64,
}

#[derive(Default)]
pub struct Handles {
    handles: HashMap<FileId, HashMap<Pid, Handle>>,
    hidden: Vec<HiddenFile>,
    /// A mapped file that the call under way is about to remove.
    doomed: Option<File>,
}

fn has_open(pid: Pid, inode: u64) -> bool {
    let mut files =
        proc::descriptors(pid).filter_map(|number| Descriptor { pid, number }.metadata());
    files.any(|file| file.is_file() && file.ino() == inode)
}

fn removes_last_name(access: &Access) -> bool {
    let is_last = |(_, facts): &(_, std::fs::Metadata)| facts.is_file() && facts.nlink() == 1;
    matches!(access.call.verb, Verb::Unlink | Verb::Rename)
        && access.found.as_ref().is_some_and(is_last)
}

impl Handles {
    pub fn refuse_if_stale(&mut self, access: &Access) -> Option<Change> {
        let handles = self.handles.get(&access.file()?)?;
        if removes_last_name(access) && handles.values().any(|handle| handle.is_mapped) {
            self.doomed = File::options().write(true).open(&access.call.path).ok();
        }
        let is_stale = handles.get(&access.pid).is_some_and(|handle| handle.is_stale);
        let asks_server = matches!(access.call.verb, Verb::Read | Verb::Fstat | Verb::Mmap);
        Change::fail(Errno::ESTALE).filter(|_| is_stale && asks_server)
    }

    pub fn refuse_if_not_empty(&mut self, access: &Access) -> Option<Change> {
        let is_there =
            |file: &HiddenFile| file.folder == access.call.path && has_open(file.pid, file.inode);
        let is_refused = access.call.verb == Verb::Rmdir && self.hidden.iter().any(is_there);
        Change::fail(Errno::ENOTEMPTY).filter(|_| is_refused)
    }

    /// Returns whether the call has taken a file from under another node's mapping.
    pub fn note(&mut self, access: &Access, result: i64, can_go_stale: bool) -> bool {
        let doomed = self.doomed.take();
        let Some((file, facts)) = access.found.as_ref().filter(|_| result >= 0) else {
            return false;
        };
        let handles = self.handles.entry(*file).or_default();
        let new = || Handle { rank: access.rank, ..Handle::default() };
        match access.call.verb {
            Verb::Open => _ = handles.insert(access.pid, new()),
            Verb::Read | Verb::Write => {
                handles.entry(access.pid).or_insert_with(new).has_bytes = true
            }
            Verb::Mmap => handles.entry(access.pid).or_insert_with(new).is_mapped = true,
            _ => {}
        }
        if !removes_last_name(access) {
            return false;
        }
        let own = handles.iter().filter(|(_, handle)| handle.rank == access.rank);
        if let Some(pid) = own.map(|(&pid, _)| pid).find(|&pid| has_open(pid, facts.ino())) {
            let folder = access.call.path.parent().map(PathBuf::from).unwrap_or_default();
            self.hidden.push(HiddenFile { folder, pid, inode: facts.ino() });
            return false;
        }
        let is_lost = |handle: &Handle| handle.rank != access.rank && !handle.has_bytes;
        for handle in handles.values_mut() {
            handle.is_stale = can_go_stale && is_lost(handle);
        }
        // An empty file gives SIGBUS to each of its mappings, so no other process may still need it.
        let in_use = Vec::from_iter(
            handles.iter().filter(|(pid, it)| it.is_mapped || has_open(**pid, facts.ino())),
        );
        let is_cut = !in_use.is_empty() && in_use.iter().all(|(_, handle)| handle.is_stale);
        is_cut && doomed.is_some_and(|file| file.set_len(0).is_ok())
    }

    pub fn note_end(&mut self, pid: Pid) {
        self.handles.values_mut().for_each(|handles| _ = handles.remove(&pid));
    }
}
