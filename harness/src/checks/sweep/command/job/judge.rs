//! Judges one run of a swept command by how it and its forked children end.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use nix::libc::{SIGKILL, SIGTERM};
use nix::unistd::Pid;
use serde::{Deserialize, Serialize};

use crate::checks::sweep::locks::CommandTrap;
use crate::inspect::{evidence, name_of};
use crate::model::{Finding, Verdict};
use crate::proof::{Premises, Prover, deadlock, waits_on_itself};
use crate::supervise::countdown::Countdown;
use crate::supervise::crash::{CrashRecorder, crash_finding};
use crate::sys::{Status, proc};
use crate::text;
use crate::trace::Tracer;

/// How often the processes are searched for a deadlock.
const SEARCH: Duration = Duration::from_millis(20);
/// A kill is late this long after twice the time that the children usually take.
const LATE: Duration = Duration::from_millis(300);
const COMMAND: &str = "the command";
const CHILD: &str = "child";

/// How the children of a run have ended.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ChildEnds {
    /// The distinct statuses other than success.
    pub statuses: Vec<Status>,
    /// The longest time from the latest fork to the end of a child.
    pub time: Duration,
}

pub struct Judge {
    root: Pid,
    pub ends: ChildEnds,
    /// `None` in the first clean run.
    usual: Option<ChildEnds>,
    last_fork: Instant,
    prover: Prover,
    searched: Instant,
    countdown: Countdown,
    /// The stuck children that have a timer, or may only be waiting to be killed. Their findings
    /// count if the command hangs, or they end as in no clean run.
    suspects: HashMap<Pid, Finding>,
}

/// The living forks that have lost a thread.
pub fn children(tracer: &Tracer) -> Vec<Pid> {
    let mut living = tracer.table.living();
    living.retain(|&pid| !tracer.table.lost(pid).is_empty());
    living
}

impl Judge {
    pub fn new(root: Pid, usual: Option<ChildEnds>) -> Judge {
        let (ends, prover, countdown, suspects) = Default::default();
        let (last_fork, searched) = (Instant::now(), Instant::now());
        Judge { root, ends, usual, last_fork, prover, searched, countdown, suspects }
    }

    /// The run's time begins anew.
    pub fn note_fork(&mut self) {
        (self.last_fork, self.countdown) = (Instant::now(), Countdown::default());
    }

    /// The first failure among the processes that have ended since the last call.
    pub fn ended_badly(&mut self, tracer: &mut Tracer) -> Option<Finding> {
        tracer.take_ended().into_iter().find_map(|pid| self.judge_end(tracer, pid))
    }

    fn judge_end(&mut self, tracer: &mut Tracer, pid: Pid) -> Option<Finding> {
        let trap = tracer.observer::<CommandTrap>()?;
        let (is_child, time) = (trap.children.contains_key(&pid), trap.since_last_child());
        if is_child {
            self.ends.time = self.ends.time.max(time);
        }
        let name = (pid == self.root).then_some(COMMAND).or(is_child.then_some(CHILD))?;
        let status = tracer.table.status(pid).filter(|status| *status != Status::Exited(0))?;
        if CrashRecorder::command_of(tracer, pid).is_some() {
            return Some(crash_finding(tracer, pid, name, status));
        }
        if is_child && !self.ends.statuses.contains(&status) {
            self.ends.statuses.push(status);
        }
        let failed = || Finding::new(Verdict::Error, name, format!("it {status}"));
        let is_failure = !is_child || self.is_unusual(status, time);
        is_failure.then(|| self.suspects.remove(&pid).unwrap_or_else(failed))
    }

    fn is_unusual(&self, status: Status, time: Duration) -> bool {
        let Some(usual) = &self.usual else { return false };
        // A pool may kill a worker that was about to exit, but a watchdog kills late.
        let is_late = time > 2 * usual.time + LATE;
        let is_kill = matches!(status, Status::Killed(SIGKILL | SIGTERM));
        !usual.statuses.contains(&status) && (is_late || !is_kill)
    }

    /// A child that is stuck on a lock, or else a deadlock that blocks the whole command.
    pub fn find_deadlock(&mut self, tracer: &mut Tracer) -> Option<Finding> {
        if self.searched.elapsed() < SEARCH {
            return None;
        }
        self.searched = Instant::now();
        for pid in children(tracer) {
            if self.suspects.contains_key(&pid) || !waits_on_itself(pid) {
                continue;
            }
            let suspect = match self.prove(tracer, pid, Premises::default()) {
                Some(finding) if !waits_on_condition(&finding) => return Some(finding),
                Some(finding) => Some(finding),
                None if self.prover.has_seen_timer(pid) => self.prove(
                    tracer,
                    pid,
                    Premises { ignores_timers: true, ..Premises::default() },
                ),
                None => None,
            };
            self.suspects.extend(suspect.map(|finding| (pid, finding)));
        }
        self.prove(tracer, self.root, Premises::default())
    }

    fn prove(&mut self, tracer: &mut Tracer, pid: Pid, premises: Premises) -> Option<Finding> {
        let circle = self.prover.prove(tracer, pid, premises)?;
        let finding = deadlock(tracer, &circle);
        let is_child = !tracer.table.lost(circle.culprit).is_empty();
        Some(if is_child { Finding { process: CHILD.to_owned(), ..finding } } else { finding })
    }

    /// The finding for a run that has gone on for longer than `limit` since its last fork.
    pub fn overdue(&mut self, tracer: &mut Tracer, limit: Duration) -> Option<Finding> {
        let suspect = children(tracer).first().copied().unwrap_or(self.root);
        let how = self.countdown.advance(tracer, suspect, self.last_fork.elapsed(), limit)?;
        let mut stuck = children(tracer).into_iter().filter(|&pid| waits_on_itself(pid));
        if let Some(finding) = stuck.find_map(|pid| self.suspects.remove(&pid)) {
            return Some(finding);
        }
        let name = match suspect == self.root {
            true => name_of(suspect, &proc::command_line(suspect)),
            false => CHILD.to_owned(),
        };
        let detail = format!("not done after {}: {how}", text::duration(limit));
        let mut finding = Finding::new(Verdict::Timeout, &name, detail);
        evidence::examine(tracer, suspect, &mut finding);
        self.countdown.explain(tracer, &mut finding);
        Some(finding)
    }
}

/// Whether a process waits for a `Condition` of Python's, or for what is built on one.
fn waits_on_condition(finding: &Finding) -> bool {
    let mut frames = finding.stacks.iter().take(1).flat_map(|stack| &stack.python);
    frames.find(|frame| !frame.is_agents()).is_some_and(|top| top.is("/threading.py", "wait"))
}
