//! Proves that a process cannot wake. `docs/proof.md` gives the argument, and its limits.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use nix::unistd::{Pid, getpid};

use super::graph::node::{ClosedSet, Node};
use super::graph::{self, Circle, Graph, Premises, Resource};
use super::handlers::{self, Handlers};
use super::wakers;
use crate::inspect::waits::{self, Thread, Wait, is_private};
use crate::sys::ptrace::{Stop, Stopped};
use crate::sys::sockets::{self, TcpSocket};
use crate::sys::{RemoteCall, proc};
use crate::trace::{ProcessTable, Tracer};

/// How long a process with an alarm set is left in peace before it is asked again.
const ALARM_RESPITE: Duration = Duration::from_millis(500);
/// How far an alarm may be from a known deadline, and still be taken for it.
const DEADLINE_TOLERANCE: Duration = Duration::from_millis(200);
/// How long a process that waits for a signal is left alone before its handlers are read again.
const HANDLER_RESPITE: Duration = Duration::from_secs(10);

/// Processes that were seen to wait only on each other. Only a [`Prover`] can tell that it holds.
pub struct Suspicion<'a> {
    pub set: ClosedSet,
    pub circle: Circle,
    premises: Premises<'a>,
}

#[derive(Default)]
pub struct Prover {
    /// The processes that have a timer, and until when each is left alone.
    timer_seen: HashMap<Pid, Instant>,
    /// When each process was last found to wait for a signal, by a handler that looked like a library's.
    handler_seen: HashMap<Pid, Instant>,
    /// The files that the tree inherits, on which a process outside the tree may act.
    inherited: Vec<String>,
}

impl Prover {
    /// For a tree that inherits files which this process then closes. Call this before they are closed.
    pub fn remembering_own_files() -> Prover {
        Prover::inheriting(proc::targets(getpid()).collect())
    }

    /// For a tree that was started with these files, as `/proc` names them.
    pub fn inheriting(inherited: Vec<String>) -> Prover {
        Prover { inherited, ..Prover::default() }
    }

