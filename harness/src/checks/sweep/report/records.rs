//! A sweep as the records of a run, for known findings and JUnit.

use super::{describe, verdict, why_skipped};
use crate::checks::sweep::site::{Site, SweepReport, SweepScope};
use crate::model::{Finding, KnownFinding, LoadedSubject, Racing, Record, Run, Start, Verdict};

impl SweepReport {
    /// The name by which `forkcheck.toml` knows the sweep.
    fn case(&self) -> &'static str {
        if self.scope == SweepScope::FirstCompiles { "sweep-cold" } else { "sweep" }
    }

    fn blank(&self, case: &str) -> Record {
        Record::new(&self.subject, case, Some(Start::Fork))
    }

    fn run_of(&self, records: Vec<Record>) -> Run {
        let loaded =
            LoadedSubject { subject: self.subject.clone(), identity: self.identity.clone() };
        Run { records, subjects: vec![loaded], ..Run::default() }
    }

    pub(super) fn known_as(&self, finding: &Finding, cause: &str) -> Option<&KnownFinding> {
        self.known.iter().find(|known| known.covers((finding.verdict, Some(cause))))
    }

    /// The whole sweep as one record, with a distinct failure for each lock. Unless the sweep
    /// `is_whole`, a known finding that it lacks may only have been left untried, as in a racy case.
    pub fn as_one_record(&self, is_whole: bool) -> Run {
        let blank = self.blank(self.case());
        let failed = |finding: &Finding, cause| blank.clone().failed(finding.clone(), cause);
        let unaimed = self.unaimed.iter().map(|finding| failed(finding, finding.cause()));
        let locks = self.locks();
        let failures =
            unaimed.chain(locks.iter().map(|lock| failed(lock.finding, lock.cause.clone())));
        let passed = Record { runs: 1, ..blank.clone().ended(Verdict::Pass, String::new()) };
        let record = failures.reduce(Record::plus).unwrap_or(passed);
        let racing = (!is_whole).then(Racing::default);
        self.run_of(vec![Record { known: self.known.clone(), racing, ..record }])
    }

    /// A record for each site, and one for the sweep itself if no site tells how that stands.
    /// `unfinished` says why the sweep did not get to its end.
    pub fn site_by_site(&self, whole: &Record, unfinished: Option<&str>) -> Run {
        let locks = self.locks();
        let failed = |blank: Record, finding: &Finding, cause: String| Record {
            known: Vec::from_iter(self.known_as(finding, &cause).cloned()),
            ..blank.failed(finding.clone(), cause)
        };
        let of_site = |site: &Site| {
            let blank = self.blank(&format!("{} {}", site.id, describe(site)));
            let lock = locks.iter().find(|lock| lock.sites.iter().any(|other| other.id == site.id));
            let record = match site.finding.as_ref().zip(lock) {
                Some((finding, lock)) => failed(blank, finding, lock.cause.clone()),
                None => {
                    blank.ended(verdict(site), why_skipped(site).unwrap_or_default().to_owned())
                }
            };
            Record { replay: Some(self.replay(site)), ..record }
        };
        let blank = Record { replay: Some(self.command_with("")), ..self.blank(self.case()) };
        let own = match (unfinished, &self.unaimed) {
            (Some(why), _) => Some(blank.ended(Verdict::Broken, why.to_owned())),
            (None, Some(finding)) => Some(failed(blank, finding, finding.cause())),
            (None, None) => (whole.verdict == Verdict::Pass).then(|| whole.clone()),
        };
        self.run_of(self.sites.iter().map(of_site).chain(own).collect())
    }
}
