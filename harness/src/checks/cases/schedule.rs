//! Spreads the runs of many units over several keepers.

use std::collections::HashSet;
use std::sync::{Arc, Mutex, PoisonError};

use super::unit::Unit;
use crate::model::Record;
use crate::runner::{ProgressListener, Settings, Slot, next, on_threads};
use crate::targets::Readiness;

/// The runs of one unit so far.
#[derive(Default)]
struct RunsSoFar {
    done: usize,
    under_way: usize,
    sum: Option<Record>,
}

impl RunsSoFar {
    fn begin_if_needed(&mut self, unit: &Unit, settings: &Settings) -> bool {
        let has_enough = |sum| unit.has_enough(sum, self.under_way, settings);
        let is_needed = !self.sum.as_ref().is_some_and(has_enough);
        self.under_way += usize::from(is_needed);
        is_needed
    }
}

/// Runs each unit as often as it takes. After an interrupt, returns the records that there are.
pub fn run_all(
    units: &[Unit],
    settings: &Settings,
    jobs: usize,
    progress: &dyn ProgressListener,
) -> Vec<Record> {
    // A slot that waits for another's control is idle, so the controls go first, side by side.
    let mut seen = HashSet::new();
    let controls = units
        .iter()
        .filter(|unit| unit.mismatch().is_none() && seen.insert(Arc::as_ptr(&unit.control)));
    let controls = Vec::from_iter(controls).into_iter();
    let runs = (0..units.len())
        .flat_map(|unit| (0..units[unit].most_runs(settings)).map(move |run| (unit, run)));
    let total = units.iter().map(|unit| unit.most_runs(settings)).sum();
    let (controls, runs) = (Mutex::new(controls), Mutex::new(runs));
    let tallies: Vec<Mutex<RunsSoFar>> = units.iter().map(|_| Mutex::default()).collect();
    let work = || {
        let slot = &mut Slot::new(settings);
        while let Some(unit) = next(&controls) {
            if let Readiness::Ready(launch) = unit.subject.readiness() {
                let _turn = unit.turn(launch);
                // The units of a control that fails report that failure.
                let _ = unit.baseline(launch, slot);
            }
        }
        while let Some((index, run)) = next(&runs) {
            let (unit, tally) =
                (&units[index], || tallies[index].lock().unwrap_or_else(PoisonError::into_inner));
            let is_needed = tally().begin_if_needed(unit, settings);
            let record = match is_needed.then(|| unit.run(slot, run)) {
                Some(None) => break,
                ran => ran.flatten(),
            };
            let mut tally = tally();
            tally.done += 1;
            tally.under_way -= usize::from(is_needed);
            tally.sum = tally.sum.take().into_iter().chain(record).reduce(Record::plus);
            progress.ran(tally.sum.as_ref().filter(|_| tally.done == unit.most_runs(settings)));
        }
    };
    on_threads(jobs.min(total), work);
    tallies.into_iter().filter_map(|tally| tally.into_inner().ok()?.sum).collect()
}