    /// For each of `starts` that seems unable to wake, what keeps it from that.
    pub fn suspect_each<'a>(
        &self,
        table: &ProcessTable,
        starts: &[Pid],
        premises: Premises<'a>,
    ) -> Vec<Suspicion<'a>> {
        let mut graph = Graph::new(table, premises, &self.inherited);
        let suspect = |&start: &Pid| {
            let set = graph.close(&[start])?;
            Some(Suspicion { circle: Circle::from(start, &set, table), set, premises })
        };
        starts.iter().filter(|&&pid| may_be_stuck(pid, premises)).filter_map(suspect).collect()
    }

    pub fn suspect<'a>(
        &self,
        table: &ProcessTable,
        start: Pid,
        premises: Premises<'a>,
    ) -> Option<Suspicion<'a>> {
        self.suspect_each(table, &[start], premises).pop()
    }

    /// The circles of the tree that only a timer or a signal could break, each from its oldest process.
    pub fn likely_circles(
        &self,
        table: &ProcessTable,
        is_wanted: impl Fn(&Circle) -> bool,
    ) -> Vec<Circle> {
        let premises = Premises {
            ignores_passive: true,
            ignores_backend_limits: true,
            signals_are_from_children: true,
            ignores_timers: true,
            ..Premises::NONE
        };
        self.circles_where(table, premises, is_wanted)
    }

    /// The circles that hold with no thread stopped, each from its oldest process.
    pub fn circles(&self, table: &ProcessTable, premises: Premises) -> Vec<Circle> {
        self.circles_where(table, premises, |_| true)
    }

    fn circles_where(
        &self,
        table: &ProcessTable,
        premises: Premises,
        is_wanted: impl Fn(&Circle) -> bool,
    ) -> Vec<Circle> {
        /// Each check reads the whole tree again.
        const CHECK_LIMIT: usize = 24;
        let (mut circles, mut explained, mut checks) = (Vec::new(), HashSet::new(), 0);
        for suspicion in self.suspect_each(table, &table.members(), premises) {
            let circle = &suspicion.circle;
            // A circle has another culprit when it is entered at another process.
            let is_at_fault = |pid: &Pid| !circle.culprit_waits_on_itself || *pid == circle.culprit;
            let members =
                Vec::from_iter(circle.steps.iter().map(|(pid, _)| *pid).filter(is_at_fault));
            let is_excused =
                !premises.ignores_timers && suspicion.may_await_signal(&Handlers::default());
            if checks == CHECK_LIMIT
                || is_excused
                || !is_wanted(circle)
                || members.iter().any(|pid| explained.contains(pid))
            {
                continue;
            }
            checks += 1;
            if suspicion.holds_untouched(table) {
                explained.extend(members);
                explained.extend(suspicion.set.keys().filter(|_| circle.is_between_ranks));
                circles.push(suspicion.circle);
            }
        }
        circles
    }

    /// Whether a recent proof has failed for a timer of this process.
    pub fn has_seen_timer(&self, pid: Pid) -> bool {
        self.timer_seen.contains_key(&pid)
    }

    /// What keeps `start` from ever waking, if something does.
    pub fn prove(&mut self, tracer: &mut Tracer, start: Pid, premises: Premises) -> Option<Circle> {
        let suspicion = self.suspect(&tracer.table, start, premises)?;
        self.confirm(tracer, &suspicion).then_some(suspicion.circle)
    }

    /// Whether there was a moment at which the whole set slept, with no timer and no outsider to
    /// wake any of it. Threads are read one by one, so only two equal samples show that.
    pub fn confirm(&mut self, tracer: &mut Tracer, suspicion: &Suspicion) -> bool {
        if !tracer.table.is_traced() || suspicion.premises.ignores_timers {
            return suspicion.holds_untouched(&tracer.table);
        }
        self.timer_seen.retain(|_, until| Instant::now() < *until);
        !suspicion.set.keys().any(|pid| self.timer_seen.contains_key(pid))
            && suspicion.is_closed(&tracer.table)
            && self.no_timer(tracer, suspicion)
    }

    /// Like [`Self::confirm`], for a user's own job, which anyone may signal.
    pub fn confirm_in_users_job(&mut self, tracer: &mut Tracer, suspicion: &Suspicion) -> bool {
        let (mut handlers, culprit) = (Handlers::default(), suspicion.circle.culprit);
        self.handler_seen.retain(|_, seen| seen.elapsed() < HANDLER_RESPITE);
        if self.handler_seen.contains_key(&culprit)
            || suspicion.may_await_signal(&handlers)
            || !self.confirm(tracer, suspicion)
        {
            return false;
        }
        let mut tids = Vec::new();
        for (&pid, node) in suspicion.set.iter().filter(|(pid, _)| handlers::may_have_llvms(**pid))
        {
            let mut thread = tracer.halt(node.asleep.threads[0].tid);
            handlers.learn(pid, thread.as_mut().and_then(RemoteCall::new).as_ref());
            tids.extend(thread.as_ref().map(Stopped::tid));
            thread.into_iter().for_each(|thread| tracer.resume(thread));
        }
        await_sleep(tracer, &tids);
        let is_excused = suspicion.may_await_signal(&handlers);
        self.handler_seen.extend(is_excused.then(|| (culprit, Instant::now())));
        !is_excused
    }

    fn no_timer(&mut self, tracer: &mut Tracer, suspicion: &Suspicion) -> bool {
        // No handler can run until we resume its thread. So an alarm that has just gone off is
        // either pending, or has stopped a thread, and both show below.
        let mut held = Vec::new();
        let quiet = suspicion.set.iter().all(|(&pid, node)| {
            let tid = node.asleep.threads[0].tid;
            let Some(mut thread) = tracer.halt(tid) else {
                return false;
            };
            let is_paused = thread.stop() == Stop::Paused;
            let deadline = suspicion.premises.deadline.filter(|&(owner, _)| owner == pid);
            let deadline = deadline.map(|(_, when)| when);
            let respite =
                is_paused.then(|| respite_for_timer(pid, node, &mut thread, deadline)).flatten();
            held.push(thread);
            self.timer_seen.extend(respite.map(|respite| (pid, Instant::now() + respite)));
            is_paused && respite.is_none() && !wakers::signal_is_pending(tid)
        });
        let quiet = quiet && suspicion.is_unchanged(&held);
        let tids = Vec::from_iter(held.iter().map(Stopped::tid));
        held.into_iter().for_each(|thread| tracer.resume(thread));
        // A process that has a timer sleeps on too, and the search for unproved hangs reads it next.
        if quiet || suspicion.set.keys().any(|pid| self.timer_seen.contains_key(pid)) {
            await_sleep(tracer, &tids);
        }
        quiet
    }
}

