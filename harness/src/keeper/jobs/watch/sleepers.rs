//! Finds the processes of a watched tree that cannot wake, at a cost that idle processes do not raise.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use nix::unistd::{Pid, getpid};

use super::blocked::{Calm, PATIENCE, is_joined};
use crate::diagnosis::waits::Thread;
use crate::diagnosis::{Prover, STUCK, evidence, waits_on_itself};
use crate::keeper::command::CommandUpdate;
use crate::keeper::context::Context;
use crate::model::{Finding, Verdict};
use crate::sys::{Status, proc};
use crate::text;
use crate::trace::Tracer;

/// The time between two looks at the tree, in multiples of the CPU time that the last one took.
const REST: u32 = 100;
/// The bounds on the time between two looks.
const SHORTEST_REST: Duration = Duration::from_millis(100);
const LONGEST_REST: Duration = Duration::from_secs(2);
/// How long a process is stuck before its stacks are taken, in case its parent then ends it.
const NOTICED: Duration = Duration::from_millis(500);
/// The most processes that one list of a report names.
pub const NOTE_LIMIT: usize = 20;

/// A process that was seen to wait on itself at every look since some time.
struct Sleeper {
    since: Instant,
    /// Present once the process is proved to be stuck.
    finding: Option<Finding>,
    was_warned_of: bool,
}

pub struct Sleepers {
    root: Pid,
    prover: Prover,
    next_look: Instant,
    /// Each process's CPU time when it was last read. While that stands, so does the way that it waits.
    cpu_times: HashMap<Pid, Option<Duration>>,
    sleepers: BTreeMap<Pid, Sleeper>,
    calm: Option<Calm>,
    /// The findings of sleepers that were killed.
    killed: Vec<Finding>,
}

pub fn name_of(pid: Pid, command: &str) -> String {
    format!("process {pid} ({})", text::shorten(command, 80))
}

impl Sleepers {
    pub fn new(root: Pid, prover: Prover) -> Sleepers {
        let (cpu_times, sleepers, calm, killed) = Default::default();
        Sleepers {
            root,
            prover,
            next_look: Instant::now() + SHORTEST_REST,
            cpu_times,
            sleepers,
            calm,
            killed,
        }
    }

    pub fn note_end(&mut self, pid: Pid, status: Status) {
        // A sleeper that exits by itself was woken after all, by a signal.
        let killed = self.sleepers.remove(&pid).filter(|_| matches!(status, Status::Killed(_)));
        if self.killed.len() < NOTE_LIMIT {
            self.killed.extend(killed.and_then(|sleeper| sleeper.finding));
        }
    }

    /// The findings of the processes that could not wake, and did not block the command.
    pub fn into_parked(self) -> Vec<Finding> {
        let living = self.sleepers.into_values().filter_map(|sleeper| sleeper.finding);
        self.killed.into_iter().chain(living).collect()
    }

    /// The deadlock that blocks the command, if it is time to look and there is one.
    pub fn look_if_due(&mut self, context: &mut Context) -> std::io::Result<Option<Finding>> {
        if Instant::now() < self.next_look {
            return Ok(None);
        }
        let own_cpu_time = || proc::cpu_time(getpid()).unwrap_or_default();
        let before = own_cpu_time();
        let blocker = self.find_blocker(context)?;
        let rest = own_cpu_time().saturating_sub(before) * REST;
        self.next_look = Instant::now() + rest.clamp(SHORTEST_REST, LONGEST_REST);
        Ok(blocker.map(|pid| {
            self.sleepers.clear();
            self.deadlock(&mut context.tracer, pid, true)
        }))
    }

