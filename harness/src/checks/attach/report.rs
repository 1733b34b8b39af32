//! What `attach` saw, as text: the tree, and the threads with like stacks together.

use anstyle::Effects;

use super::inspection::{Inspection, TreeMember};
use crate::model::Stack;
use crate::report::Style;
use crate::report::style::{abridged, indented};
use crate::text;

const IDS_SHOWN: usize = 6;
const COMMAND_WIDTH: usize = 120;

impl Style {
    /// All but the findings, and the stacks that those show.
    pub fn inspection(self, seen: &Inspection) -> String {
        let heading = |text: String| {
            format!("{}\n", self.paint(Effects::BOLD.into(), text::printable(&text)))
        };
        let (processes, threads) =
            (text::count(seen.tree.len(), "process"), text::count(seen.stacks.len(), "thread"));
        let mut page = heading(format!("{processes}, {threads}")) + &indented(&tree(&seen.tree));

        let findings = seen.deadlocks.iter().chain(&seen.warnings);
        let in_findings =
            Vec::from_iter(findings.flat_map(|finding| self.shown_stacks(&finding.stacks)));
        let others = seen
            .stacks
            .iter()
            .filter(|stack| in_findings.iter().all(|shown| shown.tid != stack.tid));
        let rendered = others.map(|stack| (stack, self.frames(stack, false)));
        for group in
            text::grouped(rendered, |(stack, lines)| (stack.state.to_string(), lines.clone()))
        {
            let stacks = Vec::from_iter(group.iter().map(|(stack, _)| *stack));
            page += &format!("\n{}{}", heading(describe(&stacks)), indented(&group[0].1));
        }
        page
    }
}

/// Neighbours with one command share a line.
fn tree(members: &[TreeMember]) -> Vec<String> {
    let runs =
        members.chunk_by(|one, next| (one.depth, &one.command) == (next.depth, &next.command));
    let line = |run: &[TreeMember]| {
        let ids = abridged(run.iter().map(|member| member.pid.to_string()), IDS_SHOWN);
        format!(
            "{}{ids}  {}",
            "  ".repeat(run[0].depth),
            text::shorten(&run[0].command, COMMAND_WIDTH)
        )
    };
    runs.map(line).collect()
}

fn describe(stacks: &[&Stack]) -> String {
    let name = |stack: &&Stack| match stack.tid == stack.pid {
        true => format!("process {} ({})", stack.pid, stack.thread),
        false => format!("thread {} of {} ({})", stack.tid, stack.pid, stack.thread),
    };
    let names = abridged(stacks.iter().map(name), IDS_SHOWN / 2);
    match stacks.len() {
        1 => format!("{names} {}", stacks[0].state),
        count => format!("each of {count} threads {}: {names}", stacks[0].state),
    }
}
