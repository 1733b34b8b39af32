//! Proves that a process cannot wake. `docs/proof.md` gives the argument, and its limits.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use nix::unistd::{Pid, getpid};

use super::tree::Tree;
use crate::diagnosis::waits::{self, Thread, Wait};
use crate::diagnosis::wakers;
use crate::sys::proc;
use crate::sys::ptrace::{self, Stop};

/// How long a process with an alarm set is left in peace before it is asked again.
const ALARM_RESPITE: Duration = Duration::from_millis(500);

type Sample = Vec<(Pid, Vec<Thread>)>;

#[derive(Default)]
pub struct Prover {
    alarm_seen: HashMap<Pid, Instant>,
}

impl Prover {
    /// Whether every thread of `pid`, and of all that it started, waits on a private futex.
    ///
    /// `idle` are the agents that wait for a request, which they will not get meanwhile.
    pub fn is_deadlocked(&mut self, tree: &mut Tree, pid: Pid, idle: &[Pid]) -> bool {
        let circle = |tree: &Tree| {
            let helpers = tree.started_by(pid).into_iter().filter(|other| !idle.contains(other));
            std::iter::once(pid).chain(helpers).collect()
        };
        is_candidate(pid) && self.sleep_for_good(tree, circle, |_, t, _| wakers::only_itself(t))
    }

    /// The same, unless it listens for signals. Any waking process of the tree might send it one, so
    /// only a [standstill](Self::standstill) proves that none will.
    pub fn is_deadlocked_alone(&mut self, tree: &mut Tree, pid: Pid, idle: &[Pid]) -> bool {
        is_candidate(pid) && !wakers::takes_messages(pid) && self.is_deadlocked(tree, pid, idle)
    }

    /// If no process of the whole tree can wake, the one at the bottom of that.
    ///
    /// That is a process that waits only on itself. The others may wait on each other in any way.
    pub fn standstill(&mut self, tree: &mut Tree, idle: &[Pid]) -> Option<Pid> {
        let mut culprits = tree.living();
        culprits
            .retain(|&pid| is_candidate(pid) && waits::sample(pid).iter().all(wakers::only_itself));
        // One that lost threads is likelier than one that is parked on purpose or waits for another.
        let lost = |pid: &Pid| tree.processes.get(pid).is_some_and(|p| !p.lost.is_empty());
        let depth = |pid: &Pid| tree.processes.get(pid).map_or(0, |p| p.lineage.len());
        let awaited = |pid: &Pid| {
            let parent = proc::stat(*pid).map(|stat| Pid::from_raw(stat.ppid));
            parent.is_some_and(|parent| waits::wait_of(parent) == Wait::Child(Some(*pid)))
        };
        let culprit =
            culprits.into_iter().max_by_key(|pid| (awaited(pid), lost(pid), depth(pid)))?;
        let closed = |pid, thread: &Thread, all: &[Pid]| match pid {
            _ if pid == culprit => wakers::only_itself(thread),
            _ => idle.contains(&thread.tid) || wakers::only_tree(pid, thread, all),
        };
        let everyone = |_: &Tree| {
            let others = proc::descendants(getpid()).into_iter().filter(|&pid| pid != culprit);
            std::iter::once(culprit).chain(others).collect()
        };
        self.sleep_for_good(tree, everyone, closed).then_some(culprit)
    }

    /// Whether there was a moment at which all threads of `circle` slept in `closed` waits, with no
    /// timer to wake any. Threads are read one by one, so only two equal samples show that.
    fn sleep_for_good(
        &mut self,
        tree: &mut Tree,
        circle: impl Fn(&Tree) -> Vec<Pid>,
        closed: impl Fn(Pid, &Thread, &[Pid]) -> bool,
    ) -> bool {
        let pids = circle(tree);
        self.alarm_seen.retain(|_, seen| seen.elapsed() < ALARM_RESPITE);
        if pids.iter().any(|pid| self.alarm_seen.contains_key(pid)) {
            return false;
        }
        let asleep = |pid: Pid| {
            let threads = waits::sample(pid);
            let all =
                !threads.is_empty() && threads.iter().all(|thread| closed(pid, thread, &pids));
            (all && !wakers::has_timer(pid)).then_some((pid, threads))
        };
        let Some(first) = pids.iter().copied().map(asleep).collect::<Option<Sample>>() else {
            return false;
        };
        circle(tree) == pids && is_unchanged(&first, &[]) && self.no_alarm(tree, &first)
    }

    fn no_alarm(&mut self, tree: &mut Tree, sample: &Sample) -> bool {
        if tree.untraced.is_some() {
            return !sample.iter().any(|&(pid, _)| wakers::handles_alarm(pid));
        }
        // No handler can run until we resume its thread. So an alarm that has just gone off is
        // either pending, or has stopped a thread, and both show below.
        let mut held = Vec::new();
        let quiet = sample.iter().all(|(pid, threads)| {
            let tid = threads[0].tid;
            let Some(stop) = ptrace::halt(tid) else {
                return false;
            };
            held.push((tid, stop));
            if stop != Stop::Paused {
                return false;
            }
            if wakers::alarm_is_set(tid).unwrap_or_else(|| wakers::handles_alarm(*pid)) {
                self.alarm_seen.insert(*pid, Instant::now());
                return false;
            }
            !wakers::signal_is_pending(tid)
        });
        let quiet = quiet && is_unchanged(sample, &held);
        for &(tid, stop) in &held {
            // One whose system calls are followed would stop again at once, and is not to be followed further.
            if quiet { ptrace::resume(tid, stop) } else { tree.resume(tid, stop) }
        }
        // They are to be seen asleep again by whoever looks next.
        if quiet {
            let resumed = Instant::now();
            for &(tid, _) in &held {
                waits::wait_once_asleep(tid, resumed);
            }
        }
        quiet
    }
}

/// One read that rules out nearly every healthy process.
fn is_candidate(pid: Pid) -> bool {
    match waits::wait_of(pid) {
        Wait::Futex { .. } => true,
        // A main thread may end before the others.
        Wait::Other(_) => proc::stat(pid).is_some_and(|stat| stat.state == 'Z'),
        _ => false,
    }
}

/// Whether no thread has come, gone or run since a sample, but for those that we hold.
fn is_unchanged(sample: &Sample, held: &[(Pid, Stop)]) -> bool {
    let free = |thread: &&Thread| !held.iter().any(|&(tid, _)| tid == thread.tid);
    (sample.iter())
        .all(|(pid, old)| old.iter().filter(free).eq(waits::sample(*pid).iter().filter(free)))
}
