//! The result of one subject, case and start, and how it stands against what was known.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Serialize;

use super::cause::is_same_cause;
use super::cuda::FakeGpu;
use super::exploration::Coverage;
use super::finding::{ClueKind, Finding, Hazard};
use super::verdict::{Start, Verdict};

/// A finding that a project expects.
#[derive(Clone, Debug)]
pub struct KnownFinding {
    pub verdict: Verdict,
    /// With none, any finding of that verdict is known.
    pub cause: Option<String>,
    pub reason: String,
}

impl KnownFinding {
    /// The finding that `Suite::expect` asserts with this verdict.
    pub fn expected(verdict: Verdict) -> Option<KnownFinding> {
        let reason = "by `Suite::expect`".to_owned();
        (verdict != Verdict::Pass).then_some(KnownFinding { verdict, cause: None, reason })
    }
    pub fn covers(&self, (verdict, cause): (Verdict, Option<&str>)) -> bool {
        let causes = self.cause.as_deref().zip(cause);
        self.verdict == verdict && causes.is_none_or(|(known, seen)| is_same_cause(known, seen))
    }
}

/// A failure of some runs whose cause is not that of the first.
#[derive(Clone, Debug)]
pub struct OtherFailure {
    pub cause: String,
    pub runs: usize,
    pub finding: Finding,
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
#[derive(Clone, Debug, Default)]
pub struct Racing {
    pub seed: u64,
    /// What each run aimed at, by its number.
    pub moments: BTreeMap<usize, f64>,
    /// If each run took the next place among the operations on the cache: how many there are.
    pub places: Option<usize>,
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
    /// See [`Finding::cause`]. A report of the first release has none.
    pub cause: Option<String>,
    pub runs: usize,
    pub failures: usize,
    /// The attempts in which the case's fault never fired. They are not among the runs.
    pub unfired: usize,
    /// The number of the run whose verdict it carries.
    pub first_run: usize,
    pub racing: Option<Racing>,
    /// Present if the runs were chosen by an exploration.
    pub coverage: Option<Coverage>,
    /// The findings of its other runs, where they differ.
    pub other_verdicts: Vec<Verdict>,
    pub other_failures: Vec<OtherFailure>,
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
    /// Present if the GPU was faked.
    pub fake_gpu: Option<FakeGpu>,
    /// The step in which a forked process ran its exit handlers, before the finding.
    pub after_exit: Option<usize>,
    /// Whether the case forks a child whatever its start.
    pub always_forks: bool,

