//! The processes of a tree that wait only on their own locks, whether or not they block anything.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use nix::unistd::Pid;

use super::activity::Activity;
use crate::model::Finding;
use crate::proof::{Premises, Prover, deadlock, waits_on_itself};
use crate::sys::Status;
use crate::trace::Tracer;
use indexmap::IndexSet;

/// How long a process is stuck before its stacks are taken, in case its parent then ends it.
const NOTICED: Duration = Duration::from_millis(500);

/// How long one look reads waits while the job needs the tracer.
const BUSY_READING: Duration = Duration::from_millis(2);

/// A process that was seen to wait on itself at every look since some time.
pub struct Stuck {
    pub since: Instant,
    /// Present once the process is proved to be stuck.
    pub finding: Option<Finding>,
    was_warned_of: bool,
}

#[derive(Default)]
pub struct StuckProcesses {
    pub living: BTreeMap<Pid, Stuck>,
    /// The findings of those that were killed.
    pub killed: Vec<Finding>,
    /// The processes that have run since their waits were last read, the longest unread first.
    unread: IndexSet<Pid>,
}

impl Stuck {
    fn new() -> Stuck {
        Stuck { since: Instant::now(), finding: None, was_warned_of: false }
    }
}

impl StuckProcesses {
    pub fn note_end(&mut self, pid: Pid, status: Status) {
        // A process that exits by itself was woken after all, by a signal.
        let killed = self.living.remove(&pid).filter(|_| matches!(status, Status::Killed(_)));
        if self.killed.len() < NOTE_LIMIT {
            self.killed.extend(killed.and_then(|process| process.finding));
        }
    }

    /// While the tracer `is_busy`, this reads only a few processes, and leaves the rest for later.
    pub(super) fn refresh(&mut self, activity: &Activity, is_busy: bool) {
        // Without tracing, the end of a grandchild is never reported.
        self.living.retain(|&pid, _| activity.is_still(pid) || waits_on_itself(pid));
        self.unread.extend(activity.have_run.iter().filter(|pid| !self.living.contains_key(pid)));
        let began = Instant::now();
        while !(is_busy && began.elapsed() > BUSY_READING)
            && let Some(pid) = self.unread.shift_remove_index(0)
        {
            if waits_on_itself(pid) {
                self.living.insert(pid, Stuck::new());
            }
        }
    }

    /// Proves one process stuck, as a proof may read the whole tree. Returns its finding if it has
    /// been stuck for `patience`, and was not warned of before.
    pub(super) fn examine_next(
        &mut self,
        tracer: &mut Tracer,
        prover: &mut Prover,
        patience: Duration,
    ) -> Option<Finding> {
        let noted = self.living.values().filter(|process| process.finding.is_some()).count();
        // A first stack takes tens of milliseconds, for which a busy job waits only if a fork may be at fault.
        let may_wait = |pid: Pid| tracer.is_busy() && tracer.table.lost(pid).is_empty();
        let is_due = |pid: Pid, process: &Stuck| match process.finding {
            None => {
                noted < NOTE_LIMIT
                    && process.since.elapsed() > if may_wait(pid) { patience } else { NOTICED }
            }
            Some(_) => process.since.elapsed() > patience && !process.was_warned_of,
        };
        let due = self.living.iter_mut().filter(|(pid, process)| is_due(**pid, process));
        let (&pid, process) = due.min_by_key(|(_, process)| process.since)?;
        match prover.prove(tracer, pid, Premises::NONE) {
            None => *process = Stuck::new(),
            Some(circle) if process.finding.is_none() => {
                process.finding = Some(deadlock(tracer, &circle));
            }
            Some(_) => {
                process.was_warned_of = true;
                return process.finding.clone();
            }
        }
        None
    }
}

/// The most processes that one list of a report names.
pub const NOTE_LIMIT: usize = 20;
