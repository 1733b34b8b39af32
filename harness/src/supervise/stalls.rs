//! Tells once of each time that a user's job has made no progress for the patience.

use std::collections::{BTreeSet, HashSet};
use std::time::{Duration, Instant};

use nix::unistd::Pid;

use super::progress::Progress;
use super::standstill;
use super::stuck::NOTE_LIMIT;
use crate::model::{Finding, Observation, Position};
use crate::proof::clues;
use crate::proof::survey::Survey;
use crate::text;
use crate::trace::ProcessTable;

/// The proofs and the searches for a known cause go first, by this much.
const HEAD_START: Duration = Duration::from_millis(1500);
/// A shorter pause is no stall, however short the patience.
const SHORTEST: Duration = Duration::from_secs(4);

pub struct Stalls {
    pub progress: Progress,
    /// The start of the stall that was last told of.
    told: Option<Instant>,
    /// The lines of each stall that was told of. A loop that rests at one place is told of once.
    places: HashSet<BTreeSet<(String, Option<u32>)>>,
}

impl Stalls {
    pub fn new() -> Stalls {
        Stalls { progress: Progress::new(), told: None, places: HashSet::new() }
    }

    fn is_told(&self) -> bool {
        self.told == Some(self.progress.last)
    }

    /// Whether a warning has shown the job at these very places.
    pub fn has_shown(&self, finding: &Finding) -> bool {
        self.places.contains(&places(finding))
    }

    /// Lets a warning with a cause stand for the stall too.
    pub fn join(&mut self, table: &ProcessTable, patience: Duration, warning: &mut Finding) {
        if self.progress.absent_for() >= patience / 2 && !self.is_told() {
            self.told = Some(self.progress.last);
            warning.positions = Survey::of_tree(table).positions;
            self.places.insert(places(warning));
        }
    }

    pub fn next(&mut self, table: &ProcessTable, root: Pid, patience: Duration) -> Option<Finding> {
        let time = self.progress.absent_for();
        if time < patience.saturating_add(HEAD_START).max(SHORTEST)
            || self.is_told()
            || self.places.len() >= NOTE_LIMIT
        {
            return None;
        }
        if standstill::awaits_user(table, root) {
            self.progress.last = Instant::now();
            return None;
        }
        self.told = Some(self.progress.last);
        let detail =
            format!("no process of the job has done any work for {}", text::duration(time));
        let mut finding = standstill::explain(table, Survey::of_tree(table), detail)?;
        // A healthy job may be found at one line each time, if it mostly waits for its GPUs there.
        let ranks = finding.positions.iter().filter(|position| position.rank.is_some());
        let lines = text::grouped(ranks, |it| Vec::from_iter(it.lines.iter().map(|it| it.line)));
        if self.progress.has_spinner && lines.len() < 2 {
            return None;
        }
        clues::add_pool_without_worker(table, &table.members(), &mut finding);
        let is_new = self.places.insert(places(&finding));
        let observation = Some(Observation::NoProgress);
        is_new.then_some(Finding { observation, goes_on: true, ..finding })
    }
}

fn places(finding: &Finding) -> BTreeSet<(String, Option<u32>)> {
    let innermost = |position: &Position| match position.lines.first() {
        Some(line) => (line.file.clone(), line.line),
        None => (position.command.clone(), None),
    };
    finding.positions.iter().map(innermost).collect()
}
