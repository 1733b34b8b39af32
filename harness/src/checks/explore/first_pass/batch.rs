//! The classes that one run tries, or one chain of runs.

use std::collections::HashSet;

use super::attempt::{Attempt, Deed, Setting};
use super::track::Tracks;
use crate::cache::{Action, Fault, Guide, Log, Reach, Turnout};

pub struct Batch {
    pub(super) setting: Setting,
    /// Each with the number of its class, in the order of their steps. An *item* is a place in this list.
    pub(super) attempts: Vec<(usize, Attempt)>,
}

impl Batch {
    pub fn len(&self) -> usize {
        self.attempts.len()
    }

    /// How many ranks its runs need, if fewer than all will do.
    pub fn ranks(&self, tracks: &Tracks) -> Option<usize> {
        match self.setting {
            Setting::Meeting(_) => None,
            Setting::Aside(track) | Setting::Fault(track) => Some(tracks.all[track].rank + 1),
        }
    }

    /// The guide of a run that makes these items.
    pub fn guide(&self, tracks: &Tracks, items: &[usize]) -> Guide {
        let (mut meetings, mut steps, mut faults) = (Vec::new(), Vec::new(), Vec::new());
        for &item in items {
            match &self.attempts[item].1.deed {
                Deed::Meeting(legs) => meetings.push(legs.clone()),
                Deed::Aside(step) => steps.push(*step),
                Deed::Fault(step, action) => faults.push((*step, *action)),
            }
        }
        let (rank, route) =
            (|it: usize| tracks.all[it].rank, |it: usize| tracks.all[it].route.clone());
        match self.setting {
            Setting::Meeting(pair) => Guide::Meetings { routes: pair.map(route), meetings },
            Setting::Aside(it) => Guide::Asides { rank: rank(it), route: route(it), steps },
            Setting::Fault(it) => Guide::Faults { rank: rank(it), route: route(it), faults },
        }
    }

    /// The fault of an item, for a run that has no other.
    pub fn fault(&self, tracks: &Tracks, item: usize) -> Option<Fault> {
        let (Setting::Fault(track), Deed::Fault(step, action)) =
            (self.setting, &self.attempts[item].1.deed)
        else {
            return None;
        };
        let (track, step) = (&tracks.all[track], step + usize::from(*action == Action::Stop));
        Some(Fault { rank: track.rank, at: track.operations[step].point, action: *action })
    }

    /// The turnouts of a run of races, but for those that an earlier one has spoilt. A thread that
    /// steps aside gains nothing by that once the others have been to its file.
    pub fn turnouts(&self, log: &Log) -> Vec<Turnout> {
        let is_spoilt = |index: usize, turnout: &Turnout| {
            let (switch, (before, after)) =
                (log.switches.get(index)?, log.operations.split_at(turnout.began_at));
            let held =
                after.iter().find(|it| (it.rank, it.point) == (switch.rank, switch.before))?;
            let users = before.iter().filter(|it| it.rank == held.rank && it.path == held.path);
            Some(HashSet::<usize>::from_iter(users.chain([held]).map(|it| it.thread)).len() > 1)
        };
        let are_asides = matches!(self.setting, Setting::Aside(_));
        let is_sound = |(index, turnout): &(usize, &Turnout)| {
            !are_asides
                || *index == 0
                || turnout.reach == Reach::Arrived && is_spoilt(*index, turnout) == Some(false)
        };
        log.turnouts.iter().enumerate().filter(is_sound).map(|(_, it)| *it).collect()
    }
}
