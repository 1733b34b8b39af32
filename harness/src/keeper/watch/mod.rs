//! Keeps an unmodified command: ends it when a deadlock blocks it, and notes what else went wrong.

mod blocked;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde::{Deserialize, Serialize};

use super::command::{OBEY, UserCommand};
use super::lifeline::Lifeline;
use super::proof::Prover;
use super::stage::{LEAK_GRACE, STUCK};
use super::tree::Tree;
use super::{Answer, JobAbort, Order};
use crate::diagnosis::Libraries;
use crate::diagnosis::waits::{self, Thread};
use crate::model::{Finding, Verdict};
use crate::sys::{Status, proc};
use crate::text;
use blocked::Calm;

const LOOK: Duration = Duration::from_millis(100);
/// How long a process is stuck before its stacks are taken, in case its parent then ends it.
const NOTICED: Duration = Duration::from_millis(500);
/// How long a stuck process is given while a timer or another thread could still end it.
const PATIENCE: Duration = Duration::from_secs(15);
const NOTE_LIMIT: usize = 20;

#[derive(Debug, Serialize, Deserialize)]
pub struct Watch {
    pub command: UserCommand,
    pub timeout: Option<Duration>,
    pub trace: bool,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Watched {
    /// `None` if the keeper ended the command.
    pub status: Option<Status>,
    /// The deadlock or timeout for which it did, or the command's own crash.
    pub finding: Option<Finding>,
    /// Descendants that crashed or were left behind.
    pub others: Vec<Finding>,
    /// Descendants that could not wake, and did not block the command. They may be parked on purpose.
    pub parked: Vec<Finding>,
    pub untraced: Option<String>,
}

struct Stuck {
    since: Instant,
    finding: Option<Finding>,
    warned: bool,
    calm: Calm,
}

struct Watcher<'a> {
    tree: Tree<'a>,
    lifeline: &'a mut Lifeline,
    prover: Prover,
    root: Pid,
    stuck: BTreeMap<Pid, Stuck>,
    watched: Watched,
}

pub fn watch(
    watch: &Watch,
    lifeline: &mut Lifeline,
    libraries: &mut Libraries,
) -> Result<Answer, JobAbort> {
    // They stay open here: that is how a wait on the outside world is told from one within the tree.
    let streams = lifeline.take_descriptors();
    let mut tree = Tree::new(watch.trace, libraries);
    let (root, gate) = watch.command.start(&streams, &mut tree)?;
    gate.open()?;
    let (prover, stuck, watched) = Default::default();
    let mut watcher = Watcher { tree, lifeline, prover, root, stuck, watched };
    watcher.follow(watch.timeout)?;
    let Watcher { mut watched, stuck, tree, .. } = watcher;
    watched.parked.extend(stuck.into_values().filter_map(|stuck| stuck.finding).take(NOTE_LIMIT));
    watched.untraced = tree.untraced.clone();
    Ok(Answer::Watched(Box::new(watched)))
}

fn name_of(pid: Pid, command: &str) -> String {
    format!("process {pid} ({})", text::shorten(command, 80))
}

