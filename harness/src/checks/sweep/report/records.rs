//! A sweep as the records of a run.

use super::sites::{describe, why_skipped};
use crate::checks::cuda::is_refusal;
use crate::checks::sweep::options::Sweep;
use crate::checks::sweep::site::{Site, SiteProgress, SweepReport, SweepScope};
use crate::model::{
    Coverage, Covered, FailedRuns, FakeGpu, LoadedSubject, Outcome, Record, Run, SWEEP, Start,
    Verdict, unswept,
};
use crate::protocol::SetupError;
use crate::text;

impl SweepReport {
    fn blank(&self, case: &str) -> Record {
        Record::new(&self.subject, case, Some(Start::Fork))
    }

    /// The whole sweep as one record, with a failure for each lock. `done` is how the sweep ended.
    pub fn run(&self, sweep: &Sweep, done: Result<(), SetupError>) -> Run {
        let unfinished = match &done {
            Ok(()) if self.gaps.iter().any(is_refusal) => None,
            Ok(()) => self.want_of_verdict(sweep.site.as_deref()),
            Err(SetupError::Interrupted) => Some("interrupted".to_owned()),
            Err(SetupError::Broken(why, _)) => Some(why.clone()),
            Err(SetupError::Gap(_)) => None,
        };
        let of_locks = self.locks().into_iter().map(|lock| FailedRuns {
            cause: lock.cause,
            runs: lock.sites.len(),
            finding: lock.finding,
        });
        let failures =
            Vec::from_iter(self.unaimed.clone().map(FailedRuns::once).into_iter().chain(of_locks));
        let mut gaps =
            [unswept(self.unaimed_forks, self.sleeping_threads), self.gaps.clone()].concat();
        gaps.extend(self.untried_sites());
        if let Err(SetupError::Gap(gap)) = &done {
            gaps.insert(0, *gap.clone());
        }
        let outcome = match &unfinished {
            Some(why) if failures.is_empty() => Outcome::broken(why, None),
            // With no site, a child has still passed beside an idle thread.
            _ => Outcome::of(Covered { runs: self.tried().max(1), gaps }, failures),
        };
        let (tried, skipped) = (text::count(self.tried(), "site"), self.sites.len() - self.tried());
        // A subject's fault that no site is to blame for ends its sweep.
        let is_cut_short = self.unaimed.is_some() && self.scope != SweepScope::Command;
        let has_deferred = self.count(|site| site.progress == SiteProgress::Deferred) > 0;
        let coverage = Coverage {
            is_complete: unfinished.is_none() && outcome.gaps().is_empty(),
            is_whole: unfinished.is_none()
                && sweep.site.is_none()
                && !is_cut_short
                && !has_deferred,
            summary: match skipped {
                0 if self.scope == SweepScope::Command => format!("{tried} tried"),
                _ => format!("{tried} tried, {skipped} skipped"),
            },
            limits: self.unseen().iter().map(|kind| format!("a sweep cannot see {kind}")).collect(),
        };
        let case = if self.scope == SweepScope::FirstCompiles { "sweep-cold" } else { SWEEP };
        let of_first = outcome.finding.as_ref().and_then(|finding| finding.replay());
        let record = Record {
            coverage: Some(coverage),
            replay: of_first.or(Some(self.command_with(""))),
            time: self.time,
            usual_time: self.usual_time,
            checked: self.results_checked(),
            fake_gpu: self.has_fake_gpu.then(FakeGpu::default),
            ..self.blank(case).with(outcome)
        };
        let loaded =
            LoadedSubject { subject: self.subject.clone(), identity: self.identity.clone() };
        Run {
            records: vec![record.advised(&[])],
            subjects: Vec::from_iter((self.scope != SweepScope::Command).then_some(loaded)),
            interrupted: matches!(done, Err(SetupError::Interrupted)),
            unfinished,
            ..Run::default()
        }
    }

    /// A record for each site, and one for the sweep itself where the sites do not tell how it stands.
    pub(super) fn site_by_site(&self, run: &Run) -> Run {
        let (whole, locks) = (&run.records[0], self.locks());
        let once = || Covered { runs: 1, gaps: Vec::new() };
        let failed = |blank: Record, failure: FailedRuns| Record {
            known: Vec::from_iter(whole.known_as(failure.finding.verdict, &failure.cause).cloned()),
            ..blank.with(Outcome::of(once(), [failure]))
        };
        let of_site = |site: &Site| {
            let blank = self.blank(&format!("{} {}", site.id, describe(site)));
            let lock = locks.iter().find(|lock| lock.sites.iter().any(|other| other.id == site.id));
            let record = match (site.finding.clone().zip(lock), why_skipped(site)) {
                (Some((finding, lock)), _) => {
                    failed(blank, FailedRuns { cause: lock.cause.clone(), runs: 1, finding })
                }
                (None, Some(why)) => blank.with(Outcome::skipped(why)),
                (None, None) => blank.with(Outcome::of(once(), [])),
            };
            Record { replay: Some(self.replay(site)), ..record }
        };
        let blank = Record { replay: Some(self.command_with("")), ..self.blank(&whole.case) };
        let unaimed = self.unaimed.clone().map(FailedRuns::once);
        let own = match (&run.unfinished, unaimed) {
            (Some(why), _) => Some(blank.with(Outcome::broken(why, None))),
            (None, Some(failure)) => {
                let covered = Covered { runs: 1, gaps: whole.outcome.gaps().to_vec() };
                Some(Record {
                    known: whole.known.clone(),
                    ..blank.with(Outcome::of(covered, [failure]))
                })
            }
            (None, None) => whole
                .parts()
                .into_iter()
                .find(|part| matches!(part.verdict(), Verdict::Pass | Verdict::Inconclusive)),
        };
        let records = self.sites.iter().map(of_site).chain(own).collect();
        Run { records, subjects: run.subjects.clone(), ..Run::default() }
    }
}
