//! The search through the orders of the ranks' operations.
//!
//! Each run is an earlier run with one more switch. The switches that could be added to one turn
//! of a run are a family. Once one of them has run, it covers its neighbours up to the nearest
//! operations that conflict with what the other ranks did meanwhile.

#[cfg(test)]
mod file_programs;
#[cfg(test)]
mod pruning_tests;
#[cfg(test)]
mod tests;

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashSet};

use crate::cache::{Footprint, LaterUses, Log, Operation, Point, Switch, suspicion};
use crate::sys::calls::Verb;

pub const PREEMPTIONS: usize = 2;
/// No more places for a switch are remembered than this.
const PLACE_LIMIT: usize = 1 << 20;

/// The switches of one run.
#[derive(Clone, Debug, Default)]
pub struct Order {
    pub switches: Vec<Switch>,
    /// The other switches only choose who is next, where a rank has ended or waits.
    preemptions: usize,
    suspicion: u32,
    /// The family of the last switch, and its place there.
    origin: Option<(usize, usize)>,
}

struct Place {
    before: Point,
    is_free: bool,
    is_covered: bool,
    /// That of the operation with no switch before it, where a switch back could follow.
    footprint: Option<Box<Footprint>>,
}

struct Family {
    base: Order,
    rank: usize,
    to: usize,
    places: Vec<Place>,
}

pub struct Orders {
    ranks: usize,
    /// Every rank does the same, so it does not matter which of those that have not begun goes next.
    are_alike: bool,
    /// The `K` and `N` of a shard, which takes the `K`th part of the places for a first switch.
    shard: (usize, usize),
    families: Vec<Family>,
    /// The lowest number is the most suspicious.
    queue: BinaryHeap<Reverse<(u32, usize, usize)>>,
    place_count: usize,
    has_begun: bool,
    /// What each rank has been seen to read and to write, where there are more than two.
    used: Vec<(HashSet<u32>, HashSet<u32>)>,
    pub has_overflowed: bool,
}

/// The numbers that some operations read, and those that they write.
#[derive(Default)]
struct Use(HashSet<u32>, HashSet<u32>);

impl Use {
    fn of(operations: &[Operation]) -> Use {
        let footprints = || operations.iter().map(|operation| &operation.footprint);
        let reads = footprints().flat_map(|footprint| &footprint.reads).copied().collect();
        Use(reads, footprints().flat_map(|footprint| &footprint.writes).copied().collect())
    }

    fn conflicts_with(&self, operation: &Operation) -> bool {
        let (reads, writes) = (&operation.footprint.reads, &operation.footprint.writes);
        reads.iter().chain(writes).any(|key| self.1.contains(key))
            || writes.iter().any(|key| self.0.contains(key))
    }
}

impl Orders {
    pub fn new(ranks: usize, are_alike: bool, shard: (usize, usize)) -> Orders {
        let (families, queue, used) =
            (Vec::new(), BinaryHeap::new(), vec![Default::default(); ranks]);
        let (place_count, has_begun, has_overflowed) = Default::default();
        Orders {
            ranks,
            are_alike,
            shard,
            families,
            queue,
            place_count,
            has_begun,
            used,
            has_overflowed,
        }
    }

    /// How many switches are known to be untried. Runs may cover many of them, and add others.
    pub fn left(&self) -> usize {
        let is_open = |Reverse((_, family, place)): &&Reverse<(u32, usize, usize)>| {
            !self.families[*family].places[*place].is_covered
        };
        self.queue.iter().filter(is_open).count() + usize::from(!self.has_begun)
    }

    /// `None` until more runs are taken in, or for good.
    pub fn next(&mut self) -> Option<Order> {
        if !std::mem::replace(&mut self.has_begun, true) {
            return Some(Order::default());
        }
        loop {
            let Reverse((suspicion, number, index)) = self.queue.pop()?;
            let Family { base, rank, to, places } = &mut self.families[number];
            let place = &mut places[index];
            if !std::mem::replace(&mut place.is_covered, true) {
                let switch = Switch { rank: *rank, before: place.before, to: *to };
                return Some(Order {
                    switches: [&base.switches[..], &[switch]].concat(),
                    preemptions: base.preemptions + usize::from(!place.is_free),
                    suspicion,
                    origin: Some((number, index)),
                });
            }
        }
    }

    /// Takes in a run in which every switch of its order was made.
    pub fn take_in(&mut self, order: &Order, log: &Log) {
        let (operations, at) = (&log.operations[..], log.switched_at.last().copied().unwrap_or(0));
        for operation in operations.iter().filter(|it| self.ranks > 2 && it.rank < self.ranks) {
            self.used[operation.rank].0.extend(&operation.footprint.reads);
            self.used[operation.rank].1.extend(&operation.footprint.writes);
        }
        let mut first_useful = at;
        if let Some((family, _)) = order.origin {
            first_useful += self.cover(family, order.preemptions, operations, at);
        }
        let mut start = at;
        for turn in operations[at..].chunk_by(|one, next| one.rank == next.rank) {
            let end = start + turn.len();
            for to in self.targets(operations, start, end) {
                let is_back =
                    start == at && order.switches.last().is_some_and(|last| last.rank == to);
                // The turn that a switch has begun is no free choice any more.
                let may_be_free = start > at || order.switches.is_empty();
                let first = if is_back { first_useful.min(end) } else { start };
                self.add_family(order, operations, first..end, to, may_be_free && first == start);
            }
            start = end;
        }
    }

