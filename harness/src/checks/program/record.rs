//! The record of a command's first runs.

use std::path::PathBuf;

use super::trial_runs::TrialRuns;
use crate::cache::roots::label;
use crate::model::{Coverage, Covered, FailedRuns, Finding, Outcome, Record, WATCH};
use crate::report::summary::fault;
use crate::targets::Target;
use crate::text;

impl TrialRuns {
    /// `ran in 21 s on a faked GPU: 3 forks beside threads, 12 kernels cached`.
    fn summary(&self, own_caches: &[PathBuf]) -> String {
        let (seen, time) = (&self.last, text::duration(self.last.time));
        let how = match seen.has_ended_well() {
            true if seen.was_stopped => format!("was stopped after {time}"),
            true => format!("ran in {time}"),
            false => format!("failed after {time}"),
        };
        let gpu = match self.program.fake_gpu.map(|devices| devices.count) {
            None => String::new(),
            Some(1) => " on a faked GPU".to_owned(),
            Some(count) => format!(" on {count} faked GPUs"),
        };
        let mut facts = vec![match seen.forks {
            0 => "no fork beside threads".to_owned(),
            forks => format!("{} beside threads", text::count(forks, "fork")),
        }];
        match (seen.cached.kernels, seen.cached.files) {
            (0, 0) if !seen.cached.folders.is_empty() => facts.push("an empty cache".to_owned()),
            (0, 0) if own_caches.is_empty() => facts.push("nothing cached".to_owned()),
            (0, 0) => {}
            (0, files) => facts.push(format!("{} cached", text::count(files, "file"))),
            (kernels, _) => facts.push(format!("{} cached", text::count(kernels, "kernel"))),
        }
        let places = crate::report::style::abridged(own_caches.iter().map(|it| label(it)), 2);
        facts.extend((!own_caches.is_empty()).then(|| format!("a cache in {places}")));
        format!("{how}{gpu}: {}", facts.join(", "))
    }

    /// A fault that one of the `later` findings has too is left to that one, which can be replayed.
    pub fn record(&self, later: &[Finding], own_caches: &[PathBuf], replay: String) -> Record {
        let is_new = |own: &&FailedRuns| later.iter().all(|it| fault(it) != fault(&own.finding));
        let failures = Vec::from_iter(self.failures.iter().filter(is_new).cloned());
        let outcome = match self.last.own_failure() {
            Some(failure) if failures.is_empty() => {
                Outcome::broken(&format!("it fails by itself: {}", failure.detail), Some(failure))
            }
            _ => Outcome::of(Covered { runs: self.runs, gaps: self.gaps.clone() }, failures),
        };
        // The timing of one run is left to chance, so a known finding need not show in it.
        let coverage = Coverage {
            is_complete: outcome.gaps().is_empty(),
            is_whole: false,
            summary: self.summary(own_caches),
            limits: Vec::new(),
        };
        let record = Record {
            coverage: Some(coverage),
            time: self.last.time,
            usual_time: Some(self.last.time),
            hazards: self.hazards.clone(),
            fake_gpu: self.program.fake_gpu.map(|_| self.last.watched.stand_in.clone()),
            replay: outcome.verdict().is_finding().then_some(replay),
            ..Record::new(&Target::Command(self.program.clone()).label(), WATCH, None).with(outcome)
        };
        record.advised(&[])
    }
}
