//! The parts that a report tells one by one: a record's findings, and then its gaps.

use crate::model::{Covered, FailedRuns, KnownFinding, Outcome, Record, Run, Verdict};

pub struct Part<'a> {
    /// The record with only this part of its outcome.
    pub record: Record,
    pub whole: &'a Record,
    /// The same case's other starts.
    pub row: &'a [Record],
}

impl Run {
    pub fn parts(&self) -> impl Iterator<Item = Part<'_>> {
        let of_record = |(whole, row): (_, _)| {
            Record::parts(whole).into_iter().map(move |record| Part { record, whole, row })
        };
        self.with_rows().flat_map(of_record)
    }
}

impl Record {
    /// A case's failures are one part, as they are chance ends of one race. A check that chooses its
    /// runs has a part for each cause.
    pub fn parts(&self) -> Vec<Record> {
        let Some(findings) = self.outcome.findings_alone() else { return vec![self.clone()] };
        let mut parts = match self.coverage.is_some() && !findings.other_failures.is_empty() {
            true => findings.failed_runs().into_iter().map(|it| self.with_only(it)).collect(),
            false => vec![self.part(findings, |known| known.verdict != Verdict::Inconclusive)],
        };
        if !self.outcome.gaps().is_empty() {
            let covered = Covered { runs: self.outcome.runs, gaps: self.outcome.gaps().to_vec() };
            let gaps =
                self.part(Outcome::of(covered, []), |it| it.verdict == Verdict::Inconclusive);
            parts.push(Record { remedy: None, replay: None, hazards: Vec::new(), ..gaps });
        }
        parts
    }

    fn with_only(&self, failed: FailedRuns) -> Record {
        let (verdict, replay) = (failed.finding.verdict, failed.finding.replay());
        let outcome = Outcome::of(Covered { runs: self.outcome.runs, gaps: Vec::new() }, [failed]);
        let part = self.part(outcome, |known| known.verdict == verdict);
        Record { replay: replay.or(self.replay.clone()), ..part }.advised(&[])
    }

    fn part(&self, outcome: Outcome, is_about_it: impl Fn(&KnownFinding) -> bool) -> Record {
        let known = self.known.iter().filter(|known| is_about_it(known)).cloned().collect();
        Record { outcome, known, ..self.clone() }
    }
}
