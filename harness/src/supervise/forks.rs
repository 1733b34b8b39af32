//! Judges the forks of a process with threads by how they end in clean runs.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use nix::libc::{SIGKILL, SIGTERM};
use nix::unistd::Pid;
use serde::{Deserialize, Serialize};

use crate::model::{Finding, Verdict};
use crate::sys::Status;
use crate::sys::ptrace::Stopped;
use crate::trace::{Birth, Observer, ProcessTable};

/// A kill is late this long after twice the time that the children usually take.
const LATE: Duration = Duration::from_millis(300);

/// Notes each fork of a process that has had a second thread, until it becomes another program.
#[derive(Default)]
pub struct ForkRecorder {
    with_threads: HashSet<Pid>,
    /// Each fork, with the time of its birth.
    forks: HashMap<Pid, Instant>,
}

impl ForkRecorder {
    pub fn forks(&self) -> HashSet<Pid> {
        self.forks.keys().copied().collect()
    }

    pub(super) fn has(&self, pid: Pid) -> bool {
        self.forks.contains_key(&pid)
    }

    /// The time since the youngest fork was born, if this process is one of them.
    pub(super) fn time_if_fork(&self, pid: Pid) -> Option<Duration> {
        self.forks.values().map(Instant::elapsed).min().filter(|_| self.has(pid))
    }
}

impl Observer for ForkRecorder {
    fn on_new_thread(&mut self, _: &ProcessTable, pid: Pid, _: &Stopped, _: Pid) {
        self.with_threads.insert(pid);
    }

    fn on_birth(&mut self, _: &ProcessTable, birth: &Birth) {
        if birth.is_copy && self.with_threads.contains(&birth.parent) {
            self.forks.insert(birth.child, Instant::now());
        }
    }

    fn follows_exec(&self, pid: Pid) -> bool {
        self.has(pid)
    }

    fn on_exec(&mut self, pid: Pid, _: &Stopped) {
        self.forks.remove(&pid);
    }
}

/// How the forks of a run have ended.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ChildEnds {
    /// The distinct statuses other than success.
    pub statuses: Vec<Status>,
    /// The longest time from the latest fork to the end of a child.
    pub time: Duration,
    /// Where each fork was that outlived the command.
    pub lasting: Vec<String>,
}

#[derive(Default)]
pub struct ForkJudge {
    pub ends: ChildEnds,
    /// `None` in the first clean run.
    pub usual: Option<ChildEnds>,
    /// The stuck forks that have a timer, or may only be waiting to be killed. Their findings
    /// count if the command hangs, or they end as in no clean run.
    pub suspects: HashMap<Pid, Finding>,
}

impl ForkJudge {
    /// The finding for a fork that has ended as in no clean run. A crash is judged elsewhere.
    pub fn judge_end(
        &mut self,
        pid: Pid,
        name: &str,
        status: Status,
        time: Duration,
        has_crashed: bool,
    ) -> Option<Finding> {
        self.ends.time = self.ends.time.max(time);
        if status == Status::Exited(0) || has_crashed {
            return None;
        }
        if !self.ends.statuses.contains(&status) {
            self.ends.statuses.push(status);
        }
        let usual = self.usual.as_ref()?;
        // A pool may kill a worker that was about to exit, but a watchdog kills late.
        let is_late = time > 2 * usual.time + LATE;
        let is_kill = matches!(status, Status::Killed(SIGKILL | SIGTERM));
        let is_unusual = !usual.statuses.contains(&status) && (is_late || !is_kill);
        let failed = || Finding::new(Verdict::Error, name, format!("it {status}"));
        is_unusual.then(|| self.suspects.remove(&pid).unwrap_or_else(failed))
    }
}

/// The living forks that have lost a thread.
pub fn with_lost_threads(table: &ProcessTable) -> Vec<Pid> {
    let mut living = table.living();
    living.retain(|&pid| !table.lost(pid).is_empty());
    living
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kill_counts_only_if_it_is_late_for_a_child() {
        let usual = ChildEnds { time: Duration::from_millis(50), ..ChildEnds::default() };
        let mut judge = ForkJudge { usual: Some(usual), ..ForkJudge::default() };
        for (status, milliseconds, fails) in [
            (Status::Killed(SIGKILL), 100, false),
            (Status::Killed(SIGTERM), 390, false),
            (Status::Killed(SIGKILL), 410, true),
            (Status::Exited(1), 10, true),
            (Status::Exited(0), 9000, false),
        ] {
            let time = Duration::from_millis(milliseconds);
            let finding = judge.judge_end(Pid::from_raw(1), "child", status, time, false);
            assert_eq!(finding.is_some(), fails, "{status} after {milliseconds} ms");
        }
    }
}
