//! The wait-for graph: for each sleeping thread, the processes that could wake it.
//!
//! Processes are read one by one, so a closed set is no proof until it is seen not to have changed.

mod asleep;
mod circle;
pub mod node;
mod passive;
mod premises;
mod resource;

use std::cell::OnceCell;
use std::collections::HashMap;
use std::rc::Rc;

use nix::unistd::Pid;

use super::handlers::Handlers;
use crate::inspect::waits::{Thread, Wait};
use crate::sys::proc;
use crate::sys::sockets::{self, TcpSocket};
use crate::trace::ProcessTable;
use asleep::{Asleep, Reader};
use node::{ClosedSet, Edge, Node};

pub use circle::Circle;
pub use passive::is_forkserver;
pub use premises::Premises;
pub use resource::{Holdings, Resource};

pub struct Graph<'a> {
    table: &'a ProcessTable,
    reader: Reader<'a>,
    /// The living processes of the tree, each after its parent.
    tree: OnceCell<Rc<[Holdings]>>,
    tcp: OnceCell<HashMap<u64, TcpSocket>>,
    asleep: HashMap<Pid, Option<Rc<Asleep>>>,
    nodes: HashMap<Pid, Option<Rc<Node>>>,
}

impl<'a> Graph<'a> {
    pub fn new(table: &'a ProcessTable, premises: Premises<'a>, inherited: &'a [String]) -> Self {
        let (tree, tcp, asleep, nodes) = Default::default();
        Graph { table, reader: Reader { premises, inherited }, tree, tcp, asleep, nodes }
    }

    fn tree(&self) -> Rc<[Holdings]> {
        let list = || self.table.members().into_iter().map(Holdings::of).collect();
        self.tree.get_or_init(list).clone()
    }

    /// `starts`, and all that could wake them. `None` if one of those may wake by itself.
    pub fn close(&mut self, starts: &[Pid]) -> Option<ClosedSet> {
        let mut set = ClosedSet::new();
        let mut pending = Vec::from_iter(starts.iter().rev().copied());
        while let Some(pid) = pending.pop() {
            if set.contains_key(&pid) {
                continue;
            }
            let node = self.node(pid)?;
            let holders = node.edges.iter().flat_map(|edge| &edge.holders);
            pending.extend(holders.chain(&node.others).filter(|other| !set.contains_key(*other)));
            set.insert(pid, node);
        }
        let needs_collective = set.values().any(|node| node.asleep.needs_collective);
        (!needs_collective || node::is_between_ranks(&set)).then_some(set)
    }

    fn node(&mut self, pid: Pid) -> Option<Rc<Node>> {
        if !self.nodes.contains_key(&pid) {
            let node = self.connect(pid).map(Rc::new);
            self.nodes.insert(pid, node);
        }
        self.nodes[&pid].clone()
    }

    fn connect(&mut self, pid: Pid) -> Option<Node> {
        let asleep = self.asleep(pid)?;
        let tree = self.tree();
        let hears_everyone =
            self.reader.premises.whole_tree || Handlers::default().takes_messages(pid);
        let mut others = Vec::new();
        for other in tree.iter().map(|other| other.pid) {
            let may_signal = !self.reader.premises.bystanders.contains(&other)
                && self.table.may_descend(other, pid);
            if hears_everyone || may_signal {
                self.asleep(other)?;
                others.push(other);
            }
        }
        let mut edges: Vec<Edge> = Vec::new();
        for (tid, resource) in asleep.awaited.iter().cloned() {
            let resource = match resource {
                Resource::Tcp { inode, is_backends } => {
                    match self.tcp.get_or_init(|| sockets::tcp_sockets(pid)).get(&inode)? {
                        // Only the job's ranks are told the backend's port, and they have all come.
                        TcpSocket::Listening if is_backends => continue,
                        &TcpSocket::Connected { peer, is_quiet: true } => {
                            Resource::socket(inode, peer)
                        }
                        TcpSocket::Listening | TcpSocket::Connected { .. } => return None,
                    }
                }
                other => other,
            };
            let mut holders = Vec::new();
            for other in tree.iter() {
                // The oldest holder is the likeliest to be awake, and that ends the search.
                if resource.is_held_by(pid, other) {
                    self.asleep(other.pid)?;
                    holders.push(other.pid);
                } else if resource.is_within_reach_of(other) {
                    others.push(other.pid);
                }
            }
            let is_ending = matches!(&resource, Resource::End(all) if all.len() != holders.len());
            if holders.is_empty() || is_ending {
                return None;
            }
            edges.push(Edge { tid, resource, holders });
        }
        // A rank with no connection has its peers by means that cannot be seen, such as InfiniBand.
        let is_connected =
            edges.iter().any(|edge| matches!(edge.resource, Resource::Socket { .. }));
        if asleep.awaits_ranks && !is_connected {
            return None;
        }
        let own = Holdings::of(pid);
        let has_signal_pipe = edges.iter().any(|edge| edge.resource.is_for_signals(&own));
        let awaits_signal = asleep.awaits_signal || has_signal_pipe && !passive::is_forkserver(pid);
        Some(Node { asleep, edges, awaits_signal, others })
    }

    fn asleep(&mut self, pid: Pid) -> Option<Rc<Asleep>> {
        if !self.asleep.contains_key(&pid) {
            let asleep = self.reader.read(pid).map(Rc::new);
            self.asleep.insert(pid, asleep);
        }
        self.asleep[&pid].clone()
    }
}

/// Whether only a process of the tree could wake any of these threads, each given with its process.
/// That is one look, and no proof.
pub fn sleep_on_each_other(table: &ProcessTable, threads: &[(Pid, Thread)]) -> bool {
    let tree = Vec::from_iter(table.living().into_iter().map(Holdings::of));
    threads.iter().all(|(pid, thread)| {
        let is_held = |resource: &Resource| {
            resource.listener().is_none() && tree.iter().any(|it| resource.is_held_by(*pid, it))
        };
        Resource::awaited_by(*pid, thread).is_some_and(|all| all.iter().all(is_held))
    })
}

/// Whether a thread sleeps on what has no holder in any graph: time, the network, a device or a signal.
pub fn sleeps_outside_graph(pid: Pid, thread: &Thread) -> bool {
    let is_open = |all: Vec<Resource>| {
        all.iter().any(|resource| matches!(resource, Resource::Listener(_) | Resource::Tcp { .. }))
    };
    thread.wait != Wait::Running && Resource::awaited_by(pid, thread).is_none_or(is_open)
}

/// Whether any other process on the machine, as far as it can be seen, could wake one of the set.
pub fn has_outside_waker(set: &ClosedSet) -> bool {
    let mut shared: Vec<(Pid, &Resource)> = Vec::new();
    for (&pid, node) in set {
        for Edge { resource, .. } in &node.edges {
            let is_shared =
                !matches!(resource, Resource::OwnLock | Resource::End(_) | Resource::Listener(_));
            if is_shared && !shared.iter().any(|(_, known)| *known == resource) {
                shared.push((pid, resource));
            }
        }
    }
    let could_wake = |other: Holdings| {
        let has_it = |&(waiter, resource): &(Pid, &Resource)| {
            resource.is_held_by(waiter, &other) || resource.is_within_reach_of(&other)
        };
        let mut sockets = other.open().iter().filter(|(target, _)| target.starts_with("socket:"));
        shared.iter().any(has_it) || sockets.any(|(_, all)| all[0].carries_descriptors())
    };
    let mut outsiders = proc::all().filter(|pid| !set.contains_key(pid)).map(Holdings::of);
    !shared.is_empty() && outsiders.any(could_wake)
}
