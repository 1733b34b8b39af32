//! The summary of a command that `check` has run: what it did, and a line for each check.

use anstyle::Effects;
use indexmap::IndexSet;

use super::cuda;
use super::style::{Style, WIDTH};
use crate::model::{EXPLORE_PREFIX, Hazard, Record, Run, SWEEP, Standing, Verdict, WATCH};
use crate::text::{self, grouped, printable};

/// What a user would call a check.
fn title(record: &Record) -> &str {
    match record.case.as_str() {
        WATCH => "forks and CUDA",
        SWEEP => "locks at a fork",
        case if case.ends_with("-nfs") || case.ends_with("-nolock") => "shared cache, NFS",
        case if case.starts_with(EXPLORE_PREFIX) => "shared cache",
        case => case,
    }
}

/// Orders records by how much they should worry a reader, the worst first.
pub fn urgency(record: &Record) -> impl Ord + use<> {
    let standing = match record.standing() {
        Standing::Failed => 0,
        Standing::Broken | Standing::UnexpectedPass => 1,
        Standing::Inconclusive => 2,
        Standing::Known => 3,
        Standing::Passed => 4,
        Standing::Skipped => 5,
    };
    let gravest = record.outcome.faults().into_iter().map(Verdict::gravity).max();
    (standing, std::cmp::Reverse(gravest))
}

impl Run {
    /// How a checked command stands as one test.
    pub fn standing_as_test(&self) -> Standing {
        match self.records.iter().min_by_key(|record| urgency(record)) {
            _ if self.records.iter().any(|record| self.denies(record)) => Standing::Failed,
            Some(worst) if self.why_incomplete().is_none() => worst.standing(),
            _ => Standing::Broken,
        }
    }
}

/// What the records of one check have tried, or why they have not.
fn extent(records: &[&Record]) -> String {
    let noun = |record: &Record| match record.case.split('-').nth(1) {
        Some("race") => "race",
        Some("kill") => "kill",
        _ => "error",
    };
    let first = records[0];
    match (&first.coverage, first.case.as_str()) {
        (_, WATCH) => String::new(),
        (Some(coverage), SWEEP) if first.outcome.runs > 0 => coverage.summary.clone(),
        (Some(_), _) if records.iter().any(|record| record.outcome.runs > 0) => {
            Vec::from_iter(records.iter().map(|it| text::count(it.outcome.runs, noun(it))))
                .join(", ")
        }
        _ if first.outcome.gaps().is_empty() => first.outcome.detail.clone(),
        _ => "not tried".to_owned(),
    }
}

/// One check's line in the summary.
pub struct CheckRow<'a> {
    pub title: String,
    /// The check's most worrying record.
    pub record: &'a Record,
    /// That record's most worrying fault or gap.
    pub worst: Record,
    pub extent: String,
}

/// `records` are those of one command.
pub fn check_rows(records: &[Record]) -> impl Iterator<Item = CheckRow<'_>> {
    grouped(records, |it| title(it)).into_iter().map(|check| {
        let parts = check.iter().flat_map(|&it| it.parts().into_iter().map(move |part| (it, part)));
        let worst = parts.min_by_key(|(_, part)| urgency(part));
        let (record, worst) = worst.expect("a check has a record");
        CheckRow {
            title: printable(title(record)),
            record,
            worst,
            extent: printable(&extent(&check)),
        }
    })
}

impl Style {
    fn check_row(self, CheckRow { title, worst, extent, .. }: CheckRow) -> String {
        let cell = worst.cell();
        let gap = " ".repeat("inconclusive".len().saturating_sub(cell.len()));
        format!("  {title:17}  {}{gap}  {extent}", self.standing(&worst, cell))
            .trim_end()
            .to_owned()
    }

    /// A hazard has failed no run, so it gets one line.
    fn brief_hazard(self, hazard: &Hazard) -> Option<String> {
        match hazard {
            Hazard::Cache { detail, .. } => Some(text::shorten(detail, WIDTH)),
            _ => self.harmless_hazard(hazard),
        }
    }

    /// The lines below the checks: their gaps, what is known, and their hazards.
    pub(super) fn check_notes(self, records: &[Record], tells_hazards: bool) -> Vec<String> {
        let mut notes = Vec::new();
        let gaps = records.iter().flat_map(|record| {
            let is_new = |kind: &str| record.known_as(Verdict::Inconclusive, kind).is_none();
            record.outcome.gaps().iter().filter(move |gap| is_new(&gap.kind))
        });
        for twins in grouped(gaps, |gap| &gap.kind) {
            let details = IndexSet::<&str>::from_iter(twins.iter().map(|gap| &*gap.detail));
            notes.push((
                "gap",
                format!("{}; {}", Vec::from_iter(details).join("; "), twins[0].remedy),
            ));
        }
        let known = records.iter().flat_map(|it| it.known.iter().filter(|known| it.shows(known)));
        notes.extend(known.map(|known| ("known", format!("{}: {}", known.verdict, known.reason))));
        // The hazards of a watched run that has failed are part of its evidence.
        let apart = records.iter().filter(|it| it.case != WATCH || !it.verdict().is_finding());
        let hazards = apart.flat_map(|record| &record.hazards).filter(|_| tells_hazards);
        notes.extend(hazards.filter_map(|it| Some(("hazard", self.brief_hazard(it)?))));
        let fakes = records.iter().filter_map(|record| record.fake_gpu.as_ref());
        notes.extend(fakes.flat_map(cuda::caveats).map(|caveat| ("note", caveat)));
        let line = |(word, note): (&str, String)| {
            format!("  {}: {}", self.warning(word), printable(&note))
        };
        IndexSet::<_>::from_iter(notes).into_iter().map(line).collect()
    }

    /// `records` are those of one command, the first run's first.
    pub(super) fn check_summary(self, records: &[Record], run: &Run) -> String {
        let subject = &records[0].subject;
        let heading = self.paint(Effects::BOLD.into(), printable(&text::shorten(subject, WIDTH)));
        let mut lines =
            vec![format!("{heading}  {}", printable(&run.versions(subject).join(", ")))];
        lines.extend(records[0].coverage.iter().map(|coverage| printable(&coverage.summary)));
        lines.extend(check_rows(records).map(|row| self.check_row(row)));
        lines.extend(self.check_notes(records, !self.verbose && !run.denies_hazards));
        lines.iter().map(|line| format!("{}\n", line.trim_end())).collect()
    }
}
