//! The kills and the errors of the first pass.

use std::collections::BTreeSet;

use nix::errno::Errno;

use super::attempt::{Attempt, Candidate, Deed, Setting};
use super::track::{Track, Tracks, paths_of};
use crate::cache::{Action, ERRORS, Operation};
use crate::sys::calls::Verb;

/// The candidates at each step for which `action_at` has an action. A fault is made in the order
/// of the first clean run, so the second's tracks are left out.
fn candidates(
    tracks: &Tracks,
    action_at: impl Fn(&Track, usize) -> Option<Action>,
) -> Vec<Candidate> {
    let mut all = Vec::new();
    for (number, track) in tracks.all[..tracks.all.len() / 2].iter().enumerate() {
        for (step, &class) in track.classes.iter().enumerate() {
            let Some(action) = action_at(track, step) else { continue };
            let deed = Deed::Fault(step, action);
            let attempt =
                Attempt { setting: Setting::Fault(number), deed, spans: vec![step..=step] };
            let unlikeliness = u8::from(!tracks.steady.has(&track.operations[step].path));
            all.push(Candidate { class, unlikeliness, attempt, fallback: None });
        }
    }
    all
}

/// A kill just after each change that another process can see. It cannot see a draft with a random name, unless it lists the folder.
pub fn kills(tracks: &Tracks) -> Vec<Candidate> {
    let operations = tracks.all.iter().flat_map(|track| &track.operations);
    let listed =
        BTreeSet::from_iter(operations.filter(|it| it.verb == Verb::List).map(|it| &*it.path));
    let is_seen = |path: &String| {
        tracks.steady.has(path) || listed.contains(path.rsplit_once('/').map_or(".", |(it, _)| it))
    };
    candidates(tracks, |track, step| {
        let operation = &track.operations[step];
        let is_last = step + 1 == track.operations.len();
        (operation.is_change && !is_last && paths_of(operation).any(is_seen))
            .then_some(Action::Stop)
    })
}

/// The likeliest error of each call that writes.
pub fn errors(tracks: &Tracks, is_on_nfs: bool) -> Vec<Candidate> {
    let place_of = |error| ERRORS.iter().position(|it| *it == error);
    let likeliest = |operation: &Operation| {
        let errors = [Errno::ENOSPC, Errno::EBUSY, Errno::EROFS].into_iter().filter_map(place_of);
        errors.into_iter().find(|&error| operation.can_give(error))
    };
    candidates(tracks, |track, step| {
        let operation = &track.operations[step];
        let sends = operation.verb == Verb::Close
            && track.previous(step).is_some_and(|it| it.verb == Verb::Write);
        let error = match is_on_nfs && sends {
            true => place_of(Errno::ENOSPC),
            false => likeliest(operation).filter(|_| operation.error.is_none()),
        };
        Some(Action::Fail { error: error?, is_lasting: false })
    })
}