    /// What the other ranks did from `at` until `rank` went on. With a switch still to come, a
    /// third rank may do anything that it has ever done.
    fn meanwhile(
        &self,
        operations: &[Operation],
        at: usize,
        rank: usize,
        preemptions: usize,
    ) -> (usize, Use) {
        let count = operations[at..].iter().take_while(|operation| operation.rank != rank).count();
        let mut others = Use::of(&operations[at..at + count]);
        for (_, used) in self
            .used
            .iter()
            .enumerate()
            .filter(|(other, _)| *other != rank && preemptions < PREEMPTIONS)
        {
            others.0.extend(&used.0);
            others.1.extend(&used.1);
        }
        (at + count, others)
    }

    /// Covers the places that are equal to the switch at `at`. Returns how many operations after
    /// that switch must pass before a switch back gives an order that a later place does not.
    fn cover(
        &mut self,
        family: usize,
        preemptions: usize,
        operations: &[Operation],
        at: usize,
    ) -> usize {
        let rank = self.families[family].rank;
        let (resumed, others) = self.meanwhile(operations, at, rank, preemptions);
        let is_independent = |it: &&Operation| it.rank == rank && !others.conflicts_with(it);
        let earlier = operations[..at].iter().rev().take_while(is_independent);
        let passed = operations[resumed..].iter().take_while(is_independent).count();
        let later = operations[resumed..].iter().take(passed + 1).filter(|it| it.rank == rank);
        let points = HashSet::<Point>::from_iter(earlier.chain(later).map(|it| it.point));
        for place in self.families[family].places.iter_mut().filter(|place| !place.is_free) {
            place.is_covered |= points.contains(&place.before);
        }
        let Some(first) =
            operations.get(resumed + passed).filter(|it| it.rank == rank && self.ranks == 2)
        else {
            return 0;
        };
        // The operation may have used other files before the others' turn than it did after it.
        let place = self.families[family].places.iter().find(|place| place.before == first.point);
        let Some(earlier) = place.and_then(|place| place.footprint.as_deref()) else { return 0 };
        let could_conflict = |other: &Operation| {
            earlier.conflicts_with(&other.footprint) || first.conflicts_with(other)
        };
        operations[at..resumed].iter().position(could_conflict).map_or(0, |index| index + 1)
    }

    /// The ranks that could take the turn during `start..end`.
    fn targets(&self, operations: &[Operation], start: usize, end: usize) -> Vec<usize> {
        let has = |part: &[Operation], rank| part.iter().any(|operation| operation.rank == rank);
        let mut targets =
            Vec::from_iter((0..self.ranks).filter(|&rank| rank != operations[start].rank));
        // In a run that has failed, a rank may have ended early.
        targets.retain(|&rank| has(&operations[end..], rank));
        let is_new = |rank: &usize| !has(&operations[..start], *rank);
        let first_new = targets.iter().copied().find(is_new);
        targets.retain(|rank| !self.are_alike || !is_new(rank) || Some(*rank) == first_new);
        targets
    }

    fn add_family(
        &mut self,
        base: &Order,
        operations: &[Operation],
        turn: std::ops::Range<usize>,
        to: usize,
        may_be_free: bool,
    ) {
        let Some(first) = operations.get(turn.start).filter(|_| !turn.is_empty()) else { return };
        let (rank, may_preempt) = (first.rank, base.preemptions < PREEMPTIONS);
        let is_new = |rank| operations[..turn.start].iter().all(|it| it.rank != rank);
        let is_pointless = self.are_alike && is_new(rank) && is_new(to);
        // Ranks that poll could pass the turn around without end.
        let has_free = may_be_free && base.switches.len() - base.preemptions < self.ranks;
        let may_switch_back = base.preemptions + usize::from(!has_free) < PREEMPTIONS;
        // The run itself has the switch at the end of the turn, and so covers the last places.
        let mut end = turn.end;
        if operations.get(end).is_some_and(|next| next.rank == to) {
            let (_, others) = self.meanwhile(operations, end, rank, base.preemptions + 1);
            while end > turn.start + 1 && !others.conflicts_with(&operations[end - 1]) {
                end -= 1;
            }
        }
        let later = LaterUses::of(&operations[turn.end..], to);
        let (number, mut places) = (self.families.len(), Vec::new());
        for index in turn.start..end {
            let (operation, is_free) = (&operations[index], index == turn.start && has_free);
            let (shard, shards) = self.shard;
            let is_ours =
                !base.switches.is_empty() || index * shards / operations.len() + 1 == shard;
            let is_first = index == 0 || operations[index - 1].rank != rank;
            let is_wanted = if is_free { !is_pointless } else { may_preempt && !is_first };
            if is_wanted && is_ours && operation.verb != Verb::Exit && !operation.is_poll {
                let last = operations[turn.start..index].last();
                let suspicion = match last.is_some_and(|last| later.meets(last)) {
                    true => base.suspicion.saturating_sub(1),
                    false => base.suspicion + suspicion(&operations[..=index]),
                };
                self.queue.push(Reverse((suspicion, number, places.len())));
                let footprint = may_switch_back.then(|| Box::new(operation.footprint.clone()));
                places.push(Place {
                    before: operation.point,
                    is_free,
                    is_covered: false,
                    footprint,
                });
            }
        }
        self.place_count += places.len();
        if self.place_count > PLACE_LIMIT {
            self.has_overflowed = true;
            self.queue.retain(|Reverse((_, family, _))| *family != number);
        } else if !places.is_empty() {
            self.families.push(Family { base: base.clone(), rank, to, places });
        }
    }
}
