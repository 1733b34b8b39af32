//! Notices when two threads or processes of one rank use a file in an order that nothing fixes.

use std::collections::{HashMap, HashSet};

use indexmap::IndexSet;
use nix::unistd::Pid;

use crate::cache::operation::Operation;
use crate::trace::ProcessTable;

/// A thread or a process, and what there was when it began.
#[derive(Default)]
struct Start {
    /// How many uses had been made.
    time: usize,
    process: Option<Pid>,
    /// The thread that started it, and the starters of that one.
    starters: Vec<Pid>,
    /// The other threads that were alive.
    contemporaries: HashSet<Pid>,
}

/// What one thread has done with one path.
#[derive(Clone, Copy)]
struct Use {
    pid: Pid,
    has_changed: bool,
    last_time: usize,
}

/// Who has used each path of the cache in one run.
#[derive(Default)]
pub struct ThreadUses {
    /// By rank and path, and then by thread.
    uses: HashMap<(usize, String), HashMap<Pid, Use>>,
    time: usize,
    starts: HashMap<Pid, Start>,
    numbers: IndexSet<Pid>,
    /// The processes that have changed a file, that run another program than their parent's, and that have ended.
    writers: HashSet<Pid>,
    programs: HashSet<Pid>,
    ended: HashSet<Pid>,
}

impl ThreadUses {
    pub fn note_start(&mut self, table: &ProcessTable, creator: Pid, (pid, tid): (Pid, Pid)) {
        let mut starters = self.starts.get(&creator).map_or(Vec::new(), |it| it.starters.clone());
        starters.push(creator);
        let others =
            table.threads.keys().copied().filter(|it| *it != tid && !starters.contains(it));
        let contemporaries = others.collect();
        self.starts
            .insert(tid, Start { time: self.time, process: Some(pid), starters, contemporaries });
    }

    pub fn note_exec(&mut self, pid: Pid) {
        self.programs.insert(pid);
    }

    pub fn note_end(&mut self, pid: Pid) {
        self.ended.insert(pid);
    }

    pub fn number(&mut self, tid: Pid) -> usize {
        self.numbers.insert_full(tid).0
    }

    /// Whether a thread of another process has started the process `pid`, and so likely waits for it.
    pub fn has_started_process(&self, tid: Pid, pid: Pid) -> bool {
        self.starts.get(&pid).is_some_and(|start| start.starters.contains(&tid))
    }

    /// Whether a use that the thread `later` makes now could have come before an earlier use.
    fn could_swap(&self, (earlier, used): (Pid, Use), later: Pid) -> bool {
        // A program that has ended was most likely waited for.
        let is_over = self.programs.contains(&used.pid) && self.ended.contains(&used.pid);
        match self.starts.get(&later).filter(|start| start.time >= used.last_time) {
            Some(start) if start.starters.contains(&earlier) => false,
            Some(start) => {
                start.contemporaries.contains(&earlier) || start.process == Some(used.pid)
            }
            None => !is_over || !self.has_started_process(later, used.pid),
        }
    }

    /// Returns the paths of an operation that another thread could have used on either side of it, where one of the two changes them.
    pub fn note_use(&mut self, pid: Pid, tid: Pid, operation: &Operation) -> Vec<String> {
        self.time += 1;
        self.writers.extend(operation.is_change.then_some(pid));
        let mut shared = Vec::new();
        for path in operation.old_path.iter().chain([&operation.path]) {
            let key = (operation.rank, path.clone());
            let uses = self.uses.entry(key.clone()).or_default();
            let has_changed =
                operation.is_change || uses.get(&tid).is_some_and(|it| it.has_changed);
            uses.insert(tid, Use { pid, has_changed, last_time: self.time });
            let races = |(&other, &used): (&Pid, &Use)| {
                other != tid
                    && (operation.is_change || used.has_changed)
                    && self.could_swap((other, used), tid)
            };
            shared.extend(self.uses[&key].iter().any(races).then_some(key.1));
        }
        shared
    }

    pub fn has_changed_cache(&self, pid: Pid) -> bool {
        self.writers.contains(&pid)
    }
}
