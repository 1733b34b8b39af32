//! Orders beyond the bound: more preemptions and more ranks, by seeded random priorities.

use std::collections::HashSet;
use std::hash::{DefaultHasher, Hash, Hasher};

use fastrand::Rng;

use super::control::Control;
use super::job::Team;
use super::options::Aim;
use super::orders::PREEMPTIONS;
use crate::cache::{Guide, Log};

/// The search ends once this many runs in a row have shown the ranks nothing new, or after the most runs.
const PATIENCE: usize = 200;
const MOST_RUNS: usize = 5000;
const MOST_CHANGES: usize = 6;
/// How many ranks may be added to those of the clean runs.
const MORE_RANKS: usize = 2;

pub struct RandomOrders {
    rng: Rng,
    ranks: usize,
    /// The most ranks of a run. Each count above `ranks` must first pass in a plain order.
    most_ranks: usize,
    unchecked_ranks: Vec<usize>,
    /// How many operations a rank makes on a cold cache.
    length: usize,
    has_threads: bool,
    /// A digest of what the ranks have seen, for each run so far.
    views: HashSet<u64>,
    pub runs: usize,
    runs_in_vain: usize,
}

/// One run. With no guide it only checks that the program runs with so many ranks.
pub struct RandomOrder {
    pub ranks: usize,
    pub guide: Option<Guide>,
}

impl RandomOrders {
    pub fn new(aim: &Aim, control: &Control) -> RandomOrders {
        let may_add = aim.may_add_ranks && control.team == Team::Apart && control.are_alike;
        let added = (1..=MORE_RANKS).rev().map(|more| control.ranks + more).filter(|_| may_add);
        RandomOrders {
            rng: Rng::with_seed(aim.shard.0 as u64),
            ranks: control.ranks,
            most_ranks: control.ranks,
            unchecked_ranks: added.collect(),
            length: control.logs[0].of_rank(0).count().max(1),
            has_threads: control.has_racing_threads(),
            views: HashSet::new(),
            runs: 0,
            runs_in_vain: 0,
        }
    }

    pub fn next(&mut self) -> Option<RandomOrder> {
        if let Some(ranks) = self.unchecked_ranks.pop() {
            return Some(RandomOrder { ranks, guide: None });
        }
        let can_race = self.most_ranks > 1 || self.has_threads;
        if !can_race || self.runs >= MOST_RUNS || self.runs_in_vain >= PATIENCE {
            return None;
        }
        let ranks = self.rng.usize(self.ranks..=self.most_ranks);
        let mut order = Vec::from_iter(0..ranks);
        self.rng.shuffle(&mut order);
        let least = if ranks > self.ranks || self.has_threads { 1 } else { PREEMPTIONS + 1 };
        let (mut changes, mut asides, mut count) = (Vec::new(), Vec::new(), 0);
        for number in 0..self.rng.usize(least..=MOST_CHANGES) {
            // A rank must catch up with the others once. After that, faults lie a few operations apart.
            let is_near = number >= ranks && self.rng.u8(..4) > 0;
            count += 1 + self.rng.usize(..if is_near { 4 } else { self.length });
            let is_aside = self.has_threads && (ranks == 1 || self.rng.bool());
            if is_aside { asides.push(count) } else { changes.push(count) }
        }
        Some(RandomOrder { ranks, guide: Some(Guide::Priorities { order, changes, asides }) })
    }

    /// A plain order of so many ranks has passed.
    pub fn allow(&mut self, ranks: usize) {
        self.most_ranks = self.most_ranks.max(ranks);
    }

    pub fn take_in(&mut self, log: &Log) {
        let view_of = |rank| {
            let mut hasher = DefaultHasher::new();
            log.of_rank(rank)
                .for_each(|it| (it.point.kind, it.error, it.bytes > 0).hash(&mut hasher));
            hasher.finish()
        };
        let view = (0..self.most_ranks).map(view_of).fold(0, u64::wrapping_add);
        self.runs += 1;
        self.runs_in_vain = if self.views.insert(view) { 0 } else { self.runs_in_vain + 1 };
    }
}