    fn refresh(&mut self, tracer: &mut Tracer) {
        tracer.table.scan(self.root);
        let earlier = std::mem::take(&mut self.cpu_times);
        for pid in tracer.table.living() {
            // The time is read first, so that a process that runs meanwhile is read again next time.
            let cpu_time = proc::cpu_time(pid);
            self.cpu_times.insert(pid, cpu_time);
            if cpu_time.is_some() && earlier.get(&pid) == Some(&cpu_time) {
                continue;
            }
            if !waits_on_itself(pid) {
                self.sleepers.remove(&pid);
            } else if let Entry::Vacant(entry) = self.sleepers.entry(pid) {
                entry.insert(Sleeper {
                    since: Instant::now(),
                    finding: None,
                    was_warned_of: false,
                });
                self.calm = None;
            }
        }
        // Without tracing, the end of a grandchild is never reported.
        self.sleepers.retain(|pid, _| self.cpu_times.contains_key(pid));
    }

    /// The process that cannot wake and for which the command waits, if there is one.
    fn find_blocker(
        &mut self,
        Context { tracer, runner, .. }: &mut Context,
    ) -> std::io::Result<Option<Pid>> {
        self.refresh(tracer);
        if self.sleepers.is_empty() {
            return Ok(None);
        }
        let suspects = Vec::from_iter(self.sleepers.keys().copied());
        if let Some(culprit) = self.prover.standstill(tracer, &suspects, &[]) {
            return Ok(Some(culprit));
        }
        let is_calm = self
            .calm
            .get_or_insert_with(|| Calm::new(&tracer.table))
            .holds(&tracer.table, &self.prover);
        let is_overdue = |sleeper: &Sleeper| sleeper.since.elapsed() > PATIENCE;
        let blocks = |pid: Pid, sleeper: &Sleeper| {
            is_overdue(sleeper)
                && (is_calm && !tracer.table.lost(pid).is_empty() || is_joined(self.root, pid))
        };
        let has_room =
            self.sleepers.values().filter(|sleeper| sleeper.finding.is_some()).count() < NOTE_LIMIT;
        let needs_note = |sleeper: &Sleeper| match sleeper.finding {
            None => has_room && sleeper.since.elapsed() > NOTICED,
            Some(_) => is_overdue(sleeper) && !sleeper.was_warned_of,
        };
        // A proof reads the whole tree, so each look makes only one: for a blocker, or for a note.
        let blocker = self.sleepers.iter().find(|(pid, sleeper)| blocks(**pid, sleeper));
        let to_note = self.sleepers.iter().filter(|(_, sleeper)| needs_note(sleeper));
        let Some((&pid, _)) = blocker.or(to_note.min_by_key(|(_, sleeper)| sleeper.since)) else {
            return Ok(None);
        };
        let is_blocker = blocker.is_some();
        let Some(mut sleeper) = self.sleepers.remove(&pid) else { return Ok(None) };
        if !self.prover.is_deadlocked(tracer, pid, &[]) {
            sleeper = Sleeper { since: Instant::now(), finding: None, was_warned_of: false };
        } else if is_blocker {
            return Ok(Some(pid));
        } else if let Some(finding) = &sleeper.finding {
            runner.update(CommandUpdate::Warning(Box::new(finding.clone())))?;
            sleeper.was_warned_of = true;
        } else {
            sleeper.finding = Some(self.deadlock(tracer, pid, false));
        }
        self.sleepers.insert(pid, sleeper);
        Ok(None)
    }

    fn deadlock(&self, tracer: &mut Tracer, pid: Pid, blocks: bool) -> Finding {
        let name = name_of(pid, &proc::command_line(pid));
        let mut finding = Finding::new(Verdict::Deadlock, &name, STUCK.to_owned());
        let waiter = Thread::sample(self.root).filter(|_| blocks && pid != self.root);
        if let Some(waiter) = &waiter {
            finding.detail += &format!("; the command {}", waiter.describe());
        }
        evidence::examine(tracer, pid, &mut finding);
        if waiter.is_some() {
            finding.stacks.extend(evidence::stacks(tracer, self.root));
        }
        finding
    }
}
