//! Explains a running tree of processes that forkcheck did not start, and leaves it as it was.

mod forks;
pub mod inspection;
mod polls;
#[cfg(feature = "cli")]
mod report;

use nix::unistd::Pid;

use crate::inspect::census::Census;
use crate::inspect::name_of;
use crate::model::{Finding, Position, Stack};
use crate::proof::survey::Survey;
use crate::proof::{Circle, add_ranks, clues};
use crate::supervise::NOTE_LIMIT;
use crate::supervise::snapshot::Circles;
use crate::sys::proc;
use crate::text;
use crate::trace::ProcessTable;
use inspection::{Inspection, TreeMember};

pub fn inspect(root: Pid) -> Inspection {
    let table = ProcessTable::of_foreign_tree(root);
    let members = table.members();
    let census = Census::take(&members);
    let circles = Circles::find(&table, root);
    let stacks = census.stacks();
    let survey = Survey::with_stacks(&table, stacks.clone());

    let findings = circles
        .judge(&stacks)
        .into_iter()
        .map(|(circle, finding)| with_evidence(circle, finding, &stacks, &survey));
    let (warnings, mut deadlocks): (Vec<_>, Vec<_>) = findings.partition(|finding| finding.goes_on);
    for deadlock in &mut deadlocks {
        deadlock.clues.extend(clues::of_idle_pool(&stacks).filter(|_| deadlock.circle.len() > 1));
    }
    let mut clues = Vec::new();
    if deadlocks.is_empty() {
        clues = clues::of_polls(&polls::observe(&stacks), None);
        clues
            .extend(members.iter().filter_map(|&pid| forks::fork_of_threads(pid, &stacks)).take(1));
    }
    Inspection {
        name: name_of(root, &proc::command_line(root)),
        tree: tree(&table, &members),
        deadlocks: distinct(deadlocks),
        warnings: distinct(warnings),
        clues,
        positions: survey.positions,
        stacks,
    }
}

fn with_evidence(
    circle: &Circle,
    mut finding: Finding,
    stacks: &[Stack],
    survey: &Survey,
) -> Finding {
    for pid in std::iter::once(circle.culprit).chain(circle.others()) {
        finding.stacks.extend(stacks.iter().filter(|stack| stack.pid == pid.as_raw()).cloned());
    }
    finding.circle = circle.links.clone();
    finding.clues.extend(
        forks::fork_of_threads(circle.culprit, stacks).filter(|_| circle.culprit_waits_on_itself),
    );
    if circle.is_between_ranks || Position::has_ranks(&survey.positions) {
        add_ranks(circle, survey, &mut finding);
    }
    finding
}

/// One finding for each place at which processes are stuck.
fn distinct(findings: Vec<Finding>) -> Vec<Finding> {
    let groups = text::grouped(findings, |finding| finding.stacks.first().map(Stack::place));
    groups.into_iter().filter_map(|group| group.into_iter().next()).take(NOTE_LIMIT).collect()
}

/// Each process directly before those that it started.
fn tree(table: &ProcessTable, members: &[Pid]) -> Vec<TreeMember> {
    let mut members = members.to_vec();
    members.sort_by_cached_key(|pid| {
        Vec::from_iter(table.lineage(*pid).iter().rev().chain([pid]).copied())
    });
    let describe = |pid: Pid| TreeMember {
        pid: pid.as_raw(),
        depth: table.lineage(pid).len(),
        command: proc::command_line(pid),
    };
    members.into_iter().map(describe).collect()
}
