//! The result of one subject, case and start, and how it stands against what was known.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Serialize;

use super::cause::is_same_cause;
use super::cuda::FakeGpu;
use super::exploration::Coverage;
use super::finding::{ClueKind, Finding, Hazard};
use super::outcome::Outcome;
use super::position::Position;
use super::verdict::{Start, Verdict};

/// The cases of the records of `sweep`, of `watch` and of `attach`.
pub const SWEEP: &str = "sweep";
pub const WATCH: &str = "watch";
pub const ATTACH: &str = "attach";

/// A finding that a project expects. For a gap, the verdict is `inconclusive` and the cause its kind.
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

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Standing {
    Passed,
    Known,
    /// A finding, where none or another was known.
    Failed,
    /// A pass, where a finding was known and the case is not racy.
    UnexpectedPass,
    /// A gap that was not known, and no such finding.
    Inconclusive,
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
    /// None where forkcheck starts no child of its own choice: in `watch`, `attach` and `explore`.
    pub start: Option<Start>,
    pub outcome: Outcome,
    /// The attempts in which the case's fault never fired. They are not among the runs.
    pub unfired: usize,
    /// The number of the run whose verdict it carries.
    pub first_run: usize,
    pub racing: Option<Racing>,
    /// Present if a sweep or an exploration chose the runs.
    pub coverage: Option<Coverage>,
    pub known: Vec<KnownFinding>,
    pub remedy: Option<String>,
    pub time: Duration,
    /// How long one run takes that meets no fault, as far as that is known. No report stores this.
    pub usual_time: Option<Duration>,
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
            outcome: Outcome::skipped(""),
            unfired: 0,
            first_run: 0,
            racing: None,
            coverage: None,

            known: Vec::new(),
            remedy: None,
            time: Duration::ZERO,
            usual_time: None,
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
        Record::new("", "", None).with(Outcome::showing(finding.clone()))
    }

    pub fn with(self, outcome: Outcome) -> Record {
        Record { outcome, ..self }
    }

    pub fn verdict(&self) -> Verdict {
        self.outcome.verdict()
    }

    /// The sum of two records' runs. The first failure speaks for all, in the order of beginning.
    pub fn plus(self, other: Record) -> Record {
        let mut both = [self, other];
        let rank = |record: &Record| match record.verdict() {
            Verdict::Broken => 0,
            verdict if verdict.is_finding() => 1,
            Verdict::Skipped if record.unfired == 0 => 2,
            Verdict::Inconclusive => 3,
            Verdict::Pass => 4,
            _ => 5,
        };
        both.sort_by_key(|record| (rank(record), record.first_run));
        let [mut sum, other] = both;
        sum.outcome = sum.outcome.plus(other.outcome);
        sum.unfired += other.unfired;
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

    pub fn known_as(&self, verdict: Verdict, cause: &str) -> Option<&KnownFinding> {
        self.known.iter().find(|known| known.covers((verdict, Some(cause))))
    }

    /// Whether one of the runs had this known finding or gap.
    pub fn shows(&self, known: &KnownFinding) -> bool {
        self.outcome.entries().into_iter().any(|entry| known.covers(entry))
    }

    /// Whether a fault that the runs did not show may be there all the same.
    pub fn may_miss_faults(&self) -> bool {
        self.is_partial() || !self.outcome.gaps().is_empty()
    }

    /// Whether the runs were left to chance, or were only some of those that the check has.
    pub fn is_partial(&self) -> bool {
        self.racing.is_some() || self.coverage.as_ref().is_some_and(|coverage| !coverage.is_whole)
    }

    pub fn standing(&self) -> Standing {
        let is_known = |entry| self.known.iter().any(|known| known.covers(entry));
        let expects_finding = self.known.iter().any(|known| known.verdict != Verdict::Inconclusive);
        match self.verdict() {
            Verdict::Skipped => Standing::Skipped,
            Verdict::Broken => Standing::Broken,
            Verdict::Pass if expects_finding && !self.is_partial() => Standing::UnexpectedPass,
            Verdict::Pass => Standing::Passed,
            _ if !self.outcome.distinct_failures().into_iter().all(is_known) => Standing::Failed,
            _ if !self.outcome.entries().into_iter().all(is_known) => Standing::Inconclusive,
            _ => Standing::Known,
        }
    }

    /// Whether `watch` or `attach` made the record, which then stands for one process of a job.
    pub fn is_of_users_process(&self) -> bool {
        self.start.is_none() && [WATCH, ATTACH].contains(&self.case.as_str())
    }

    /// Whether it is the first record of a command that `check` has run.
    pub fn opens_check(&self) -> bool {
        self.case == WATCH && self.coverage.is_some()
    }

    pub fn has_clue(&self, kind: ClueKind) -> bool {
        self.outcome.finding.iter().flat_map(|finding| &finding.clues).any(|clue| clue.kind == kind)
    }

    /// Whether it says where the ranks of a job are.
    pub fn has_ranks(&self) -> bool {
        self.outcome.finding.iter().any(|finding| Position::has_ranks(&finding.positions))
    }

    /// Whether a reader must be told of it.
    pub fn is_news(&self) -> bool {
        !matches!(self.standing(), Standing::Passed | Standing::Known | Standing::Skipped)
    }
}

/// The records of one subject and case, a start each. `records` has them side by side.
pub fn rows(records: &[Record]) -> impl Iterator<Item = &[Record]> {
    records.chunk_by(|a, b| a.subject == b.subject && a.case == b.case)
}
