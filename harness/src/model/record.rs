//! The result of one subject, case and start, and how it stands against what was known.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Serialize;

use super::finding::{Finding, Hazard};
use super::verdict::{Start, Verdict};

/// A finding that a project expects.
#[derive(Clone, Debug)]
pub struct KnownFinding {
    pub verdict: Verdict,
    pub reason: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Standing {
    Passed,
    Known,
    /// A finding, where none or another was known.
    Failed,
    /// A pass, where a finding was known and the case is not racy.
    UnexpectedPass,
    Skipped,
    Broken,
}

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
    pub known: Vec<KnownFinding>,
    pub remedy: Option<String>,
    pub time: Duration,
    /// Whether the case's `run` steps had a result to check; None if it has no such step.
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
    /// The file that the case was read from, as it was typed. A built-in case has none.
    pub case_file: Option<String>,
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
            case_file: None,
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

    /// Each kind of finding that its runs gave.
    pub fn faults(&self) -> Vec<Verdict> {
        let all = [self.verdict].into_iter().chain(self.other_verdicts.iter().copied());
        all.filter(|verdict| verdict.is_finding()).collect()
    }

    pub fn standing(&self) -> Standing {
        let is_known = |verdict: &Verdict| self.known.iter().any(|known| known.verdict == *verdict);
        match self.verdict {
            Verdict::Skipped => Standing::Skipped,
            Verdict::Broken => Standing::Broken,
            Verdict::Pass if self.known.is_empty() || self.racing.is_some() => Standing::Passed,
            Verdict::Pass => Standing::UnexpectedPass,
            _ if self.faults().iter().all(is_known) => Standing::Known,
            _ => Standing::Failed,
        }
    }

    /// Whether a reader must be told of it.
    pub fn is_news(&self) -> bool {
        matches!(self.standing(), Standing::Failed | Standing::UnexpectedPass | Standing::Broken)
    }
}

/// The records of one subject and case, a start each. `records` has them side by side.
pub fn rows(records: &[Record]) -> impl Iterator<Item = &[Record]> {
    records.chunk_by(|a, b| a.subject == b.subject && a.case == b.case)
}
