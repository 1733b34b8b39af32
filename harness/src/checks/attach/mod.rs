//! Explains a running tree of processes that forkcheck did not start, and leaves it as it was.

mod forks;
pub mod inspection;
mod polls;
#[cfg(feature = "cli")]
mod report;
mod stacks;

use nix::unistd::Pid;

use crate::inspect::name_of;
use crate::model::{Finding, Stack, Verdict};
use crate::proof::{Circle, Premises, Prover, clues};
use crate::supervise::sleepers::NOTE_LIMIT;
use crate::sys::proc;
use crate::text;
use crate::trace::ProcessTable;
use inspection::{Inspection, TreeMember};
use stacks::Census;

pub fn inspect(root: Pid) -> Inspection {
    let table = ProcessTable::of_foreign_tree(root);
    let members = table.members();
    let census = Census::take(&members);
    let prover =
        Prover::inheriting((0..3).filter_map(|stream| proc::target(root, stream)).collect());
    // The proofs come before the stacks, for which a thread may be stopped.
    let premises = Premises {
        ignores_passive: true,
        ignores_inherited_alarm_handlers: true,
        ..Premises::default()
    };
    let proved = prover.circles(&table, premises);
    let likely =
        if proved.is_empty() { prover.likely_circles(&table, |_| true) } else { Vec::new() };
    let stacks = census.stacks();

    let finding = |circle: &Circle| with_evidence(circle, &stacks);
    let (deadlocks, parked): (Vec<_>, Vec<_>) =
        proved.iter().partition(|circle| !is_parked(circle, root, &stacks));
    let mut deadlocks = Vec::from_iter(deadlocks.into_iter().map(finding));
    for deadlock in &mut deadlocks {
        deadlock.clues.extend(clues::of_idle_pool(&stacks).filter(|_| deadlock.circle.len() > 1));
    }
    let unproved = |circle: &Circle| {
        let detail = "it cannot wake, unless a signal or an alarm wakes it".to_owned();
        Finding { verdict: Verdict::Timeout, detail, goes_on: true, ..finding(circle) }
    };
    let warnings = parked.into_iter().chain(&likely).map(unproved).collect();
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
        stacks,
    }
}

fn with_evidence(circle: &Circle, stacks: &[Stack]) -> Finding {
    let mut finding = circle.finding();
    for pid in std::iter::once(circle.culprit).chain(circle.others()) {
        finding.stacks.extend(stacks.iter().filter(|stack| stack.pid == pid.as_raw()).cloned());
    }
    finding.circle = circle.links.clone();
    finding.clues.extend(
        forks::fork_of_threads(circle.culprit, stacks).filter(|_| circle.culprit_waits_on_itself),
    );
    finding
}

/// Whether a helper is parked on purpose, and blocks no one.
fn is_parked(circle: &Circle, root: Pid, stacks: &[Stack]) -> bool {
    let main = stacks.iter().find(|stack| stack.pid == circle.culprit.as_raw());
    circle.culprit != root && circle.steps.len() == 1 && main.is_some_and(Stack::waits_for_event)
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
