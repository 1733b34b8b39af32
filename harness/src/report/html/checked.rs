//! The summary of a command that `check` has run.

use maud::{Markup, html};

use super::finding::class;
use super::{anchor, has_section};
use crate::model::{Record, Run};
use crate::report::checked::check_rows;
use crate::report::style::Style;
use crate::text::printable;

/// `records` are those of one command, the first run's first.
pub fn summary(run: &Run, records: &[Record]) -> Markup {
    let subject = &records[0].subject;
    html! {
        h3 { (printable(subject)) " " span.quiet { (printable(&run.versions(subject).join(", "))) } }
        @if let Some(coverage) = &records[0].coverage { p { (printable(&coverage.summary)) } }
        div.scroll tabindex="0" { table.matrix { tbody { @for row in check_rows(records) {
            tr {
                th scope="row" { (row.title) }
                td class=(class(&row.worst)) {
                    @if has_section(row.record) {
                        a href={ "#" (anchor(run, row.record)) } { (row.worst.cell()) }
                    } @else {
                        (row.worst.cell())
                    }
                }
                td.quiet { (row.extent) }
            }
        } } } }
        ul.notes { @for note in Style::default().check_notes(records, false) { li { (note.trim()) } } }
    }
}
