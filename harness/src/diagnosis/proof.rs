//! Proves that a process cannot wake. `docs/proof.md` gives the argument, and its limits.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use nix::unistd::{Pid, getpid};

use super::waits::{self, Thread, Wait};
use super::wakers;
use crate::sys::proc;
use crate::sys::ptrace::{Stop, Stopped};
use crate::trace::{ProcessTable, Tracer};

/// How long a process with an alarm set is left in peace before it is asked again.
const ALARM_RESPITE: Duration = Duration::from_millis(500);

pub const STUCK: &str = "it can never wake: every thread waits on a lock or condition that only this process could release";

type Sample = Vec<(Pid, Vec<Thread>)>;

#[derive(Default)]
pub struct Prover {
    alarm_seen: HashMap<Pid, Instant>,
    /// The files that the tree inherits, on which a process outside the tree may act.
    outside: Vec<String>,
}

impl Prover {
    /// For a tree that inherits files which this process then closes. Call this before they are closed.
    pub fn remembering_own_files() -> Prover {
        Prover { outside: proc::targets(getpid()).collect(), ..Prover::default() }
    }

    /// Whether only a process of `tree` can end this thread's wait.
    pub fn waits_within(&self, pid: Pid, thread: &Thread, tree: &[Pid]) -> bool {
        wakers::only_tree(pid, thread, tree, &self.outside)
    }

    /// Whether every thread of `pid`, and of all that it started, waits on a private futex.
    ///
    /// `idle` are processes that wait for the caller, which will not wake them meanwhile.
    pub fn is_deadlocked(&mut self, tracer: &mut Tracer, pid: Pid, idle: &[Pid]) -> bool {
        let circle = |table: &ProcessTable| {
            let helpers = table.started_by(pid).into_iter().filter(|other| !idle.contains(other));
            std::iter::once(pid).chain(helpers).collect()
        };
        is_candidate(pid)
            && self.sleep_for_good(tracer, circle, |_, _, thread, _| wakers::only_itself(thread))
    }

    /// Like [`Self::is_deadlocked`], but false if `pid` listens for signals. Any waking process of the
    /// tree might send it one, so only a [standstill](Self::standstill) proves that none will.
    pub fn is_deadlocked_alone(&mut self, tracer: &mut Tracer, pid: Pid, idle: &[Pid]) -> bool {
        is_candidate(pid) && !wakers::takes_messages(pid) && self.is_deadlocked(tracer, pid, idle)
    }

    /// If no process of the whole tree can wake, the one that the others wait for.
    ///
    /// The culprit is one of `suspects`, each of which [`waits_on_itself`]. The other processes may
    /// wait on each other in any way.
    pub fn standstill(
        &mut self,
        tracer: &mut Tracer,
        suspects: &[Pid],
        idle: &[Pid],
    ) -> Option<Pid> {
        // One that lost threads is likelier than one that is parked on purpose or waits for another.
        let lost = |pid: &Pid| !tracer.table.lost(*pid).is_empty();
        let depth = |pid: &Pid| tracer.table.lineage(*pid).len();
        let awaited = |pid: &Pid| {
            let parent = proc::parent(*pid);
            parent.is_some_and(|parent| waits::wait_of(parent) == Wait::Child(Some(*pid)))
        };
        let culprit =
            suspects.iter().copied().max_by_key(|pid| (awaited(pid), lost(pid), depth(pid)))?;
        let closed = |prover: &Prover, pid, thread: &Thread, all: &[Pid]| match pid {
            _ if pid == culprit => wakers::only_itself(thread),
            _ => idle.contains(&thread.tid) || prover.waits_within(pid, thread, all),
        };
        let everyone = |_: &ProcessTable| {
            let others = proc::descendants(getpid()).into_iter().filter(|&pid| pid != culprit);
            std::iter::once(culprit).chain(others).collect()
        };
        self.sleep_for_good(tracer, everyone, closed).then_some(culprit)
    }

    /// Whether there was a moment at which all threads of `circle` slept in `closed` waits, with no
    /// timer to wake any. Threads are read one by one, so only two equal samples show that.
    fn sleep_for_good(
        &mut self,
        tracer: &mut Tracer,
        circle: impl Fn(&ProcessTable) -> Vec<Pid>,
        closed: impl Fn(&Prover, Pid, &Thread, &[Pid]) -> bool,
    ) -> bool {
        let pids = circle(&tracer.table);
        self.alarm_seen.retain(|_, seen| seen.elapsed() < ALARM_RESPITE);
        if pids.iter().any(|pid| self.alarm_seen.contains_key(pid)) {
            return false;
        }
        let asleep = |pid: Pid| {
            let threads = waits::sample(pid);
            let all = !threads.is_empty()
                && threads.iter().all(|thread| closed(self, pid, thread, &pids));
            (all && !wakers::has_timer(pid)).then_some((pid, threads))
        };
        let Some(first) = pids.iter().copied().map(asleep).collect::<Option<Sample>>() else {
            return false;
        };
        !has_unreported_end(&tracer.table, &pids)
            && circle(&tracer.table) == pids
            && is_unchanged(&first, &[])
            && self.no_alarm(tracer, &first)
    }

    fn no_alarm(&mut self, tracer: &mut Tracer, sample: &Sample) -> bool {
        if !tracer.table.is_traced() {
            // An alarm may have gone off since the sample, and the process then dropped its handler.
            let has_handler = sample.iter().any(|&(pid, _)| wakers::handles_alarm(pid));
            return !has_handler && is_unchanged(sample, &[]);
        }
        // No handler can run until we resume its thread. So an alarm that has just gone off is
        // either pending, or has stopped a thread, and both show below.
        let mut held = Vec::new();
        let quiet = sample.iter().all(|(pid, threads)| {
            let tid = threads[0].tid;
            let Some(mut thread) = tracer.halt(tid) else {
                return false;
            };
            let is_paused = thread.stop() == Stop::Paused;
            let has_alarm = is_paused
                && wakers::alarm_is_set(&mut thread).unwrap_or_else(|| wakers::handles_alarm(*pid));
            held.push(thread);
            if has_alarm {
                self.alarm_seen.insert(*pid, Instant::now());
            }
            is_paused && !has_alarm && !wakers::signal_is_pending(tid)
        });
        let quiet = quiet && is_unchanged(sample, &held);
        let tids = Vec::from_iter(held.iter().map(Stopped::tid));
        held.into_iter().for_each(|thread| tracer.resume(thread));
        if quiet {
            await_sleep(tracer, &tids);
        }
        quiet
    }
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
    is_candidate(pid) && waits::sample(pid).iter().all(wakers::only_itself)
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
fn is_unchanged(sample: &Sample, held: &[Stopped]) -> bool {
    let free = |thread: &&Thread| !held.iter().any(|held| held.tid() == thread.tid);
    (sample.iter())
        .all(|(pid, old)| old.iter().filter(free).eq(waits::sample(*pid).iter().filter(free)))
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
        assert_eq!(prover.standstill(tracer, &[parked], &[]), None);
        while prover.standstill(tracer, &[parked], &[]) != Some(parked) {
            tracer.take_news();
        }
    }
}
