//! The wait-for graph: for each sleeping thread, the processes that could wake it.
//!
//! Processes are read one by one, so a closed set is no proof until it is seen not to have changed.

mod circle;
pub mod node;
mod passive;
mod resource;

use std::collections::HashMap;
use std::rc::Rc;

use nix::unistd::Pid;

use super::handlers::Handlers;
use super::wakers;
use crate::inspect::waits::{self, Thread, Wait};
use crate::sys::proc;
use crate::trace::ProcessTable;
use node::{ClosedSet, Edge, Node};

pub use circle::Circle;
pub use passive::is_forkserver;
pub use resource::{Holdings, Resource};

/// What a caller knows or assumes, beyond what `/proc` shows.
#[derive(Clone, Copy)]
pub struct Premises<'a> {
    /// Every process of the tree must be asleep, also one that holds nothing.
    pub whole_tree: bool,
    /// Threads that will not wake before the caller acts.
    pub idle_threads: &'a [Pid],
    /// Processes that send no signal to those that started them.
    pub bystanders: &'a [Pid],
    /// The helper threads of well-known libraries wake no one.
    pub ignores_passive: bool,
    /// A process that waits for a signal waits for SIGCHLD.
    pub signals_are_from_children: bool,
    /// Timers and alarms are not looked for, so the result is no proof.
    pub ignores_timers: bool,
    /// A fork that handles SIGALRM as its parent does has set no alarm. A fork inherits none.
    pub ignores_inherited_alarm_handlers: bool,
    /// A process whose alarm is only a deadline, and when that is.
    pub deadline: Option<(Pid, std::time::Instant)>,
}

impl Premises<'_> {
    /// Nothing is assumed.
    pub const NONE: Premises<'static> = Premises {
        whole_tree: false,
        idle_threads: &[],
        bystanders: &[],
        ignores_passive: false,
        signals_are_from_children: false,
        ignores_timers: false,
        ignores_inherited_alarm_handlers: false,
        deadline: None,
    };
}

/// A process's threads, and what each waits on.
struct Asleep {
    threads: Rc<[Thread]>,
    awaited: Vec<(Pid, Resource)>,
    awaits_signal: bool,
}

pub struct Graph<'a> {
    table: &'a ProcessTable,
    premises: Premises<'a>,
    /// The pipes and sockets that the tree was started with, as `/proc` names them.
    inherited: &'a [String],
    /// The living processes of the tree, each after its parent.
    tree: std::cell::OnceCell<Rc<[Holdings]>>,
    asleep: HashMap<Pid, Option<Rc<Asleep>>>,
    nodes: HashMap<Pid, Option<Rc<Node>>>,
}

impl<'a> Graph<'a> {
    pub fn new(table: &'a ProcessTable, premises: Premises<'a>, inherited: &'a [String]) -> Self {
        let (tree, asleep, nodes) = Default::default();
        Graph { table, premises, inherited, tree, asleep, nodes }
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
        Some(set)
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
        let hears_everyone = self.premises.whole_tree || Handlers::default().takes_messages(pid);
        let mut others = Vec::new();
        for other in tree.iter().map(|other| other.pid) {
            let may_signal =
                !self.premises.bystanders.contains(&other) && self.table.may_descend(other, pid);
            if hears_everyone || may_signal {
                self.asleep(other)?;
                others.push(other);
            }
        }
        let mut edges: Vec<Edge> = Vec::new();
        for (tid, resource) in asleep.awaited.iter().cloned() {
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
        let own = Holdings::of(pid);
        let has_signal_pipe = edges.iter().any(|edge| edge.resource.is_for_signals(&own));
        let awaits_signal = asleep.awaits_signal || has_signal_pipe && !passive::is_forkserver(pid);
        Some(Node { threads: asleep.threads.clone(), edges, awaits_signal, others })
    }

    fn asleep(&mut self, pid: Pid) -> Option<Rc<Asleep>> {
        if !self.asleep.contains_key(&pid) {
            let asleep = self.read(pid).map(Rc::new);
            self.asleep.insert(pid, asleep);
        }
        self.asleep[&pid].clone()
    }

    fn read(&self, pid: Pid) -> Option<Asleep> {
        let threads = waits::sample(pid);
        let passive = std::cell::LazyCell::new(|| passive::threads(pid, &threads));
        let may_have_passive = self.premises.ignores_passive && threads.len() > 1;
        let is_passive = |thread: &Thread| {
            let may_be = thread.tid != pid || matches!(thread.wait, Wait::Timed(_));
            may_have_passive && may_be && passive.contains(&thread.tid)
        };
        let (mut awaited, mut awaits_signal) = (Vec::new(), false);
        for thread in threads.iter().filter(|it| !self.premises.idle_threads.contains(&it.tid)) {
            awaits_signal |= thread.wait == Wait::Signal;
            match self.resources(pid, thread) {
                Some(all) if all == [Resource::OwnLock] || !is_passive(thread) => {
                    awaited.extend(all.into_iter().map(|resource| (thread.tid, resource)));
                }
                _ if is_passive(thread) => {}
                _ => return None,
            }
        }
        let has_timer = !self.premises.ignores_timers && wakers::has_timer(pid);
        (!threads.is_empty() && !has_timer).then(|| Asleep {
            threads: threads.as_slice().into(),
            awaited,
            awaits_signal,
        })
    }

    fn resources(&self, pid: Pid, thread: &Thread) -> Option<Vec<Resource>> {
        if thread.wait == Wait::Signal && self.premises.signals_are_from_children {
            return Some(vec![Resource::End(proc::children(pid))]);
        }
        let mut all = Resource::awaited_by(pid, thread)?;
        let listeners = Vec::from_iter(all.iter().filter_map(Resource::listener));
        if !listeners.is_empty() && passive::is_forkserver(pid) {
            all.retain(|resource| resource.listener().is_none());
            let children = proc::children(pid);
            if !children.is_empty() {
                all.insert(0, Resource::End(children));
            }
        } else {
            let is_for_tree =
                |inode| self.premises.ignores_passive && passive::is_private_listener(inode);
            listeners.into_iter().all(is_for_tree).then_some(())?;
        }
        let is_inherited = |name: &str| self.inherited.iter().any(|own| own == name);
        (!all.iter().filter_map(Resource::channel).any(is_inherited)).then_some(all)
    }
}

/// Whether a thread sleeps on what has no holder in any graph: time, the network, a device or a signal.
pub fn sleeps_outside_graph(pid: Pid, thread: &Thread) -> bool {
    let is_open = |all: Vec<Resource>| all.iter().any(|resource| resource.listener().is_some());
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
