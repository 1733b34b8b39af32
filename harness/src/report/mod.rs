//! What a run found, and the forms in which it is told.

mod advice;
mod finding;
mod frames;
#[cfg(feature = "cli")]
pub mod json;
#[cfg(feature = "cli")]
pub mod machine;
#[cfg(feature = "cli")]
pub mod summary;

use std::time::Duration;

use crate::diagnosis::{Finding, Hazard};
use crate::verdict::{Start, Verdict};

pub use finding::Style;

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
            time: Duration::ZERO,
            checked: None,
            compared: false,
            hazards: Vec::new(),
            untraced: None,
            after_exit: None,
            always_forks: false,
            replay: None,
        }
    }

    pub fn ended(self, verdict: Verdict, detail: String) -> Record {
        Record { verdict, detail, ..self }
    }

    /// Counts another record's runs in, and keeps this one's verdict.
    #[cfg(feature = "cli")]
    pub fn plus(mut self, other: Record) -> Record {
        self.runs += other.runs;
        self.failures += other.failures;
        self.time += other.time;
        if self.hazards.is_empty() {
            self.hazards = other.hazards;
        }
        self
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