impl Suspicion<'_> {
    /// Whether the waits may be for a signal from outside, as those of a server are.
    fn may_await_signal(&self, handlers: &Handlers) -> bool {
        let Circle { culprit, culprit_waits_on_itself, steps, .. } = &self.circle;
        let mut above = steps.iter().take_while(|(pid, _)| pid != culprit);
        let is_main_program = above.all(|(_, wait)| matches!(wait, Resource::End(_)));
        let listens = |(&pid, node): (&Pid, &std::rc::Rc<Node>)| {
            node.awaits_signal || handlers.expects_messages(pid)
        };
        if self.circle.is_between_ranks {
            // No handler takes a rank out of a collective, but a rank outside of one may be a server.
            let serves = |(pid, node): (&Pid, &std::rc::Rc<Node>)| {
                let has_own_wait =
                    node.edges.first().is_some_and(|it| it.resource == Resource::OwnLock);
                listens((pid, node)) || has_own_wait && handlers.expects_request_to_end(*pid)
            };
            return self.set.iter().filter(|(_, node)| !node.asleep.awaits_ranks).any(serves);
        }
        handlers.expects_messages(*culprit)
            || is_main_program && handlers.expects_request_to_end(*culprit)
            || !culprit_waits_on_itself && self.set.iter().any(listens)
    }

    /// Like [`Prover::confirm`], without stopping a thread. A handler for SIGALRM counts as an alarm.
    pub fn holds_untouched(&self, table: &ProcessTable) -> bool {
        let may_have_timer = |(&pid, node): (&Pid, &std::rc::Rc<Node>)| {
            let is_inherited =
                || proc::is_fork(pid) && proc::parent(pid).is_some_and(wakers::handles_alarm);
            let is_ignored = || self.premises.ignores_inherited_alarm_handlers && is_inherited();
            wakers::handles_alarm(pid) && !is_ignored()
                || sockets_in_transfer(node)
                    .any(|socket| sockets::has_timeout(pid, socket) != Some(false))
        };
        // The timers come first: an alarm may go off, and its process then drop the handler.
        (self.premises.ignores_timers || !self.set.iter().any(may_have_timer))
            && self.is_closed(table)
    }

    fn is_closed(&self, table: &ProcessTable) -> bool {
        let pids = Vec::from_iter(self.set.keys().copied());
        let is_newcomer = |other: &Pid| {
            let is_related = pids.iter().any(|&pid| table.may_descend(*other, pid));
            let counts = is_related && !self.premises.bystanders.contains(other);
            !self.set.contains_key(other) && (counts || self.premises.whole_tree)
        };
        self.is_unchanged(&[])
            && self.stays_quiet()
            && !graph::has_outside_waker(&self.set)
            && !has_unreported_end(table, &pids)
            && !table.members().iter().any(is_newcomer)
            && self.is_unchanged(&[])
    }

    /// Whether no data is on its way over TCP, after a pause. The backend's threads pass data on
    /// without waking any other, and they wake too often for their own counters to show that.
    fn stays_quiet(&self) -> bool {
        const PAUSE: Duration = Duration::from_millis(50);
        let awaited = self.set.values().flat_map(|node| &node.asleep.awaited);
        let inode = |(_, resource): &(Pid, Resource)| match resource {
            Resource::Tcp { inode, .. } => Some(*inode),
            _ => None,
        };
        let inodes = Vec::from_iter(awaited.filter_map(inode));
        if inodes.is_empty() {
            return true;
        }
        std::thread::sleep(PAUSE);
        let all = sockets::tcp_sockets(self.circle.culprit);
        let is_quiet = |socket: &TcpSocket| {
            matches!(socket, TcpSocket::Listening | TcpSocket::Connected { is_quiet: true, .. })
        };
        inodes.iter().all(|inode| all.get(inode).is_some_and(is_quiet))
    }

    /// Whether no thread has come, gone or run since it was read, but for those that we hold or that wake no one.
    fn is_unchanged(&self, held: &[Stopped]) -> bool {
        self.set.iter().all(|(&pid, node)| {
            let counts = |thread: &&Thread| {
                !node.asleep.restless.contains(&thread.tid)
                    && held.iter().all(|held| held.tid() != thread.tid)
            };
            node.asleep.threads.iter().filter(counts).eq(waits::sample(pid).iter().filter(counts))
        })
    }
}

/// Asks a paused thread for the timers that `/proc` does not show. An alarm that goes off
/// at about `deadline` does not count.
/// If there is one, returns how long the process is to be left alone.
fn respite_for_timer(
    pid: Pid,
    node: &Node,
    thread: &mut Stopped,
    deadline: Option<Instant>,
) -> Option<Duration> {
    let Some(remote) = RemoteCall::new(thread) else {
        let may_have_timer =
            wakers::handles_alarm(pid) || sockets_in_transfer(node).next().is_some();
        return may_have_timer.then_some(ALARM_RESPITE);
    };
    let asked = Instant::now();
    let is_deadline = |left: Duration| {
        let possible =
            asked + left - DEADLINE_TOLERANCE..Instant::now() + left + DEADLINE_TOLERANCE;
        deadline.is_some_and(|when| possible.contains(&when))
    };
    let left = wakers::alarm_left(&remote);
    let has_alarm = match left {
        Some(left) => !left.is_zero() && !is_deadline(left),
        None => wakers::handles_alarm(pid),
    };
    let has_timer = has_alarm
        || sockets_in_transfer(node).any(|socket| wakers::socket_has_timeout(&remote, socket));
    // An alarm that goes off while we hold this thread goes to another one, and ends no wait of this one.
    let until_alarm = left.filter(|left| *left < 4 * ALARM_RESPITE).unwrap_or_default();
    has_timer.then_some(until_alarm + ALARM_RESPITE)
}