    pub replay: Option<String>,
    /// The file that the case was read from, as it was typed. A built-in case has none.
    pub case_file: Option<String>,
}

impl Record {
    /// A record of no run, and so no pass.
    pub fn new(subject: &str, case: &str, start: Option<Start>) -> Record {
        Record {
            subject: subject.to_owned(),
            case: case.to_owned(),
            start,
            verdict: Verdict::Skipped,
            detail: String::new(),
            finding: None,
            cause: None,
            unfired: 0,
            other_failures: Vec::new(),
            runs: 0,
            failures: 0,
            first_run: 0,
            racing: None,
            coverage: None,
            other_verdicts: Vec::new(),
            known: Vec::new(),
            remedy: None,
            time: Duration::ZERO,
            checked: None,
            compared: false,
            hazards: Vec::new(),
            untraced: None,
            fake_gpu: None,
            after_exit: None,
            always_forks: false,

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

    /// The record of one run that failed.
    pub fn failed(self, finding: Finding, cause: String) -> Record {
        let record = self.ended(finding.verdict, finding.detail.clone());
        Record { runs: 1, failures: 1, finding: Some(finding), cause: Some(cause), ..record }
    }

    /// The sum of two records' runs. The first failure speaks for all, in the order of beginning.
    pub fn plus(self, other: Record) -> Record {
        let mut both = [self, other];
        let rank = |record: &Record| match record.verdict {
            Verdict::Broken => 0,
            verdict if verdict.is_finding() => 1,
            Verdict::Skipped if record.unfired == 0 => 2,
            Verdict::Pass => 3,
            _ => 4,
        };
        both.sort_by_key(|record| (rank(record), record.first_run));
        let [mut sum, mut other] = both;
        for verdict in other.faults() {
            if !sum.faults().contains(&verdict) {
                sum.other_verdicts.push(verdict);
            }
        }
        let runs =
            other.failures - other.other_failures.iter().map(|failure| failure.runs).sum::<usize>();
        let first = other.finding.take().zip(other.cause.take());
        let first = first.map(|(finding, cause)| OtherFailure { cause, runs, finding });
        first.into_iter().chain(other.other_failures).for_each(|failure| sum.add_failure(failure));
        sum.unfired += other.unfired;
        sum.runs += other.runs;
        sum.failures += other.failures;
        sum.time += other.time;
        if sum.hazards.is_empty() {
            sum.hazards = other.hazards;
        }
        if let Some((sum, other)) = sum.racing.as_mut().zip(other.racing) {
            sum.moments.extend(other.moments);
            sum.places = sum.places.or(other.places);
        }
        sum
    }

    fn add_failure(&mut self, new: OtherFailure) {
        let is_same =
            |verdict, cause: &String| verdict == new.finding.verdict && *cause == new.cause;
        let is_first = self.cause.as_ref().is_some_and(|cause| is_same(self.verdict, cause));
        let same =
            self.other_failures.iter_mut().find(|old| is_same(old.finding.verdict, &old.cause));
        match (self.finding.as_mut().filter(|_| is_first), same) {
            (Some(first), _) => {
                first.observation = first.observation.take().or(new.finding.observation)
            }
            (None, Some(same)) => same.runs += new.runs,
            (None, None) => self.other_failures.push(new),
        }
    }

    /// The verdict and the cause of each distinct failure.
    pub fn distinct_failures(&self) -> Vec<(Verdict, Option<&str>)> {
        let first = self.verdict.is_finding().then_some((self.verdict, self.cause.as_deref()));
        let others =
            self.other_failures.iter().map(|other| (other.finding.verdict, Some(&*other.cause)));
        let mut all = Vec::from_iter(first.into_iter().chain(others));
        // A report of the first release has only the verdicts of the others.
        for &verdict in &self.other_verdicts {
            if all.iter().all(|(seen, _)| *seen != verdict) {
                all.push((verdict, None));
            }
        }
        all
    }

    /// The finding of each distinct failure.
    pub fn findings(&self) -> impl Iterator<Item = &Finding> {
        self.finding.iter().chain(self.other_failures.iter().map(|other| &other.finding))
    }

    /// Whether one of the runs had this known finding.
    pub fn shows(&self, known: &KnownFinding) -> bool {
        self.distinct_failures().into_iter().any(|failure| known.covers(failure))
    }

    /// Each kind of finding that the runs gave.
    pub fn faults(&self) -> Vec<Verdict> {
        let all = [self.verdict].into_iter().chain(self.other_verdicts.iter().copied());
        all.filter(|verdict| verdict.is_finding()).collect()
    }

    /// Whether a fault that the runs did not show may be there all the same.
    pub fn may_miss_faults(&self) -> bool {
        self.racing.is_some() || self.coverage.as_ref().is_some_and(|coverage| !coverage.is_whole)
    }

    pub fn standing(&self) -> Standing {
        let is_known = |failure| self.known.iter().any(|known| known.covers(failure));
        match self.verdict {
            Verdict::Skipped => Standing::Skipped,
            Verdict::Broken => Standing::Broken,
            Verdict::Pass if self.known.is_empty() || self.may_miss_faults() => Standing::Passed,
            Verdict::Pass => Standing::UnexpectedPass,
            _ if self.distinct_failures().into_iter().all(is_known) => Standing::Known,
            _ => Standing::Failed,
        }
    }

    pub fn has_clue(&self, kind: ClueKind) -> bool {
        self.finding.iter().flat_map(|finding| &finding.clues).any(|clue| clue.kind == kind)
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
