//! Notices when two threads of one rank use a file side by side, which the scheduler does not order.

use std::collections::{HashMap, HashSet};

use nix::unistd::Pid;

use crate::cache::operation::Operation;
use crate::sys::calls::Verb;
use crate::trace::ProcessTable;

/// Who has used each path of the cache in one run.
#[derive(Default)]
pub struct ThreadUses {
    /// By rank and path: each thread, and whether it changed the file.
    users: HashMap<(usize, String), HashMap<Pid, bool>>,
    /// For each thread, those that ran beside it from its start.
    contemporaries: HashMap<Pid, HashSet<Pid>>,
    /// For each thread, the one that started it and the starters of that one.
    starters: HashMap<Pid, Vec<Pid>>,
    /// The processes that have changed a file.
    writers: HashSet<Pid>,
}

impl ThreadUses {
    /// A new thread or process runs beside each thread that is alive at its start, but for those that
    /// have started it or its process, which usually wait for it.
    pub fn note_start(&mut self, table: &ProcessTable, creator: Pid, new: Pid) {
        let mut starters = self.starters.get(&creator).cloned().unwrap_or_default();
        starters.push(creator);
        let others =
            table.threads.keys().copied().filter(|tid| *tid != new && !starters.contains(tid));
        self.contemporaries.insert(new, others.collect());
        self.starters.insert(new, starters);
    }

    /// Returns whether a thread that ran beside this one has used the same file, and one of them changed it.
    pub fn note_use(&mut self, pid: Pid, tid: Pid, operation: &Operation) -> bool {
        let changes = operation.is_change && operation.verb != Verb::Mkdir;
        self.writers.extend(changes.then_some(pid));
        let users = self.users.entry((operation.rank, operation.path.clone())).or_default();
        let has_changed = users.entry(tid).or_default();
        *has_changed |= changes;
        let has_changed = *has_changed;
        let started_beside =
            |one, other| self.contemporaries.get(&one).is_some_and(|it| it.contains(&other));
        users.iter().any(|(&other, &other_has_changed)| {
            (has_changed || other_has_changed)
                && (started_beside(tid, other) || started_beside(other, tid))
        })
    }

    pub fn has_changed_cache(&self, pid: Pid) -> bool {
        self.writers.contains(&pid)
    }
}
