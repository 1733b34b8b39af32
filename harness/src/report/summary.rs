//! A whole run as text: a table for each subject, each distinct finding once, and the count.

use std::collections::HashMap;

use anstyle::Effects;

use super::{Record, Style, frames, rows};

use crate::diagnosis::{Finding, Hazard};
use crate::protocol::Identity;
use crate::text::{self, printable};
use crate::verdict::{Start, Verdict};

/// A subject's label, and what was loaded for it.
pub type Subjects<'a> = [(&'a str, Option<&'a Identity>)];

pub fn render(records: &[Record], subjects: &Subjects, style: Style) -> String {
    let tables = records.chunk_by(|a, b| a.subject == b.subject);
    let mut parts: Vec<String> = tables.map(|records| table(records, subjects, style)).collect();
    let failed = rows(records).flat_map(|row| row.iter().map(move |record| (record, row)));
    let failed =
        failed.filter(|(record, _)| !matches!(record.verdict, Verdict::Pass | Verdict::Skipped));
    for twins in grouped(failed, |(record, _)| signature(record)) {
        let also: Vec<&Record> = twins[1..].iter().map(|(record, _)| *record).collect();
        parts.push(style.finding(twins[0].0, twins[0].1, &also));
    }
    let passed = records.iter().filter(|record| record.verdict == Verdict::Pass);
    let hazards =
        passed.flat_map(|record| record.hazards.iter().map(move |hazard| (record, hazard)));
    for twins in grouped(hazards, |(record, hazard)| (&record.subject, hazard.signature())) {
        let mut records: Vec<&Record> = twins.iter().map(|(record, _)| *record).collect();
        records.dedup_by_key(|record| (&record.case, record.start));
        parts.push(style.hazard(twins[0].1, &records));
    }
    parts.extend(style.untraced(records));
    parts.join("\n")
}

/// `17 pass, 5 deadlock`.
pub fn counts(records: &[Record], style: Style) -> String {
    let mut groups = grouped(records.iter(), |record| record.verdict);
    groups.sort_by_key(|group| group[0].verdict as u8);
    let count = |group: &Vec<&Record>| {
        style.verdict(group[0].verdict, format!("{} {}", group.len(), group[0].verdict))
    };
    groups.iter().map(count).collect::<Vec<_>>().join(", ")
}

/// Groups in the order of their first members.
pub fn grouped<T, K: Eq + std::hash::Hash>(
    items: impl Iterator<Item = T>,
    key: impl Fn(&T) -> K,
) -> Vec<Vec<T>> {
    let (mut index_of, mut groups) = (HashMap::new(), Vec::<Vec<T>>::new());
    for item in items {
        let index = *index_of.entry(key(&item)).or_insert(groups.len());
        if index == groups.len() {
            groups.push(Vec::new());
        }
        groups[index].push(item);
    }
    groups
}

/// What two sightings of the same fault have in common: the place in the code, else the message.
pub fn fault(finding: &Finding) -> (Verdict, String) {
    let Some(stack) = finding.stacks.first() else {
        return (finding.verdict, text::gist(&finding.detail));
    };
    // A spinning thread is somewhere else each time, so addresses are left out.
    let native = frames::native(stack, finding.verdict == Verdict::Crash);
    let native: Vec<_> = native.iter().take(4).map(|f| (&f.function, &f.library)).collect();
    let in_python = stack.native.iter().all(frames::is_glue);
    (
        finding.verdict,
        format!("{native:?} {:?}", frames::python(stack).first().filter(|_| in_python)),
    )
}

fn signature(record: &Record) -> (&str, Verdict, String) {
    let fault = record.finding.as_ref().map_or_else(|| text::gist(&record.detail), |f| fault(f).1);
    // The same refusal from the GPU is another finding if another verb initialised its driver.
    let verbs = record.hazards.iter().filter_map(|hazard| match hazard {
        Hazard::GpuDriver { initialised_in, .. } => initialised_in.as_ref()?.text.split(' ').next(),
        _ => None,
    });
    // A racy case has its own rate to tell.
    let case = record.racing.as_ref().filter(|_| record.runs > 0).map(|_| record.case.as_str());
    (&record.subject, record.verdict, fault + &String::from_iter(verbs.chain(case)))
}

fn table(records: &[Record], subjects: &Subjects, style: Style) -> String {
    const CELL: usize = "wrong-result".len();
    let subject = &records[0].subject;
    let identity = subjects.iter().find(|(label, _)| label == subject).and_then(|(_, id)| *id);
    let version = identity.and_then(|identity| identity.version.as_deref()).unwrap_or_default();
    let mut lines = vec![format!(
        "{}  {}",
        style.paint(Effects::BOLD.into(), printable(subject)),
        printable(version)
    )];
    let used = |start: &Start| records.iter().any(|record| record.start == Some(*start));
    let starts: Vec<Start> = Start::ALL.into_iter().filter(used).collect();
    let width =
        records.iter().map(|record| printable(&record.case).chars().count()).max().unwrap_or(0);
    let titles: String = starts.iter().map(|start| format!("  {start:CELL$}")).collect();
    lines.push(format!("  {:width$}{titles}", ""));
    for row in rows(records) {
        let cell = |&start: &Start| match row.iter().find(|record| record.start == Some(start)) {
            Some(Record { verdict, .. }) => {
                let padding = CELL - verdict.to_string().len();
                format!("  {}{:padding$}", style.verdict(*verdict, verdict), "")
            }
            None => format!("  {:CELL$}", "-"),
        };
        lines.push(format!(
            "  {:width$}{}",
            printable(&row[0].case),
            starts.iter().map(cell).collect::<String>()
        ));
    }
    let skipped = records.iter().filter(|record| record.verdict == Verdict::Skipped);
    for twins in grouped(skipped, |record| &record.detail) {
        lines.push(format!("  skipped: {}", text::shorten(&printable(&twins[0].detail), 600)));
    }
    let clean =
        records.iter().filter(|record| record.verdict == Verdict::Pass && record.racing.is_some());
    for twins in grouped(clean, |record| record.runs) {
        let cases = text::list(twins.iter().map(|record| printable(&record.title())), "and");
        lines.extend(twins[0].confidence().map(|confidence| format!("  {cases}: {confidence}")));
    }
    if records.iter().any(|record| record.checked == Some(false)) {
        lines.push(
            "  results were not checked: this subject did not run what it compiled".to_owned(),
        );
    }
    let mut compared =
        Vec::from_iter(records.iter().filter(|r| r.compared).map(|r| printable(&r.case)));
    compared.dedup();
    if !compared.is_empty() {
        lines.push(format!(
            "  binaries were compared with the control's in {}",
            text::list(compared, "and")
        ));
    }
    lines.iter().map(|line| format!("{}\n", line.trim_end())).collect()
}
