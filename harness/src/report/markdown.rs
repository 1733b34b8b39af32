//! A run as Markdown, for a job summary. Whatever a user or a subject wrote goes in as code.

use super::summary::{self, grouped};
use super::{Record, Run, Standing, Style};
use crate::text::printable;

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

/// One subject and case: one verdict if its starts agree, else each with its starts.
fn cell(row: &[&Record]) -> String {
    let groups = grouped(row.iter().copied(), |record| record.cell());
    let show = |twins: &Vec<&Record>| {
        let starts = twins.iter().filter_map(|record| record.start).map(|start| start.name());
        let starts = if groups.len() > 1 {
            format!("{}: ", Vec::from_iter(starts).join(", "))
        } else {
            String::new()
        };
        match twins[0].standing() {
            Standing::Passed | Standing::Skipped | Standing::Known => {
                format!("{starts}{}", twins[0].cell())
            }
            _ => format!("{starts}**{}**", twins[0].cell()),
        }
    };
    if groups.is_empty() {
        "-".to_owned()
    } else {
        Vec::from_iter(groups.iter().map(show)).join("<br>")
    }
}

pub fn render(run: &Run) -> String {
    let subjects = Vec::from_iter(run.by_subject().map(|records| &records[0].subject));
    let line = |first: String, cells: Vec<String>| format!("| {first} | {} |\n", cells.join(" | "));
    let mut page = format!("### forkcheck: {}\n\n", summary::counts(run, Style::default()));
    if let Some(caveat) = summary::caveat(run).strip_prefix("; ") {
        page += &format!("{}\n\n", code(caveat));
    }
    page += &line("case".to_owned(), subjects.iter().map(|subject| code(subject)).collect());
    page += &format!("{}|\n", "|---".repeat(1 + subjects.len()));
    for records in grouped(run.records.iter(), |record| &record.case) {
        let of = |subject: &&String| {
            cell(&Vec::from_iter(records.iter().copied().filter(|r| r.subject == **subject)))
        };
        page += &line(code(&records[0].case), subjects.iter().map(of).collect());
    }
    for (_, text) in summary::findings(run, Style::default()) {
        if page.len() + text.len() > FINDINGS_LIMIT {
            return page + "\nThe log has more findings.\n";
        }
        page += &format!("\n{}", block(&text));
    }
    page
}
