//! Tells to which rank a process belongs.

use std::collections::HashMap;

use nix::unistd::Pid;

use crate::cache::plan::MOST_RANKS;
use crate::inspect::ranks::{self, RankVariables};
use crate::sys::{Status, proc};
use crate::trace::{Birth, ProcessTable};

#[derive(Clone, Copy)]
pub struct FailedRank {
    pub rank: usize,
    pub pid: Pid,
    pub status: Status,
}

#[derive(Default)]
pub struct Membership {
    /// The processes that are ranks. All that one of them starts belongs to it.
    roots: HashMap<Pid, usize>,
    /// The command whose own ranks are the ranks.
    pub launcher: Option<Pid>,
    pub seeks_own_ranks: bool,
    pub own_ranks: usize,
    pub first_failure: Option<FailedRank>,
    /// How many children each process has started as ranks, since there was last no living rank.
    spawned: HashMap<Pid, usize>,
}

impl Membership {
    pub fn add(&mut self, root: Pid, rank: usize) {
        self.roots.insert(root, rank);
    }

    pub fn is_root(&self, pid: Pid) -> bool {
        self.roots.contains_key(&pid)
    }

    pub fn rank_of(&self, table: &ProcessTable, pid: Pid) -> Option<usize> {
        let mut upwards = std::iter::once(&pid).chain(table.lineage(pid));
        upwards.find_map(|above| self.roots.get(above).copied())
    }

    /// The living processes of a rank. For one that has not begun, those that may yet start it.
    pub fn processes(&self, table: &ProcessTable, rank: usize) -> Vec<Pid> {
        let of = |rank| {
            let mut living = table.living();
            living.retain(|&pid| self.rank_of(table, pid) == rank);
            living
        };
        let own = of(Some(rank));
        if own.is_empty() && self.launcher.is_some() { of(None) } else { own }
    }

    /// Returns the rank that the new process begins, if it is one of the launcher's.
    pub fn note_birth(&mut self, table: &ProcessTable, birth: &Birth) -> Option<usize> {
        let is_in_rank = self.launcher.is_some() && self.rank_of(table, birth.parent).is_some();
        if !self.seeks_own_ranks || is_in_rank || !ranks::spawns_rank(birth.creator.tid()) {
            return None;
        }
        let count = self.spawned.entry(birth.parent).or_default();
        *count += 1;
        let rank = *count - 1;
        self.note_own_rank(birth.child, rank)
    }

    /// The same for a process that has become another program.
    pub fn note_exec(&mut self, pid: Pid) -> Option<usize> {
        let mut upwards = std::iter::successors(Some(pid), |&pid| proc::parent(pid));
        let is_top = |it: &Pid| self.is_root(*it) || self.launcher == Some(*it);
        let top = upwards.find(is_top).filter(|_| self.seeks_own_ranks)?;
        if self.launcher.is_some_and(|launcher| launcher != top) {
            return None;
        }
        self.note_own_rank(pid, RankVariables::of(pid).rank_below(RankVariables::of(top))?)
    }

    fn note_own_rank(&mut self, pid: Pid, rank: usize) -> Option<usize> {
        self.own_ranks = self.own_ranks.max(rank.saturating_add(1));
        let is_ordered = self.launcher.is_some() && rank < MOST_RANKS;
        is_ordered.then(|| self.add(pid, rank)).map(|()| rank)
    }

    /// Returns whether one of the launcher's ranks has ended with this process.
    pub fn note_end(&mut self, table: &ProcessTable, pid: Pid, status: Status) -> bool {
        let Some(&rank) = self.roots.get(&pid).filter(|_| self.launcher.is_some()) else {
            return false;
        };
        if status != Status::Exited(0) {
            self.first_failure.get_or_insert(FailedRank { rank, pid, status });
        }
        let is_alive = |other: Pid| other != pid && table.status(other).is_none();
        let mut living = self.roots.iter().filter(|(root, _)| is_alive(**root));
        if living.clone().next().is_none() {
            self.spawned.clear();
        }
        living.all(|(_, other)| *other != rank)
    }
}
