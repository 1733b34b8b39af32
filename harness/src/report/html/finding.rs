//! One finding's part of the page.

use maud::{Markup, html};

use super::{schedule, timeline};
use crate::model::{Record, Stack, Standing};
use crate::report::parts::Part;
use crate::report::style::{Style, indented};
use crate::text::printable;

/// `twins` are the parts that are one fault.
pub fn section(id: &str, twins: &[Part]) -> Markup {
    let Part { record, row, .. } = &twins[0];
    let also = twins.iter().map(|twin| &twin.record).filter(|twin| twin.case != record.case);
    // The operations have a table of their own on the page.
    let mut in_words = record.clone();
    if let Some(schedule) = in_words.outcome.finding.as_mut().and_then(|it| it.schedule.as_mut()) {
        schedule.operations.clear();
    }
    let lines = Style::default().finding_lines(&in_words, row, &Vec::from_iter(also));
    let body = Vec::from_iter(lines.iter().map(|line| printable(line)));
    let stacks = record.outcome.finding.as_ref().map_or(&[][..], |finding| &finding.stacks);
    html! {
        section.finding id=(id) {
            h3 {
                span class={ "badge " (class(record)) } { (record.cell()) }
                " " (printable(&record.subject)) " · " (printable(&record.title()))
            }
            pre { (body.join("\n")) }
            @if let Some(finding) = &record.outcome.finding {
                (timeline::picture(finding))
                @if let Some(explored) = &finding.schedule { (schedule::table(explored)) }
            }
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
        Standing::Inconclusive => "gap",
        Standing::Failed | Standing::UnexpectedPass | Standing::Broken => "fault",
    }
}
