//! One finding's part of the page.

use maud::{Markup, html};

use super::{schedule, timeline};
use crate::model::{Record, Stack, Standing};
use crate::report::style::{Style, indented};
use crate::text::printable;

pub fn section(id: &str, record: &Record, row: &[Record]) -> Markup {
    let lines = Style::default().finding_lines(record, row, &[]);
    let body = Vec::from_iter(lines.iter().map(|line| printable(line)));
    let stacks = record.finding.as_ref().map_or(&[][..], |finding| &finding.stacks);
    html! {
        section.finding id=(id) {
            h3 {
                span class={ "badge " (class(record)) } { (record.cell()) }
                " " (printable(&record.subject)) " · " (printable(&record.title()))
            }
            @if let Some(finding) = &record.finding { (timeline::picture(finding)) }
            @for explored in record.findings().filter_map(|finding| finding.schedule.as_ref()) {
                (schedule::table(explored))
            }
            pre { (body.join("\n")) }
            @for stack in stacks { (thread(stack)) }
        }
    }
}

fn thread(stack: &Stack) -> Markup {
    let every_frame = Style { colour: false, verbose: true };
    html! {
        details {
            summary {
                "Every frame of thread " (stack.tid) " (" (printable(&stack.thread)) "), "
                "which " (printable(&stack.state.to_string()))
            }
            pre.frames { (indented(&every_frame.frames(stack, false))) }
        }
    }
}

pub fn class(record: &Record) -> &'static str {
    match record.standing() {
        Standing::Passed => "pass",
        Standing::Known => "known",
        Standing::Skipped => "skipped",
        Standing::Failed | Standing::UnexpectedPass | Standing::Broken => "fault",
    }
}
