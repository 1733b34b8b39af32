//! What some runs have shown. A pass is made only here, from a statement of what they covered.

use indexmap::IndexSet;

use super::finding::Finding;
use super::gap::Gap;
use super::verdict::Verdict;

/// What a check has tried, and what it should have seen or tried and did not.
pub struct Covered {
    pub runs: usize,
    pub gaps: Vec<Gap>,
}

/// The runs that failed with one cause.
#[derive(Clone, Debug)]
pub struct FailedRuns {
    pub cause: String,
    pub runs: usize,
    pub finding: Finding,
}

impl FailedRuns {
    pub fn once(finding: Finding) -> FailedRuns {
        FailedRuns { cause: finding.cause(), runs: 1, finding }
    }
}

/// The first failure gives the verdict, the detail, the finding and the cause.
#[derive(Clone, Debug)]
pub struct Outcome {
    verdict: Verdict,
    gaps: Vec<Gap>,
    pub detail: String,
    pub finding: Option<Finding>,
    /// See [`Finding::cause`]. A watched command and a report of the first release have none.
    pub cause: Option<String>,
    pub runs: usize,
    pub failures: usize,
    /// The findings of the other runs, where they differ from the first.
    pub other_verdicts: Vec<Verdict>,
    pub other_failures: Vec<FailedRuns>,
}

impl Outcome {
    /// With no failure, this is a pass only if something ran and nothing was missed.
    pub fn of(covered: Covered, failures: impl IntoIterator<Item = FailedRuns>) -> Outcome {
        let failed = failures.into_iter().map(|FailedRuns { cause, runs, finding }| Outcome {
            cause: Some(cause),
            failures: runs,
            ..Outcome::showing(finding)
        });
        let clean = if covered.runs > 0 { Verdict::Pass } else { Verdict::Skipped };
        let mut outcome = failed.reduce(Outcome::plus).unwrap_or(Outcome::of_no_run(clean, ""));
        outcome.runs = covered.runs.max(outcome.failures);
        outcome.with_gaps(covered.gaps)
    }

    fn of_no_run(verdict: Verdict, detail: &str) -> Outcome {
        Outcome {
            verdict,
            gaps: Vec::new(),
            detail: detail.to_owned(),
            finding: None,
            cause: None,
            runs: 0,
            failures: 0,
            other_verdicts: Vec::new(),
            other_failures: Vec::new(),
        }
    }

    pub fn skipped(why: &str) -> Outcome {
        Outcome::of_no_run(Verdict::Skipped, why)
    }

    /// `finding` is that of the control, if one has failed.
    pub fn broken(why: &str, finding: Option<Finding>) -> Outcome {
        Outcome { finding, ..Outcome::of_no_run(Verdict::Broken, why) }
    }

    /// A finding that belongs to no counted run.
    pub fn showing(finding: Finding) -> Outcome {
        let outcome = Outcome::of_no_run(finding.verdict, &finding.detail);
        Outcome { finding: Some(finding), ..outcome }
    }

    /// A finding in a user's own process, which is seen once and has no cause to be known by.
    pub fn observed(finding: Finding) -> Outcome {
        let failures = usize::from(finding.verdict.is_finding());
        Outcome { runs: 1, failures, ..Outcome::showing(finding) }
    }

    /// One run of a user's command that has failed by its own account, with no evidence.
    pub fn ended_badly(was_killed: bool, detail: &str) -> Outcome {
        let verdict = if was_killed { Verdict::Crash } else { Verdict::Error };
        Outcome { runs: 1, failures: 1, ..Outcome::of_no_run(verdict, detail) }
    }

    /// The verdict that a report holds. Only the reader of reports calls this.
    pub fn stored(verdict: Verdict, detail: &str, gaps: Vec<Gap>) -> Outcome {
        Outcome { gaps, ..Outcome::of_no_run(verdict, detail) }
    }

    /// Keeps the first gap of each kind. A gap makes a pass or a skip inconclusive.
    pub fn with_gaps(mut self, gaps: impl IntoIterator<Item = Gap>) -> Outcome {
        for gap in gaps {
            if self.gaps.iter().all(|old| old.kind != gap.kind) {
                self.gaps.push(gap);
            }
        }
        if let Some(first) = self.gaps.first()
            && matches!(self.verdict, Verdict::Pass | Verdict::Skipped)
        {
            (self.verdict, self.detail) = (Verdict::Inconclusive, first.detail.clone());
        }
        self
    }

    pub fn verdict(&self) -> Verdict {
        self.verdict
    }

    pub fn gaps(&self) -> &[Gap] {
        &self.gaps
    }

    /// The findings alone, for a report that tells the gaps apart from them.
    pub fn findings_alone(&self) -> Option<Outcome> {
        self.verdict.is_finding().then(|| Outcome { gaps: Vec::new(), ..self.clone() })
    }

    /// The sum of two outcomes. The first must be the one whose verdict counts for more.
    pub(super) fn plus(mut self, other: Outcome) -> Outcome {
        for verdict in other.faults() {
            if !self.faults().contains(&verdict) {
                self.other_verdicts.push(verdict);
            }
        }
        other.failed_runs().into_iter().for_each(|failed| self.add_failure(failed));
        self.runs += other.runs;
        self.failures += other.failures;
        self.with_gaps(other.gaps)
    }

    fn add_failure(&mut self, new: FailedRuns) {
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

    /// Each failure that has a finding and a cause, the first one too.
    pub fn failed_runs(&self) -> Vec<FailedRuns> {
        let of_others: usize = self.other_failures.iter().map(|other| other.runs).sum();
        let first = self
            .finding
            .clone()
            .zip(self.cause.clone())
            .map(|(finding, cause)| FailedRuns { cause, runs: self.failures - of_others, finding });
        first.into_iter().chain(self.other_failures.iter().cloned()).collect()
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

    /// The verdict and the cause by which `forkcheck.toml` knows each failure and each gap.
    pub fn entries(&self) -> Vec<(Verdict, Option<&str>)> {
        let gaps = self.gaps.iter().map(|gap| (Verdict::Inconclusive, Some(&*gap.kind)));
        self.distinct_failures().into_iter().chain(gaps).collect()
    }

    /// Each kind of finding that the runs gave.
    pub fn faults(&self) -> Vec<Verdict> {
        let all = [self.verdict].into_iter().chain(self.other_verdicts.iter().copied());
        IndexSet::<_>::from_iter(all.filter(|verdict| verdict.is_finding())).into_iter().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::GapKind;

    #[test]
    fn only_runs_with_no_gap_and_no_failure_pass() {
        let gap = GapKind { name: "kind", remedy: "" }.gap("missed");
        let failure = FailedRuns::once(Finding::new(Verdict::Crash, "child", String::new()));
        for (runs, has_gap, fails, expected) in [
            (1, false, false, Verdict::Pass),
            (0, false, false, Verdict::Skipped),
            (1, true, false, Verdict::Inconclusive),
            (0, true, false, Verdict::Inconclusive),
            (1, true, true, Verdict::Crash),
        ] {
            let covered = Covered { runs, gaps: Vec::from_iter(has_gap.then(|| gap.clone())) };
            let outcome = Outcome::of(covered, fails.then(|| failure.clone()));
            assert_eq!((outcome.verdict(), outcome.gaps().len()), (expected, has_gap.into()));
        }
    }
}
