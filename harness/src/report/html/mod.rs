//! A run as one page that needs nothing else, and runs no script.

mod checked;
mod finding;
mod schedule;
mod timeline;

use std::collections::HashMap;

use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::parts::Part;
use super::style::Style;
use super::summary;
use crate::model::{Record, Run, Standing, Verdict};
use crate::text::{self, grouped, printable};
use finding::class;

fn has_section(record: &Record) -> bool {
    !matches!(record.standing(), Standing::Passed | Standing::Skipped)
}

/// The id of the section of a record's first part.
fn anchor(run: &Run, record: &Record) -> String {
    format!("result-{}", run.records.element_offset(record).unwrap_or_default())
}

pub fn render(run: &Run) -> String {
    let counts = summary::counts(run, Style::default());
    let mut findings = summary::distinct_parts(run);
    findings.retain(|twins| has_section(&twins[0].record));
    findings.sort_by_key(|twins| !twins[0].record.is_news());
    // Each part has an id, and a record's cell leads to that of its first.
    let mut numbers = HashMap::<String, usize>::new();
    let mut id_of = |part: &Part| {
        let id = anchor(run, part.whole);
        match *numbers.entry(id.clone()).and_modify(|number| *number += 1).or_default() {
            0 => id,
            number => format!("{id}-{number}"),
        }
    };
    let findings =
        findings.iter().map(|twins| (Vec::from_iter(twins.iter().map(&mut id_of)), twins));
    let findings = Vec::from_iter(findings);
    let hazards = summary::hazards(run, Style::default());
    let machine =
        [&run.machine.kernel, &run.machine.libc, &run.machine.driver].into_iter().flatten();
    let machine = Vec::from_iter(machine.chain(&run.machine.gpus).map(|fact| printable(fact)));
    let (checked, others): (Vec<_>, Vec<_>) = run.by_subject().partition(|it| it[0].opens_check());
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy"
                    content="default-src 'none'; style-src 'unsafe-inline'";
                title { "forkcheck: " (counts) }
                style { (PreEscaped(include_str!("page.css"))) }
            }
            body {
                header {
                    h1 { "forkcheck" }
                    p.counts { (counts) strong { (summary::caveat_suffix(run)) } }
                    p.quiet { (machine.join(" · ")) }
                }
                main {
                    @for records in &checked { (checked::summary(run, records)) }
                    @if !others.is_empty() { (matrix(run, &others)) }
                    @for records in &others { (notes(run, records)) }
                    @for text in summary::unjudged_ranks(run, Style::default()) { pre { (text) } }
                    @if !findings.is_empty() { h2 { "Findings" } }
                    @for (ids, twins) in findings {
                        @for id in &ids[1..] { a id=(id) {} }
                        (finding::section(&ids[0], twins))
                    }
                    @if !hazards.is_empty() { h2 { "Hazards" } }
                    @for (_, text) in hazards { pre { (text) } }
                }
            }
        }
    };
    page.into_string()
}

/// `subjects` has the records of each subject.
fn matrix(run: &Run, subjects: &[&[Record]]) -> Markup {
    let columns = Vec::from_iter(
        subjects.iter().map(|records| (&records[0].subject, summary::starts(records))),
    );
    let all = || subjects.iter().copied().flatten();
    let has_starts = all().any(|record| record.start.is_some());
    html! {
        div.scroll tabindex="0" { table.matrix {
            thead {
                tr {
                    th rowspan=[has_starts.then_some(2)] scope="col" { "case" }
                    @for (subject, starts) in &columns {
                        th colspan=(starts.len()) scope="colgroup" { (printable(subject)) }
                    }
                }
                @if has_starts {
                    tr { @for start in columns.iter().flat_map(|(_, starts)| starts) {
                        th.quiet scope="col" { @if let Some(start) = start { (start) } }
                    } }
                }
            }
            tbody { @for records in grouped(all(), |record| &record.case) {
                tr {
                    th scope="row" { (printable(&records[0].case)) }
                    @for (subject, starts) in &columns { @for start in starts {
                        @let is_here = |r: &&Record| r.subject == **subject && r.start == *start;
                        (cell(run, records.iter().copied().find(is_here)))
                    } }
                }
            } }
        } }
    }
}

fn cell(run: &Run, record: Option<&Record>) -> Markup {
    let Some(record) = record else {
        return html! { td {} };
    };
    let hint = (record.verdict() == Verdict::Skipped).then(|| printable(&record.outcome.detail));
    html! {
        td class=(class(record)) title=[hint.or(record.confidence())] {
            @if has_section(record) {
                a href={ "#" (anchor(run, record)) } { (record.cell()) }
            } @else {
                (record.cell())
            }
            @if record.rate().is_some() {
                " " small {
                    @if record.outcome.failures > 0 { (record.outcome.failures) " of " }
                    (text::count(record.outcome.runs, "run"))
                }
            }
        }
    }
}

fn notes(run: &Run, records: &[Record]) -> Markup {
    let subject = &records[0].subject;
    let path = run.identity(subject).and_then(|identity| identity.path.as_deref());
    let python =
        run.identity(subject).and_then(|it| Some(format!("Python {}", it.python.as_ref()?)));
    let version = Some(run.version(subject)).filter(|version| !version.is_empty());
    let version = Vec::from_iter(version.into_iter().chain(python.as_deref())).join(", ");
    html! {
        h3 {
            (printable(subject)) " "
            span.quiet title=[path.map(printable)] { (printable(&version)) }
        }
        ul.notes { @for note in summary::notes(records) { li { (printable(&note)) } } }
    }
}
