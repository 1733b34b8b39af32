//! The races of the first pass.
//!
//! In a *meeting*, one rank makes a change just before the other makes an operation that the change
//! bears on. Each change meets each such operation, so each pair of places comes in both orders.

use std::collections::HashSet;

use super::attempt::{Attempt, Candidate, Deed, Setting};
use super::track::{Track, Tracks, digest, paths_of};
use crate::cache::{Leg, Limit, Operation};
use crate::sys::calls::Verb;

/// A rank's part in a meeting.
#[derive(Clone, Copy)]
struct Part<'a> {
    number: usize,
    track: &'a Track,
    step: usize,
}

impl Part<'_> {
    fn operation(&self) -> &Operation {
        &self.track.operations[self.step]
    }

    fn leg(&self, until: Limit) -> Leg {
        Leg { rank: self.track.rank, until }
    }

    /// Whether the rank looks at the file for the first time.
    fn is_check(&self, path: &str) -> bool {
        self.track.steps_on(path).first() == Some(&self.step) && !self.operation().is_write
    }

    /// The step before which the rank has not yet changed the file.
    fn gate(&self, path: &str) -> usize {
        self.track.first_change(path).map_or(self.step, |first| first.min(self.step))
    }
}

/// Whether the file is written under the name that others use.
fn is_in_place(change: &Operation) -> bool {
    change.verb == Verb::Open || change.verb.changes_content()
}

fn takes_away(change: &Operation) -> bool {
    matches!(change.verb, Verb::Rename | Verb::Unlink | Verb::Rmdir)
}

/// How unlikely the meeting is to show a fault. `None` if the change does not bear on the other operation.
fn unlikeliness(change: &Operation, other: Part, is_on_nfs: bool) -> Option<u8> {
    use Verb::*;
    let (verb, after) =
        (other.operation().verb, other.track.previous(other.step).map(|it| it.verb));
    let is_by_name = verb.changes_name() || matches!(verb, Stat | Open | Exec | Truncate | Setattr);
    match verb {
        List => Some(2),
        _ if is_in_place(change) => {
            (is_by_name || matches!(verb, Read | Mmap | Write | Lock)).then_some(0)
        }
        // A name that was checked, and is then made.
        Mkdir | Link | Symlink if verb == change.verb => Some(1),
        _ if is_by_name => Some(if matches!(change.verb, Unlink | Rmdir) { 2 } else { 3 }),
        _ if !takes_away(change) => None,
        // A shared draft, or a lock file that is removed.
        Write | Lock => Some(1),
        _ => (is_on_nfs && !verb.closes() && matches!(after, Some(Open | Mmap))).then_some(1),
    }
}

struct Pairing<'a> {
    tracks: &'a Tracks,
    /// The tracks of the rank that makes the changes, and of the other.
    numbers: [usize; 2],
    is_on_nfs: bool,
}

impl Pairing<'_> {
    fn part(&self, side: usize, step: usize) -> Part<'_> {
        Part { number: self.numbers[side], track: &self.tracks.all[self.numbers[side]], step }
    }

    fn add_candidates(&self, all: &mut Vec<Candidate>) {
        let (changer, other) = (self.part(0, 0).track, self.part(1, 0).track);
        let mut seen = HashSet::new();
        for (step, change) in changer.operations.iter().enumerate().filter(|(_, it)| it.is_change) {
            if !seen.insert((&change.path, changer.classes[step])) {
                continue;
            }
            let mut met = HashSet::new();
            for path in paths_of(change) {
                for at in self.bearing(change, path).filter(|&at| met.insert(other.classes[at])) {
                    all.extend(self.candidate(self.part(0, step), self.part(1, at), path));
                }
            }
        }
    }

    /// The other rank's steps that a change of this path may bear on.
    fn bearing(&self, change: &Operation, path: &str) -> impl Iterator<Item = usize> {
        let other = self.part(1, 0).track;
        let folder = path.rsplit_once('/').map_or(".", |(folder, _)| folder);
        let mut steps = other.steps_on(folder).to_vec();
        steps.retain(|&it| {
            other.operations[it].verb == Verb::List && !change.verb.changes_content()
        });
        if self.tracks.is_shared(path) {
            // Only the first to make a folder or a link changes anything.
            let is_first_only = matches!(change.verb, Verb::Mkdir | Verb::Link | Verb::Symlink);
            let last = other.first_change(path).filter(|_| is_first_only).unwrap_or(usize::MAX);
            steps.extend(other.steps_on(path).iter().filter(|&&it| it <= last));
            steps.extend(other.steps_within(path).filter(|_| takes_away(change)));
        }
        steps.into_iter()
    }

    /// Whether the meeting gives an order that neither a clean run nor another meeting gives.
    fn is_new(&self, change: Part, other: Part, path: &str) -> bool {
        let is_shared_change = |step: usize| {
            let operation = &change.track.operations[step];
            operation.is_change && self.tracks.is_shared(&operation.path)
        };
        let is_check = other.is_check(path);
        let end = change.track.entry_of(path).map_or(0, |entry| *entry.end());
        let is_unfinished =
            is_in_place(change.operation()) || (change.step + 1..=end).any(is_shared_change);
        // A rank that comes second finds only what the first has made before the meeting.
        let is_made = |part: Part| part.track.first_change(path).is_some_and(|it| it < part.step);
        match (change.track.is_first, other.track.is_first) {
            (true, true) => !is_check || is_unfinished,
            (true, false) => is_made(change) && !is_check && change.operation().verb != Verb::Write,
            (false, _) => is_made(other) || other.operation().verb == Verb::List,
        }
    }

    fn candidate(&self, change: Part, other: Part, path: &str) -> Option<Candidate> {
        let unlikeliness = unlikeliness(change.operation(), other, self.is_on_nfs)?;
        if !self.is_new(change, other, path) {
            return None;
        }
        let are_cold = change.track.is_first && other.track.is_first;
        let gates = are_cold.then(|| [change.gate(path), other.gate(path)]);
        // If one rank had finished the entry before the other came to it, both must be held earlier.
        let earlier = gates.and_then(|[one, two]| {
            Some([self.change_before(change.track, one)?, self.change_before(other.track, two)?])
        });
        // Which file of an entry is stored matters only to a rank that then decides by it, or sees a part.
        let is_alike_for_all = self.tracks.is_generic(change.track, change.step)
            && !is_in_place(change.operation())
            && !other.is_check(path);
        let class = |Part { track, step, .. }: Part| match is_alike_for_all {
            true => track.places[step],
            false => track.classes[step],
        };
        Some(Candidate {
            class: digest((class(change), class(other))),
            family: None,
            unlikeliness,
            attempt: attempt(change, other, path, Vec::from_iter(gates)),
            fallback: earlier
                .map(|it| attempt(change, other, path, [it].into_iter().chain(gates).collect())),
        })
    }

    fn change_before(&self, track: &Track, step: usize) -> Option<usize> {
        let is_shared = |it: &Operation| it.is_change && self.tracks.is_shared(&it.path);
        track.operations[..step].iter().rposition(is_shared)
    }
}

