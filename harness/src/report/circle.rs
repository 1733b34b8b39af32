//! The waits of a deadlock as text: who waits, on what, held by whom, at which line.

use super::positions::name_of;
use super::style::{Style, abridged};
use crate::model::{Finding, Position, PythonFrame, Stack, WaitLink};

const HOLDERS_SHOWN: usize = 4;

impl Style {
    pub(super) fn circle(self, finding: &Finding) -> Vec<String> {
        // One process on its own lock is all in its stack.
        if finding.circle.iter().all(|link| link.held_by.is_empty()) {
            return Vec::new();
        }
        let mut lines = vec!["who waits for whom:".to_owned()];
        for link in &finding.circle {
            lines.push(format!("  {}", sentence(link, &finding.positions)));
            let stack = finding.stacks.iter().find(|stack| stack.tid == link.tid);
            lines.extend(
                stack.and_then(|stack| self.waiting_line(stack)).map(|line| format!("    {line}")),
            );
        }
        lines
    }

    /// The innermost place that is not in a standard library.
    fn waiting_line(self, stack: &Stack) -> Option<String> {
        let own = stack.own_python().iter();
        let is_telling = |frame: &&PythonFrame| !frame.is_standard() && !frame.is_agents();
        if let Some(frame) = own.clone().find(is_telling).or(own.clone().next()) {
            let source = frame.source.as_deref().unwrap_or_default();
            let line = format!("in {} at {}  {source}", frame.function, self.place(frame));
            return Some(line.trim_end().to_owned());
        }
        let frame = stack.native.iter().find(|frame| !frame.is_glue())?;
        Some(format!("in {} ({})", frame.brief(), frame.library.as_deref()?))
    }
}

/// `positions` has the ranks of the processes, where they have any.
fn sentence(WaitLink { pid, tid, waits, held_by }: &WaitLink, positions: &[Position]) -> String {
    let host = positions.first().map_or("", |position| &position.host);
    let process = |pid: &i32| name_of(*pid, host, positions);
    let waiter = if tid == pid { process(pid) } else { format!("its thread {tid}") };
    let name = |holder: &i32| match holder == pid {
        true => format!("{} itself", process(holder)),
        false => process(holder),
    };
    match held_by.is_empty() {
        true => format!("{waiter} {waits}"),
        false => format!("{waiter} {waits} {}", abridged(held_by.iter().map(name), HOLDERS_SHOWN)),
    }
}
