//! A model of NFS over one local folder, in which each rank is a node. `docs/explore.md` has the
//! behaviours, and where each was measured.

pub mod change;
mod data;
mod handles;
mod lookups;

use std::collections::HashMap;
use std::path::Path;

use nix::errno::Errno;
use nix::unistd::Pid;

use super::footprint::{Access, FileId};
use crate::model::NfsBehaviour;
use crate::model::NfsBehaviour::*;
use crate::sys::calls::Verb;
use change::Change;

#[derive(Default)]
pub struct Nfs {
    behaviours: Vec<NfsBehaviour>,
    handles: handles::Handles,
    lookups: lookups::Lookups,
    data: data::Data,
    /// The node that last got a lock on each file.
    lockers: HashMap<FileId, usize>,
}

impl Nfs {
    pub fn new(behaviours: Vec<NfsBehaviour>) -> Nfs {
        Nfs { behaviours, ..Nfs::default() }
    }

    /// `is_poll` says that the node has waited since it last made the same call.
    pub fn before(
        &mut self,
        root: &Path,
        access: &Access,
        is_poll: bool,
    ) -> Option<(NfsBehaviour, Change)> {
        let call = &access.call;
        self.behaviours.iter().find_map(|&behaviour| {
            let change = match behaviour {
                StaleHandles => self.handles.refuse_if_stale(access),
                CachedNames => self.lookups.answer(access, is_poll),
                DataAtClose => self.data.before(access),
                SillyRename => self.handles.refuse_if_not_empty(access),
                OtherDevice => {
                    let old = call.old_path.as_ref()?;
                    let crosses = old.starts_with(root) != call.path.starts_with(root);
                    Change::fail(Errno::EXDEV).filter(|_| crosses)
                }
                LocalLocks => None,
            };
            Some((behaviour, change?))
        })
    }

    /// Takes in a call that has returned, and may change its result. Returns the behaviour that
    /// made a difference, if one did.
    pub fn after(
        &mut self,
        root: &Path,
        access: &Access,
        result: &mut i64,
    ) -> Option<NfsBehaviour> {
        if self.behaviours.is_empty() {
            return None;
        }
        let has = |behaviour| self.behaviours.contains(&behaviour);
        self.lookups.note(root, access, *result);
        let has_cut_mapping = self.handles.note(access, *result, has(StaleHandles));
        if has(DataAtClose) && self.data.after(access, *result) {
            return Some(DataAtClose);
        }
        if let Some(file) = access.file().filter(|_| access.call.verb == Verb::Lock) {
            let is_taken = [Errno::EAGAIN, Errno::EACCES].map(|error| -(error as i64));
            let is_elsewhere = self.lockers.get(&file).is_some_and(|&node| node != access.rank);
            if has(LocalLocks) && is_taken.contains(result) && is_elsewhere {
                *result = 0;
                return Some(LocalLocks);
            }
            self.lockers.extend((*result == 0).then_some((file, access.rank)));
        }
        has_cut_mapping.then_some(StaleHandles)
    }

    pub fn note_end(&mut self, pid: Pid) {
        self.handles.note_end(pid);
        self.data.note_end(pid);
    }
}
