//! Picks, from a closed set, the process at fault and the waits that lead to it.

use std::cmp::Reverse;

use indexmap::IndexMap;
use nix::unistd::Pid;

use super::node::{self, ClosedSet, Edge, Node};
use super::resource::Resource;
use crate::model::WaitLink;
use crate::trace::ProcessTable;

pub struct Circle {
    pub culprit: Pid,
    /// The culprit waits only on its own locks. Otherwise the waits lead back to an earlier one.
    pub culprit_waits_on_itself: bool,
    /// A rank waits for others, and only the time limit of its backend could end that.
    pub is_between_ranks: bool,
    pub links: Vec<WaitLink>,
    /// Each process on the way, with the wait that leads on from it.
    pub steps: Vec<(Pid, Resource)>,
}

/// A process, the wait that leads on from it, and the holder that it leads to.
type Step<'a> = (Pid, &'a Edge, Pid);

impl Node {
    pub fn waits_on_itself(&self) -> bool {
        let has_idle_main_thread = self.main_edge().is_none();
        !has_idle_main_thread && self.outward_edges().next().is_none()
    }

    fn main_edge(&self) -> Option<&Edge> {
        self.edges.first().filter(|edge| edge.tid == self.asleep.threads[0].tid)
    }

    fn outward_edges(&self) -> impl Iterator<Item = &Edge> {
        self.edges.iter().filter(|edge| edge.resource != Resource::OwnLock)
    }
}

impl Circle {
    /// What keeps the process `start` of `set` from waking.
    pub fn from(start: Pid, set: &ClosedSet, table: &ProcessTable) -> Circle {
        let to_stuck = way_to_stuck_process(start, set, table);
        let culprit_waits_on_itself = to_stuck.is_some();
        let steps = to_stuck.unwrap_or_else(|| way_round(start, set));
        let last = steps.last().map_or(start, |&(pid, ..)| pid);
        // A process that waits for its own helper threads, as one with a pool does, is at fault
        // itself when those find only idle workers.
        let waits_for_helpers = |edge: &Edge| edge.resource == Resource::OwnLock;
        let is_start =
            !culprit_waits_on_itself && set[&start].main_edge().is_some_and(waits_for_helpers);
        Circle {
            culprit: if is_start { start } else { last },
            culprit_waits_on_itself,
            is_between_ranks: node::is_between_ranks(set),
            links: steps.iter().flat_map(|&step| links(step, set)).collect(),
            steps: steps.iter().map(|&(pid, edge, _)| (pid, edge.resource.clone())).collect(),
        }
    }
}

/// The shortest way to the likeliest of the processes that wait only on their own locks.
fn way_to_stuck_process<'a>(
    start: Pid,
    set: &'a ClosedSet,
    table: &ProcessTable,
) -> Option<Vec<Step<'a>>> {
    // Each process that is reached, with the step that reached it.
    let mut reached: IndexMap<Pid, Option<Step>> = IndexMap::from([(start, None)]);
    let mut next = 0;
    while let Some((&pid, _)) = reached.get_index(next) {
        for edge in set[&pid].outward_edges() {
            for &holder in &edge.holders {
                reached.entry(holder).or_insert(Some((pid, edge, holder)));
            }
        }
        next += 1;
    }
    // One that lost threads is likelier than one that is parked on purpose.
    let likelihood = |&(index, pid): &(usize, &Pid)| {
        let is_sole_holder = reached[pid]
            .is_some_and(|(waiter, edge, _)| edge.tid == waiter && edge.holders.len() == 1);
        (is_sole_holder, !table.lost(*pid).is_empty(), table.lineage(*pid).len(), Reverse(index))
    };
    let stuck = reached.keys().enumerate().filter(|(_, pid)| set[*pid].waits_on_itself());
    let (_, &culprit) = stuck.max_by_key(likelihood)?;
    let last = (culprit, set[&culprit].main_edge()?, culprit);
    let mut steps = Vec::from_iter(std::iter::successors(Some(last), |(pid, ..)| reached[pid]));
    steps.reverse();
    Some(steps)
}

/// Follows the waits from `start` until they come back to a process on the way.
fn way_round(start: Pid, set: &ClosedSet) -> Vec<Step<'_>> {
    let (mut steps, mut pid) = (Vec::<Step>::new(), start);
    while steps.iter().all(|&(seen, ..)| seen != pid) {
        let is_on_others = |edge: &&Edge| edge.holders != [pid];
        let edges = || set[&pid].outward_edges();
        let Some(edge) = edges().find(is_on_others).or_else(|| edges().next()) else { break };
        let is_seen = |holder: Pid| steps.iter().any(|&(seen, ..)| seen == holder);
        let holders = edge.holders.iter().copied();
        let holder = holders.min_by_key(|&holder| (holder == pid, !is_seen(holder))).unwrap_or(pid);
        steps.push((pid, edge, holder));
        pid = holder;
    }
    steps
}

/// The lines for one step. Where a helper thread waits for the others, the main one comes first.
fn links((pid, edge, next): Step, set: &ClosedSet) -> Vec<WaitLink> {
    let link = |edge: &Edge| {
        let mut holders = edge.holders.clone();
        holders.retain(|_| edge.resource != Resource::OwnLock);
        holders.sort_by_key(|&holder| holder != next);
        WaitLink {
            pid: pid.as_raw(),
            tid: edge.tid.as_raw(),
            waits: edge.resource.describe(),
            held_by: holders.into_iter().map(Pid::as_raw).collect(),
        }
    };
    let main = set[&pid].main_edge().filter(|main| main.tid != edge.tid);
    main.into_iter().chain([edge]).map(link).collect()
}