/// The sockets that a process reads or writes without `poll`, so that their own timeouts apply.
fn sockets_in_transfer(node: &Node) -> impl Iterator<Item = i32> {
    let on_socket = node
        .edges
        .iter()
        .filter(|edge| matches!(edge.resource, Resource::Socket { .. } | Resource::Listener(_)));
    on_socket.filter_map(|edge| {
        match node.asleep.threads.iter().find(|it| it.tid == edge.tid)?.wait {
            Wait::Transfer(socket) => Some(socket),
            _ => None,
        }
    })
}

/// Whether a process that one of `pids` started has ended, and the tracer has yet to take that in.
/// Only then is its parent told, so a parent that looks stuck is about to wake.
fn has_unreported_end(table: &ProcessTable, pids: &[Pid]) -> bool {
    let is_related = |pid: Pid| table.lineage(pid).iter().any(|above| pids.contains(above));
    let mut others = table.living().into_iter().filter(|pid| !pids.contains(pid));
    others.any(|pid| is_related(pid) && !proc::is_alive(pid))
}

/// Waits for resumed threads to be back in their waits, so that whoever looks next sees them there.
fn await_sleep(tracer: &mut Tracer, tids: &[Pid]) {
    const PATIENCE: Duration = Duration::from_millis(100);
    let began = Instant::now();
    let is_awake = |thread: Thread| matches!(thread.wait, Wait::Running | Wait::Stopped);
    for &tid in tids {
        while Thread::sample(tid).is_some_and(is_awake) && began.elapsed() < PATIENCE {
            tracer.take_news();
            std::thread::yield_now();
        }
    }
}

/// Whether each thread of a process was seen in a wait that only the process itself can end.
/// The threads are read one by one, so this is no proof.
pub fn waits_on_itself(pid: Pid) -> bool {
    let is_own = |thread: &Thread| match thread.wait {
        Wait::Futex { address, private } => private || is_private(thread.tid, address),
        _ => false,
    };
    // One read rules out nearly every healthy process.
    let may = match waits::wait_of(pid) {
        Wait::Futex { .. } => true,
        Wait::Other(_) => has_lost_main_thread(pid),
        _ => false,
    };
    may && waits::sample(pid).iter().all(is_own)
}

/// One read that rules out most healthy processes.
fn may_be_stuck(pid: Pid, premises: Premises) -> bool {
    match waits::wait_of(pid) {
        Wait::Running | Wait::Stopped => false,
        // A rank or a launcher has threads of the backend's.
        Wait::Polling | Wait::Timed(_) => {
            premises.ignores_backend_limits && proc::threads(pid).len() > 1
        }
        Wait::Other(_) => has_lost_main_thread(pid),
        _ => true,
    }
}

/// A main thread may end before the others.
fn has_lost_main_thread(pid: Pid) -> bool {
    proc::stat(pid).is_some_and(|stat| stat.state == 'Z')
}

#[cfg(test)]
rusty_fork::rusty_fork_test! {
    #![rusty_fork(timeout_ms = 60_000)]

    #[test]
    fn a_parent_whose_child_has_just_ended_is_not_stuck() {
        const SCRIPT: &str = "import os, threading
parked = os.fork() or threading.Event().wait()
os.waitpid(os.fork() or os.execvp('sleep', ['sleep', '600']), 0)
os.waitpid(parked, 0)";
        let (tracer, prover) = (&mut Tracer::new().unwrap(), &mut Prover::default());
        let mut command = std::process::Command::new("python3");
        let mut gate = tracer.launch(command.args(["-c", SCRIPT]), Default::default()).unwrap();
        gate.open();
        let (parked, sleeper) = loop {
            tracer.turn(&[], Duration::from_millis(10)).unwrap();
            if let [parked, sleeper] = proc::children(gate.pid)[..]
                && waits_on_itself(parked)
                && waits::wait_of(gate.pid) == Wait::Child(Some(sleeper))
            {
                break (parked, sleeper);
            }
        };
        tracer.signal(sleeper, nix::libc::SIGKILL);
        while proc::is_alive(sleeper) {}
        let premises = Premises { whole_tree: true, ..Premises::NONE };
        assert!(prover.prove(tracer, gate.pid, premises).is_none());
        while prover.prove(tracer, gate.pid, premises).map(|circle| circle.culprit) != Some(parked) {
            tracer.take_news();
        }
    }
}
