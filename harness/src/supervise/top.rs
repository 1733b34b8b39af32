//! What a supervisor is told of the processes that its caller has started, and what it answers.

use std::time::Instant;

use nix::unistd::Pid;

use super::policy::Weight;
use crate::inspect::evidence;
use crate::model::{Finding, Verdict};
use crate::trace::ProcessTable;

/// A process that forkcheck has started or was pointed at.
#[derive(Clone, Copy)]
pub struct Top<'a> {
    pub pid: Pid,
    pub name: &'a str,
    pub state: TopState,
    /// A worker's wait for another top may yet be ended by a job that its pool is given.
    pub is_worker: bool,
    /// The thread and the alarm of the test runner's own time limit. Neither counts as a way to wake.
    pub timer_thread: Option<Pid>,
    pub alarm: Option<Instant>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum TopState {
    Busy,
    /// It waits for the caller's next request.
    Idle,
    /// The caller has killed it.
    Dismissed,
    Ended(Instant),
}

pub struct Ruling {
    pub weight: Weight,
    /// The top that it is held against, and the process that is at fault.
    pub top: Pid,
    pub process: Pid,
    pub finding: Finding,
}

impl<'a> Top<'a> {
    pub fn busy(pid: Pid, name: &'a str) -> Top<'a> {
        Top { pid, name, state: TopState::Busy, is_worker: false, timer_thread: None, alarm: None }
    }

    pub(super) fn has_been_gone_for(&self, time: std::time::Duration) -> bool {
        matches!(self.state, TopState::Ended(at) if at.elapsed() > time)
    }

    /// A finding about the top itself, with the threads that its fork lost.
    pub fn finding(&self, table: &ProcessTable, verdict: Verdict, detail: String) -> Finding {
        let lost_threads = evidence::lost_threads(table, self.pid, self.pid);
        Finding { lost_threads, ..Finding::new(verdict, self.name, detail) }
    }

    pub(super) fn ruling(&self, weight: Weight, process: Pid, finding: Finding) -> Ruling {
        Ruling { weight, top: self.pid, process, finding }
    }
}

/// The top that is this process, or the nearest that has started it.
pub(super) fn nearest<'a, 'b>(
    table: &ProcessTable,
    tops: &'b [Top<'a>],
    pid: Pid,
) -> Option<&'b Top<'a>> {
    let mut upwards = std::iter::once(&pid).chain(table.lineage(pid));
    upwards.find_map(|above| tops.iter().find(|top| top.pid == *above))
}
