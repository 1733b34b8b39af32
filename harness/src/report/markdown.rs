//! A run as Markdown, for a job summary. Whatever a user or a subject wrote goes in as code.

use super::style::Style;
use super::summary;
use crate::model::{Record, Run, Standing, rows};
use crate::text::{self, grouped, printable};

/// GitHub drops a summary of more than 1 MiB.
const FINDINGS_LIMIT: usize = 512 << 10;

/// More backticks than any run of them in the text.
fn fence(text: &str, least: usize) -> String {
    "`".repeat(text.split(|c| c != '`').map(|run| run.len() + 1).fold(least, usize::max))
}

/// For a table's cell.
fn code(text: &str) -> String {
    // A backslash before a bar would undo the bar's escape.
    let text = printable(text).replace("\\|", "\\\\u{7c}").replace('|', "\\|");
    let (fence, gap) = (fence(&text, 1), if text.contains('`') { " " } else { "" });
    format!("{fence}{gap}{text}{gap}{fence}")
}

pub fn block(text: &str) -> String {
    let fence = fence(text, 3);
    format!("{fence}text\n{}\n{fence}\n", text.trim_end())
}

/// One subject's findings, a line for each verdict and set of starts.
fn findings(records: &[Record]) -> String {
    let mut failed = Vec::new();
    for row in rows(records) {
        let told =
            row.iter().filter(|record| record.is_news() || record.standing() == Standing::Known);
        for twins in grouped(told, |record| record.cell()) {
            let starts = twins.iter().filter_map(|record| record.start);
            failed.push((twins[0], text::list(starts, "and")));
        }
    }
    let lines = grouped(failed.iter(), |(record, starts)| (record.cell(), starts)).into_iter().map(
        |twins| {
            let ((record, starts), cases) =
                (twins[0], twins.iter().map(|(record, _)| code(&record.case)));
            let verdict =
                if record.is_news() { format!("**{}**", record.cell()) } else { record.cell() };
            let under = if starts.is_empty() { "" } else { " under " };
            format!("{verdict}{under}{starts}: {}", Vec::from_iter(cases).join(", "))
        },
    );
    Vec::from_iter(lines).join("<br>")
}

pub fn render(run: &Run) -> String {
    let mut page = format!("### forkcheck: {}\n\n", summary::counts(run, Style::default()));
    let caveats = summary::caveats(run);
    if !caveats.is_empty() {
        page += &format!("{}\n\n", code(&caveats.join("; ")));
    }
    page += "| subject | pass | skipped | findings |\n|---|---|---|---|\n";
    for records in run.by_subject() {
        let count =
            |standing| records.iter().filter(|record| record.standing() == standing).count();
        let (passed, skipped) = (count(Standing::Passed), count(Standing::Skipped));
        page += &format!(
            "| {} | {passed} | {skipped} | {} |\n",
            code(&records[0].subject),
            findings(records)
        );
    }
    let versions = run.by_subject().map(|records| {
        let subject = &records[0].subject;
        printable(&format!("{subject}  {}", run.versions(subject).join(", ")))
    });
    page += &format!("\n{}", block(&Vec::from_iter(versions).join("\n")));
    if run.records.iter().any(|record| record.coverage.is_some()) {
        let notes =
            Vec::from_iter(run.by_subject().flat_map(summary::notes).map(|note| printable(&note)));
        page += &format!("\n{}", block(&notes.join("\n")));
    }
    let findings = summary::findings(run, Style::default()).into_iter().map(|(_, text)| text);
    for text in summary::unjudged_ranks(run, Style::default()).chain(findings) {
        if page.len() + text.len() > FINDINGS_LIMIT {
            return page + "\nThe log has more findings.\n";
        }
        page += &format!("\n{}", block(&text));
    }
    page
}
