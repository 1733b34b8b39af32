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
            let unlikeliness = u8::from(!tracks.is_shared(&track.operations[step].path));
            let has_family = action != Action::Stop && tracks.is_generic(track, step);
            let family = has_family.then_some(track.places[step]);
            all.push(Candidate { class, family, unlikeliness, attempt, fallback: None });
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
        tracks.is_shared(path) || listed.contains(path.rsplit_once('/').map_or(".", |(it, _)| it))
    };
    candidates(tracks, |track, step| {
        let operation = &track.operations[step];
        let is_last = step + 1 == track.operations.len();
        let is_moot = || tracks.is_generic(track, step) && is_replaced_unseen(track, step);
        (operation.is_change && !is_last && paths_of(operation).any(is_seen) && !is_moot())
            .then_some(Action::Stop)
    })
}

/// Whether a step renames a file into place that the next process would replace without a look at it.
/// That process does as this one did, unless it finds something in the folder that this one looked for in vain.
fn is_replaced_unseen(track: &Track, step: usize) -> bool {
    let operation = &track.operations[step];
    let Some((folder, _)) = operation.path.rsplit_once('/') else { return false };
    let is_telling = |earlier: usize| {
        let Operation { verb, error, path, .. } = &track.operations[earlier];
        let is_made = track.first_change(path).is_some_and(|made| made <= step);
        *verb == Verb::List || *error == Some(Errno::ENOENT as i32) && is_made
    };
    let nearby = track.steps_within(folder).chain(track.steps_on(folder).iter().copied());
    operation.verb == Verb::Rename
        && track.previous(step).is_none()
        && !nearby.filter(|&earlier| earlier < step).any(is_telling)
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
