//! A process of the wait-for graph, and what its threads wait on.

use std::rc::Rc;

use indexmap::IndexMap;
use nix::unistd::Pid;

use super::asleep::Asleep;
use super::resource::Resource;

/// One thing that a thread waits on.
pub struct Edge {
    pub tid: Pid,
    pub resource: Resource,
    pub holders: Vec<Pid>,
}

/// A process whose every thread sleeps without limit, on what only processes of the tree hold.
pub struct Node {
    pub asleep: Rc<Asleep>,
    /// Those of the main thread come first.
    pub edges: Vec<Edge>,
    /// A thread waits in a way that is made for signals to end.
    pub awaits_signal: bool,
    /// The processes that hold nothing, and could still wake it.
    pub others: Vec<Pid>,
}

/// Processes that wait only on each other.
pub type ClosedSet = IndexMap<Pid, Rc<Node>>;

pub fn is_between_ranks(set: &ClosedSet) -> bool {
    set.values().any(|node| node.asleep.awaits_ranks)
}
