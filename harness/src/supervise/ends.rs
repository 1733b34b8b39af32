//! Judges the processes that have ended.

use nix::unistd::Pid;

use super::crash::{CrashRecorder, crash_finding};
use super::forks::ForkRecorder;
use super::policy::{KilledTop, StuckChild, Weight};
use super::supervisor::Supervisor;
use super::top::{self, Ruling, Top};
use crate::model::{Finding, Verdict};
use crate::sys::Status;
use crate::trace::Tracer;

/// How a top is meant to end.
#[derive(Clone, Copy)]
pub enum DueEnd {
    /// Not before it is told to.
    NotYet,
    /// It has agreed to exit, or forkcheck has killed it.
    AsTold(Status),
    Success,
    /// Its exit status is the caller's to pass on, or to compare with a clean run's.
    AnyStatus,
}

impl Supervisor {
    pub fn judge_top_end(
        &self,
        tracer: &mut Tracer,
        top: &Top,
        status: Status,
        due: DueEnd,
    ) -> Option<Finding> {
        let crashed = CrashRecorder::command_of(tracer, top.pid);
        let is_crash = match self.policy.killed_top {
            KilledTop::Crash => matches!(status, Status::Killed(_)),
            KilledTop::CrashIfFaulty => crashed.is_some(),
        };
        let detail = match due {
            DueEnd::AsTold(told) if told == status => return None,
            _ if is_crash => {
                let name = self.name(&tracer.table, top, top.pid, &crashed.unwrap_or_default());
                return Some(crash_finding(tracer, top.pid, &name, status));
            }
            DueEnd::NotYet => format!("it {status} before it was told to"),
            DueEnd::AsTold(_) => format!("it {status} instead of 0"),
            DueEnd::Success if status != Status::Exited(0) => format!("it {status}"),
            DueEnd::Success | DueEnd::AnyStatus => return None,
        };
        Some(top.finding(&tracer.table, Verdict::Error, detail))
    }

    /// Call this for each process that has ended and is no top, before the tracer forgets it.
    pub fn judge_child_end(
        &mut self,
        tracer: &mut Tracer,
        tops: &[Top],
        pid: Pid,
    ) -> Option<Ruling> {
        let status = tracer.table.status(pid)?;
        self.patience.stuck.note_end(pid, status);
        // An orphan whose creator was killed at its birth has no lineage, and belongs to the only top.
        let only = tops.first().filter(|_| tops.len() == 1);
        let top = top::nearest(&tracer.table, tops, pid).or(only)?;
        let crashed = CrashRecorder::command_of(tracer, pid);
        let name = self.name(&tracer.table, top, pid, crashed.as_deref().unwrap_or_default());
        if self.policy.stuck_child == StuckChild::Fails {
            // Any other child runs another program, which no fork has spoilt.
            let time = tracer.observer::<ForkRecorder>()?.time_if_fork(pid)?;
            let finding = self.forks.judge_end(pid, &name, status, time, crashed.is_some());
            if let Some(finding) = finding {
                return Some(top.ruling(Weight::Fails, pid, finding));
            }
        }
        let (command, weight) = (crashed?, self.policy.crashed_child);
        let mut finding = crash_finding(tracer, pid, &name, status);
        if weight == Weight::Hazard {
            finding.detail = format!("its helper `{command}` {status}");
        }
        Some(top.ruling(weight, pid, finding))
    }
}
