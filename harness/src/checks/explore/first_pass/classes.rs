//! The classes of one kind of fault: which are left, and which of those go into the next batch.

use std::collections::HashSet;

use indexmap::IndexMap;

use super::attempt::{Attempt, Candidate, Setting};
use super::batch::Batch;
use super::track::{ClassId, Tracks};
use super::{faults, races};
use crate::cache::Reach;
use crate::model::FaultKind;

/// How many entries are kept for each class to be tried on.
const ATTEMPT_LIMIT: usize = 64;
/// The most faults in one chain of runs. A longer chain would save little, and is slow to take apart.
const CHAIN_LIMIT: usize = 16;
/// A class is given up when so many runs have missed it.
const MISS_LIMIT: u8 = 2;

#[derive(Clone, Copy, PartialEq)]
enum State {
    Open,
    UnderWay,
    Tried,
    /// No run came to it.
    Unreached,
}

struct Class {
    family: Option<ClassId>,
    unlikeliness: u8,
    attempts: Vec<Attempt>,
    fallbacks: Vec<Attempt>,
    state: State,
    misses: u8,
    /// The size of the largest batch that may have it. That shrinks when one of its batches fails.
    largest_batch: usize,
}

#[derive(Default)]
pub struct FirstPass {
    /// The likeliest first.
    classes: Vec<Class>,
    /// The families of which a process has outlived an error.
    swallowed: HashSet<ClassId>,
}

impl FirstPass {
    /// A shard, given by its `K` and `N`, takes its part of the classes.
    pub fn new(
        kind: FaultKind,
        tracks: &Tracks,
        is_on_nfs: bool,
        (shard, shards): (usize, usize),
    ) -> FirstPass {
        let (candidates, largest_batch) = match kind {
            FaultKind::Race => {
                let both = [races::meetings(tracks, is_on_nfs), races::asides(tracks)];
                (Vec::from_iter(both.into_iter().flatten()), usize::MAX)
            }
            FaultKind::Kill => (faults::kills(tracks), CHAIN_LIMIT),
            FaultKind::Errors => (faults::errors(tracks, is_on_nfs), CHAIN_LIMIT),
        };
        let mut classes = IndexMap::<ClassId, Class>::new();
        for Candidate { class, family, unlikeliness, attempt, fallback } in candidates {
            let class = classes.entry(class).or_insert_with(|| Class {
                family,
                unlikeliness,
                attempts: Vec::new(),
                fallbacks: Vec::new(),
                state: State::Open,
                misses: 0,
                largest_batch,
            });
            if class.attempts.len() < ATTEMPT_LIMIT {
                class.attempts.push(attempt);
                class.fallbacks.extend(fallback);
            }
        }
        classes.retain(|id, _| (id % shards as u64) as usize + 1 == shard);
        let mut classes = Vec::from_iter(classes.into_values());
        classes.sort_by_key(|class| class.unlikeliness);
        FirstPass { classes, swallowed: HashSet::new() }
    }

    /// Gives each class a run of its own.
    pub fn unbatch(&mut self) {
        self.classes.iter_mut().for_each(|class| class.largest_batch = 1);
    }

    fn count(&self, states: &[State]) -> usize {
        self.classes.iter().filter(|class| states.contains(&class.state)).count()
    }

    pub fn size(&self) -> usize {
        self.classes.len()
    }

    pub fn left(&self) -> usize {
        self.count(&[State::Open, State::UnderWay])
    }

    pub fn unreached(&self) -> usize {
        self.count(&[State::Unreached])
    }

    pub fn next_batch(&mut self) -> Option<Batch> {
        let in_doubt = |class: &Class| class.family.filter(|it| !self.swallowed.contains(it));
        let under_way = self.classes.iter().filter(|class| class.state == State::UnderWay);
        // The first error of a family may settle the others, so they wait for it.
        let mut families = HashSet::<ClassId>::from_iter(under_way.filter_map(in_doubt));
        let mut is_open = |class: &Class| {
            class.state == State::Open && in_doubt(class).is_none_or(|it| families.insert(it))
        };
        let mut open = Vec::from_iter((0..self.size()).filter(|&it| is_open(&self.classes[it])));
        // A class that is suspected goes first, and one with few entries before one with many.
        open.sort_by_key(|&it| {
            let Class { largest_batch, unlikeliness, attempts, .. } = &self.classes[it];
            (*largest_batch > 1, *unlikeliness, attempts.len())
        });
        let first = &self.classes[*open.first()?];
        let (setting, mut room) = (first.attempts[0].setting, first.largest_batch);
        if matches!(setting, Setting::Fault(_)) && room > 1 {
            // A chain goes on from where its last process ended, so it should keep to one stretch.
            open.sort_by_key(|&it| *self.classes[it].attempts[0].spans[0].start());
        }
        let mut attempts = Vec::<(usize, Attempt)>::new();
        for number in open {
            let class = &mut self.classes[number];
            let fits = |new: &&Attempt| {
                new.setting == setting && attempts.iter().all(|(_, it)| it.fits_with(new))
            };
            let has_room = attempts.len() < room.min(class.largest_batch);
            if let Some(attempt) = class.attempts.iter().filter(|_| has_room).find(fits) {
                attempts.push((number, attempt.clone()));
                (class.state, room) = (State::UnderWay, room.min(class.largest_batch));
            }
        }
        attempts.sort_by_key(|(_, attempt)| *attempt.spans[0].start());
        Some(Batch { setting, attempts })
    }

    /// Takes in a batch that has passed, and how its items have turned out. The others are tried again.
    pub fn take_pass(&mut self, batch: &Batch, reaches: &[(usize, Reach)]) {
        self.put_back(batch);
        // Nothing comes before the first item, so a run that passes it by has missed it.
        let unreached = reaches.is_empty().then_some((0, Reach::Missed));
        for &(item, reach) in reaches.iter().chain(&unreached) {
            let class = &mut self.classes[batch.attempts[item].0];
            class.misses += u8::from(reach == Reach::Missed);
            if reach == Reach::Missed && class.misses < MISS_LIMIT {
                if !class.fallbacks.is_empty() {
                    class.attempts = std::mem::take(&mut class.fallbacks);
                }
                continue;
            }
            // Ranks that do not meet have shown that the program rules the meeting out.
            let is_unreached =
                reach == Reach::Missed && !matches!(batch.setting, Setting::Meeting(_));
            class.state = if is_unreached { State::Unreached } else { State::Tried };
            self.swallowed.extend(class.family);
        }
    }

    /// The error of this item has ended its process. It would on the other patterns of a generic place too.
    pub fn take_raised(&mut self, batch: &Batch, item: usize) {
        let family = self.classes[batch.attempts[item].0].family;
        let kin = self.classes.iter_mut().filter(|it| it.family.is_some() && it.family == family);
        kin.for_each(|class| class.state = State::Tried);
    }

    /// Takes in a batch that has failed after these items. The last of them is tried alone next, and the others in halves.
    pub fn take_failure(&mut self, batch: &Batch, made: &[usize]) {
        self.put_back(batch);
        for &item in made {
            let largest = if Some(&item) == made.last() { 1 } else { made.len() / 2 };
            self.classes[batch.attempts[item].0].largest_batch = largest;
        }
    }

    fn put_back(&mut self, batch: &Batch) {
        for (number, _) in &batch.attempts {
            let state = &mut self.classes[*number].state;
            if *state == State::UnderWay {
                *state = State::Open;
            }
        }
    }
}
