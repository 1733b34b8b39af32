//! Spreads the runs of many units over several keepers.

use std::collections::HashSet;
use std::sync::{Arc, Mutex, PoisonError};

use super::{Progress, Readiness, Settings, Slot, Unit};
use crate::keeper::Interrupt;
use crate::report::Record;

/// The runs of one unit so far.
#[derive(Default)]
struct Tally {
    done: usize,
    /// Their sum, and the number of the run whose verdict it carries.
    sum: Option<(usize, Record)>,
}

/// Runs each unit `repeat` times. After an interrupt, returns the records that there are.
pub fn run_all(
    units: &[Unit],
    settings: &Settings,
    jobs: usize,
    interrupt: &Interrupt,
    progress: &dyn Progress,
) -> Vec<Record> {
    // A slot that waits for another's control is idle, so the controls go first, side by side.
    let mut seen = HashSet::new();
    let controls = units
        .iter()
        .filter(|unit| unit.mismatch().is_none() && seen.insert(Arc::as_ptr(&unit.control)));
    let controls = Vec::from_iter(controls).into_iter();
    let runs = (0..units.len()).flat_map(|unit| (0..settings.repeat).map(move |run| (unit, run)));
    let (controls, runs) = (Mutex::new(controls), Mutex::new(runs));
    let tallies: Vec<Mutex<Tally>> = units.iter().map(|_| Mutex::default()).collect();
    let work = || {
        let slot = &mut Slot::new(settings, interrupt);
        while let Some(unit) = next(&controls) {
            if let Readiness::Ready(launch) = unit.subject.readiness() {
                let _turn = unit.turn(launch);
                // Its units report a failure.
                let _ = unit.control.outcome(launch, slot);
            }
        }
        while let Some((index, run)) = next(&runs) {
            let Some(record) = units[index].run(slot) else {
                break;
            };
            let mut tally = tallies[index].lock().unwrap_or_else(PoisonError::into_inner);
            tally.add(run, record);
            let whole = tally.sum.as_ref().filter(|_| tally.done == settings.repeat);
            progress.ran(whole.map(|(_, record)| record));
        }
    };
    std::thread::scope(|scope| {
        for _ in 0..jobs.min(units.len().saturating_mul(settings.repeat)) {
            scope.spawn(work);
        }
    });
    let sums = tallies.into_iter().filter_map(|tally| tally.into_inner().ok()?.sum);
    sums.map(|(_, record)| record).collect()
}

fn next<T>(queue: &Mutex<impl Iterator<Item = T>>) -> Option<T> {
    queue.lock().unwrap_or_else(PoisonError::into_inner).next()
}

impl Tally {
    fn add(&mut self, run: usize, record: Record) {
        self.done += 1;
        let mut both =
            [Some((run, record)), self.sum.take()].into_iter().flatten().collect::<Vec<_>>();
        // The first failure speaks for all, in the order in which the runs were begun.
        both.sort_by_key(|(run, record)| (record.verdict == crate::Verdict::Pass, *run));
        self.sum = both.into_iter().reduce(|(run, sum), (_, other)| (run, sum.plus(other)));
    }
}