impl Watcher<'_> {
    fn follow(&mut self, timeout: Option<Duration>) -> Result<(), JobAbort> {
        let (began, mut looked) = (Instant::now(), Instant::now());
        let (mut signalled, mut earlier) = (None::<Instant>, None);
        while self.watched.status.is_none() && signalled.is_none_or(|at| at.elapsed() < OBEY) {
            self.sleep()?;
            if let Some(Order::Signal(signal)) = self.lifeline.take_order()
                && self.watched.status.is_none()
            {
                let signal = Signal::try_from(signal).ok();
                let _ = kill(self.root, signal);
                if matches!(signal, Some(Signal::SIGINT | Signal::SIGTERM)) {
                    signalled.get_or_insert_with(Instant::now);
                }
            }
            if looked.elapsed() < LOOK || self.watched.status.is_some() {
                continue;
            }
            if let Some(culprit) = self.find_blocker()? {
                self.stuck.remove(&culprit);
                self.watched.finding = Some(self.deadlock(culprit, true));
                self.stuck.clear();
                return Ok(());
            }
            looked = Instant::now();
            let near = |limit: &Duration| began.elapsed() + Duration::from_secs(1) >= *limit;
            if let Some(limit) = timeout.filter(near) {
                let (then, threads) =
                    earlier.get_or_insert_with(|| (looked, waits::sample(self.root)));
                if began.elapsed() >= limit && *then != looked {
                    self.watched.finding = Some(self.timeout(limit, threads, then.elapsed()));
                    return Ok(());
                }
            }
        }
        let interrupted = self.watched.status == Some(Status::Killed(Signal::SIGINT as i32));
        if signalled.is_none() && !interrupted {
            self.await_stragglers()?;
        }
        Ok(())
    }

    fn sleep(&mut self) -> Result<(), JobAbort> {
        self.lifeline.wait(&[], LOOK)?;
        for pid in self.tree.pump() {
            let Some(status) = self.tree.processes[&pid].status else {
                continue;
            };
            let crashed = self.tree.processes[&pid].crash.as_ref();
            let name = crashed.map(|crash| name_of(pid, &crash.command));
            let crash = name.map(|name| self.tree.crash(pid, &name, status));
            self.tree.processes.remove(&pid);
            if pid == self.root {
                (self.watched.status, self.watched.finding) = (Some(status), crash);
            } else if self.watched.others.len() < NOTE_LIMIT {
                self.watched.others.extend(crash);
            }
            // One that exits by itself was woken after all, by a signal.
            let parked = self.stuck.remove(&pid).filter(|_| matches!(status, Status::Killed(_)));
            if self.watched.parked.len() < NOTE_LIMIT {
                self.watched.parked.extend(parked.and_then(|stuck| stuck.finding));
            }
        }
        Ok(())
    }

    /// The process that cannot wake and for which the command waits, if there is one.
    fn find_blocker(&mut self) -> Result<Option<Pid>, JobAbort> {
        self.tree.survey(self.root);
        if let Some(culprit) = self.prover.standstill(&mut self.tree, &[]) {
            return Ok(Some(culprit));
        }
        for pid in self.tree.living() {
            if !self.prover.is_deadlocked(&mut self.tree, pid, &[]) {
                self.stuck.remove(&pid);
                continue;
            }
            let fresh = || Stuck {
                since: Instant::now(),
                finding: None,
                warned: false,
                calm: Calm::new(&self.tree),
            };
            let mut stuck = self.stuck.remove(&pid).unwrap_or_else(fresh);
            let overdue = stuck.since.elapsed() > PATIENCE;
            if overdue && (blocked::is_joined(self.root, pid) || stuck.calm.holds(&self.tree, pid))
            {
                return Ok(Some(pid));
            }
            if stuck.finding.is_none() && stuck.since.elapsed() > NOTICED {
                stuck.finding = Some(self.deadlock(pid, false));
            }
            if let Some(finding) = stuck.finding.as_ref().filter(|_| overdue && !stuck.warned) {
                self.lifeline.send(&Answer::Warning(Box::new(finding.clone())))?;
                stuck.warned = true;
            }
            self.stuck.insert(pid, stuck);
        }
        Ok(None)
    }

    fn deadlock(&mut self, pid: Pid, blocks: bool) -> Finding {
        let mut finding = Finding::new(
            Verdict::Deadlock,
            &name_of(pid, &proc::command_line(pid)),
            STUCK.to_owned(),
        );
        let waiter = Thread::sample(self.root).filter(|_| blocks && pid != self.root);
        if let Some(waiter) = &waiter {
            finding.detail += &format!("; the command {}", waiter.describe());
        }
        self.tree.examine(pid, blocks, &mut finding);
        if waiter.is_some() {
            finding.stacks.extend(self.tree.stacks(self.root, true));
        }
        finding
    }

    fn timeout(&mut self, limit: Duration, earlier: &[Thread], gap: Duration) -> Finding {
        const DESCENDANT_LIMIT: usize = 8;
        let how = waits::describe(earlier, &waits::sample(self.root), gap);
        let detail = format!("not done after {}: {how}", text::duration(limit));
        let name = name_of(self.root, &proc::command_line(self.root));
        let mut finding = Finding::new(Verdict::Timeout, &name, detail);
        let descendants = self.tree.started_by(self.root);
        self.tree.examine(self.root, true, &mut finding);
        for pid in descendants.into_iter().take(DESCENDANT_LIMIT) {
            finding.stacks.extend(self.tree.stacks(pid, true));
            finding.lost_threads.extend(self.tree.lost_threads(pid, pid));
        }
        finding.lost_threads.sort_by_key(|thread| thread.tid);
        finding.lost_threads.dedup();
        finding
    }

    fn await_stragglers(&mut self) -> Result<(), JobAbort> {
        let began = Instant::now();
        while !self.tree.is_empty() && began.elapsed() < LEAK_GRACE {
            self.sleep()?;
        }
        for pid in self.tree.living().into_iter().take(NOTE_LIMIT) {
            let name = name_of(pid, &proc::command_line(pid));
            let detail = "it outlived the command by 2 s, and was ended".to_owned();
            self.watched.others.push(Finding::new(Verdict::Leak, &name, detail));
        }
        Ok(())
    }
}