/// Both ranks are brought to each pair of `gates` in turn, and then to the meeting.
fn attempt(change: Part, other: Part, path: &str, mut gates: Vec<[usize; 2]>) -> Attempt {
    gates.push([change.step, other.step]);
    let mut legs = Vec::new();
    for [one, two] in &gates {
        let mut pair = [change.leg(Limit::Before(*one)), other.leg(Limit::Before(*two))];
        if !change.track.is_first {
            pair.reverse();
        }
        let new = Vec::from_iter(pair.into_iter().filter(|leg| !legs.contains(leg)));
        legs.extend(new);
    }
    // The other rank then goes on for as long as it may see what the change has left unfinished.
    let steps = other.track.steps_on(path);
    let end = match is_in_place(change.operation()) || other.is_check(path) {
        true => other.track.entry_of(path).map(|entry| *entry.end()),
        false if other.operation().verb.changes_name() || other.operation().verb == Verb::Stat => {
            None
        }
        false => steps
            .iter()
            .copied()
            .find(|&it| it >= other.step && other.track.operations[it].verb.closes()),
    };
    let end = end.unwrap_or(0).max(other.step);
    legs.extend([change.leg(Limit::After(change.step)), other.leg(Limit::After(end))]);
    let mut sides = [(change.number, gates[0][0]..=change.step), (other.number, gates[0][1]..=end)];
    if change.track.rank == 1 {
        sides.reverse();
    }
    Attempt {
        setting: Setting::Meeting([sides[0].0, sides[1].0]),
        deed: Deed::Meeting(legs),
        spans: sides.into_iter().map(|(_, span)| span).collect(),
    }
}

/// The meetings of ranks 0 and 1.
pub fn meetings(tracks: &Tracks, is_on_nfs: bool) -> Vec<Candidate> {
    let (ranks, mut all) = (tracks.all.len() / 2, Vec::new());
    let (first_0, second_1, second_0, first_1) = (0, 1, ranks, ranks + 1);
    for [one, other] in [[first_0, first_1], [first_0, second_1], [first_1, second_0]] {
        for numbers in [[one, other], [other, one]].into_iter().filter(|_| ranks > 1) {
            Pairing { tracks, numbers, is_on_nfs }.add_candidates(&mut all);
        }
    }
    all
}

/// A thread steps aside before and after each of its changes to a file that it shares with other threads.
pub fn asides(tracks: &Tracks) -> Vec<Candidate> {
    let mut all = Vec::new();
    for (number, track) in tracks.all[..tracks.all.len() / 2].iter().enumerate() {
        for (step, operation) in track.operations.iter().enumerate() {
            let follows_change = track
                .previous(step)
                .is_some_and(|it| it.is_change && it.thread == operation.thread);
            let is_shared = paths_of(operation).any(|path| track.shared_by_threads.contains(path));
            if is_shared && (operation.is_change || follows_change) {
                all.push(Candidate {
                    class: digest(("aside", track.classes[step])),
                    family: None,
                    unlikeliness: if is_in_place(operation) { 0 } else { 2 },
                    attempt: Attempt {
                        setting: Setting::Aside(number),
                        deed: Deed::Aside(step),
                        spans: vec![step..=step],
                    },
                    fallback: None,
                });
            }
        }
    }
    all
}
