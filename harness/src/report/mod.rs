//! What a run found, and the forms in which it is told.

mod advice;
mod confidence;
mod finding;
mod frames;
mod standing;

#[cfg(feature = "cli")]
pub mod compare;
#[cfg(feature = "cli")]
mod destination;
#[cfg(feature = "cli")]
pub mod github;
#[cfg(feature = "cli")]
pub mod html;
#[cfg(feature = "cli")]
pub mod json;
#[cfg(feature = "cli")]
pub mod junit;
#[cfg(feature = "cli")]
pub mod machine;
#[cfg(feature = "cli")]
pub mod markdown;
#[cfg(feature = "cli")]
pub mod merge;
#[cfg(feature = "cli")]
mod run;
#[cfg(feature = "cli")]
pub mod summary;
#[cfg(feature = "cli")]
pub mod sweep;

use std::collections::BTreeMap;
use std::time::Duration;

use crate::diagnosis::{Finding, Hazard};
use crate::verdict::{Start, Verdict};

#[cfg(feature = "cli")]
pub use destination::Destination;
pub use finding::Style;
#[cfg(feature = "cli")]
pub use run::{Loaded, Run, Shard};
pub use standing::{Known, Standing};

/// How the runs of a racy case were timed.
#[derive(Clone, Debug)]
pub struct Racing {
    pub seed: u64,
    /// What each run aimed at, by its number.
    pub moments: BTreeMap<usize, f64>,
}

/// The result for one subject, case and start, over all of its runs.
#[derive(Clone, Debug)]
pub struct Record {
    pub subject: String,
    pub case: String,
    /// None for a watched command.
    pub start: Option<Start>,
    pub verdict: Verdict,
    pub detail: String,
    pub finding: Option<Finding>,
    pub runs: usize,
    pub failures: usize,
    /// The number of the run whose verdict it carries.
    pub first_run: usize,
    pub racing: Option<Racing>,
    /// The findings of its other runs, where they differ.
    pub other_verdicts: Vec<Verdict>,
    pub known: Vec<Known>,
    pub remedy: Option<String>,
    pub time: Duration,
    /// Whether its `run` steps had a result to check; None if it has no such step.
    pub checked: Option<bool>,
    /// Whether binaries were compared with the control's, for want of results.
    pub compared: bool,
    pub hazards: Vec<Hazard>,
    /// Why there are no stacks, if that is so.
    pub untraced: Option<String>,
    /// The step in which a forked process ran its exit handlers, before the finding.
    pub after_exit: Option<usize>,
    /// Whether the case forks a child whatever its start.
    pub always_forks: bool,
    pub tests_cache: bool,
    pub replay: Option<String>,
}

impl Record {
    pub fn new(subject: &str, case: &str, start: Option<Start>) -> Record {
        Record {
            subject: subject.to_owned(),
            case: case.to_owned(),
            start,
            verdict: Verdict::Pass,
            detail: String::new(),
            finding: None,
            runs: 0,
            failures: 0,
            first_run: 0,
            racing: None,
            other_verdicts: Vec::new(),
            known: Vec::new(),
            remedy: None,
            time: Duration::ZERO,
            checked: None,
            compared: false,
            hazards: Vec::new(),
            untraced: None,
            after_exit: None,
            always_forks: false,
            tests_cache: false,
            replay: None,
        }
    }

    /// A finding outside any case.
    pub fn of(finding: &Finding) -> Record {
        let record = Record::new("", "", None).ended(finding.verdict, finding.detail.clone());
        Record { finding: Some(finding.clone()), ..record }
    }

    pub fn ended(self, verdict: Verdict, detail: String) -> Record {
        Record { verdict, detail, ..self }
    }

    /// The sum of two records' runs. The first failure speaks for all, in the order of beginning.
    pub fn plus(self, other: Record) -> Record {
        let mut both = [self, other];
        let rank = |verdict: Verdict| {
            (verdict != Verdict::Broken, !verdict.is_finding(), verdict == Verdict::Pass)
        };
        both.sort_by_key(|record| (rank(record.verdict), record.first_run));
        let [mut sum, other] = both;
        for verdict in other.faults() {
            if !sum.faults().contains(&verdict) {
                sum.other_verdicts.push(verdict);
            }
        }
        sum.runs += other.runs;
        sum.failures += other.failures;
        sum.time += other.time;
        if sum.hazards.is_empty() {
            sum.hazards = other.hazards;
        }
        if let Some((sum, other)) = sum.racing.as_mut().zip(other.racing) {
            sum.moments.extend(other.moments);
        }
        sum
    }

    /// With the remedy that its evidence supports. `row` has the same case's other starts.
    pub fn advised(self, row: &[Record]) -> Record {
        Record { remedy: advice::remedy(&self, row), ..self }
    }

    /// The finding on one line.
    pub fn gist(&self) -> String {
        let detail = self.detail.lines().next().unwrap_or_default();
        let Some(finding) = self.finding.as_ref().filter(|_| self.verdict.is_finding()) else {
            return detail.to_owned();
        };
        let frames = finding
            .stacks
            .first()
            .map(|stack| frames::native(stack, self.verdict == Verdict::Crash));
        let own = frames
            .into_iter()
            .flatten()
            .find(|frame| !frames::is_glue(frame) && frame.function.is_some());
        match own.filter(|_| self.verdict == Verdict::Deadlock) {
            Some(frame) => format!("{}, in {}", finding::headline(finding), finding::brief(frame)),
            None => format!("{}: {detail}", finding::headline(finding)),
        }
    }

    /// `case (start)`.
    pub fn title(&self) -> String {
        match self.start {
            Some(start) => format!("{} ({start})", self.case),
            None => self.case.clone(),
        }
    }
}

/// The records of one subject and case, a start each. `records` has them side by side.
#[cfg(feature = "cli")]
pub fn rows(records: &[Record]) -> impl Iterator<Item = &[Record]> {
    records.chunk_by(|a, b| a.subject == b.subject && a.case == b.case)
}
