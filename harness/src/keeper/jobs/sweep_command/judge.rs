//! Judges one run of a swept command by how it and its forked children end.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use nix::unistd::Pid;

use crate::diagnosis::hangs::{deadlock, name_of};
use crate::diagnosis::{
    Countdown, CrashRecorder, Premises, Prover, crash_finding, evidence, waits_on_itself,
};
use crate::faults::locks::CommandTrap;
use crate::model::{Finding, Verdict};
use crate::sys::{Status, proc};
use crate::text;
use crate::trace::Tracer;

/// How often the processes are searched for a deadlock.
const SEARCH: Duration = Duration::from_millis(20);
const COMMAND: &str = "the command";
const CHILD: &str = "child";

pub struct Judge {
    root: Pid,
    /// The statuses other than 0 with which children have exited.
    pub child_statuses: Vec<i32>,
    /// Those that a clean run's children had. `None` in a clean run.
    usual_statuses: Option<Vec<i32>>,
    prover: Prover,
    searched: Instant,
    countdown: Countdown,
    /// The stuck children that may only be waiting to be killed. They count if the command hangs.
    idle: HashSet<Pid>,
}

/// The living forks that have lost a thread.
pub fn children(tracer: &Tracer) -> Vec<Pid> {
    let mut living = tracer.table.living();
    living.retain(|&pid| !tracer.table.lost(pid).is_empty());
    living
}

impl Judge {
    pub fn new(root: Pid, usual_statuses: Option<Vec<i32>>) -> Judge {
        let (child_statuses, prover, countdown, idle) = Default::default();
        let searched = Instant::now();
        Judge { root, child_statuses, usual_statuses, prover, searched, countdown, idle }
    }

    /// The first failure among the processes that have ended since the last call.
    pub fn ended_badly(&mut self, tracer: &mut Tracer) -> Option<Finding> {
        tracer.take_ended().into_iter().find_map(|pid| self.judge_end(tracer, pid))
    }

    fn judge_end(&mut self, tracer: &mut Tracer, pid: Pid) -> Option<Finding> {
        let is_child = tracer.observer::<CommandTrap>()?.children.contains_key(&pid);
        let name = (pid == self.root).then_some(COMMAND).or(is_child.then_some(CHILD))?;
        match tracer.table.status(pid)? {
            Status::Exited(0) => None,
            // A pool ends its workers by a signal, and that is no crash.
            Status::Killed(_) if is_child && CrashRecorder::command_of(tracer, pid).is_none() => {
                None
            }
            status @ Status::Killed(_) => Some(crash_finding(tracer, pid, name, status)),
            status @ Status::Exited(code) => {
                self.child_statuses.extend(is_child.then_some(code));
                let is_usual = self.usual_statuses.as_ref().is_none_or(|all| all.contains(&code));
                let finding = Finding::new(Verdict::Error, name, format!("it {status}"));
                (!(is_child && is_usual)).then_some(finding)
            }
        }
    }

    /// A child that is stuck on a lock, or else a deadlock that blocks the whole command.
    pub fn find_deadlock(&mut self, tracer: &mut Tracer) -> Option<Finding> {
        if self.searched.elapsed() < SEARCH {
            return None;
        }
        self.searched = Instant::now();
        for pid in children(tracer) {
            if !self.idle.contains(&pid)
                && waits_on_itself(pid)
                && let Some(finding) = self.prove(tracer, pid)
            {
                let mut frames = finding.stacks.iter().take(1).flat_map(|stack| &stack.python);
                let top = frames.find(|frame| !frame.is_agents());
                if !top.is_some_and(|frame| frame.is("/threading.py", "wait")) {
                    return Some(finding);
                }
                self.idle.insert(pid);
            }
        }
        self.prove(tracer, self.root)
    }

    fn prove(&mut self, tracer: &mut Tracer, pid: Pid) -> Option<Finding> {
        let circle = self.prover.prove(tracer, pid, Premises::default())?;
        let finding = deadlock(tracer, &circle);
        let is_child = !tracer.table.lost(circle.culprit).is_empty();
        Some(if is_child { Finding { process: CHILD.to_owned(), ..finding } } else { finding })
    }

    /// The finding for a run that has taken longer than `limit`.
    pub fn overdue(
        &mut self,
        tracer: &mut Tracer,
        spent: Duration,
        limit: Duration,
    ) -> Option<Finding> {
        let suspect = children(tracer).first().copied().unwrap_or(self.root);
        let how = self.countdown.advance(tracer, suspect, spent, limit)?;
        if let Some(finding) = self.idle.clone().into_iter().find_map(|it| self.prove(tracer, it)) {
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

    /// The run's time begins anew.
    pub fn restart_countdown(&mut self) {
        self.countdown = Countdown::default();
    }
}
