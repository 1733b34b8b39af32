//! Decides whose operation on the cache goes next.
//!
//! One rank has the turn. The others run freely, and are held when they come to an operation.

mod calls;
mod pending;
mod threads;

use crate::trace::Birth;
use std::collections::{HashMap, VecDeque};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use nix::unistd::Pid;

use super::footprint::Files;
use super::log::Log;
use super::names::Names;
use super::nfs::Nfs;
use super::operation::{Alteration, Operation, Point};
use super::plan::{Action, FaultPlan};
use super::polling::Polling;
use crate::inspect::source;
use crate::sys::calls::row::{Detail, Row};
use crate::sys::calls::{FileCall, Verb, decode};
use crate::sys::ptrace::Stopped;
use crate::sys::{Filter, Status};
use crate::trace::{Observer, ProcessTable};
use pending::{Pending, UnderWay};

/// A rank that computes for this long with no operation may be spinning until another acts.
const LONGEST_TURN: Duration = Duration::from_secs(30);

struct Rank {
    root: Pid,
    held: VecDeque<Pending>,
    has_ended: bool,
    counts: HashMap<u16, u32>,
    polling: Polling,
    /// How long the rank has had the turn, in all and since it began to poll.
    spent: Duration,
    spent_polling: Duration,
}

/// Dropping the scheduler lets the held threads go on.
#[derive(Default)]
pub struct Scheduler {
    /// The cache folder as the kernel names it.
    root: PathBuf,
    plan: FaultPlan,
    names: Names,
    /// Whether to note the source line of every operation, which is slow.
    pub notes_sources: bool,
    ranks: Vec<Rank>,
    current: usize,
    /// When the turn's time was last counted, and when the turn last changed hands or was used.
    clock: Option<(Instant, Instant)>,
    under_way: HashMap<Pid, UnderWay>,
    /// The threads that are about to ask again for a lock, and their operations.
    retries: HashMap<Pid, Point>,
    /// How often a lock was found taken since anything else happened.
    vain_tries: usize,
    /// The thread that the plan's fault holds.
    stopped: Option<Pending>,
    files: Files,
    pub(super) nfs: Nfs,
    threads: threads::ThreadUses,
    log: Log,
}

impl Scheduler {
    pub fn new(root: &Path, plan: FaultPlan, names: Names) -> std::io::Result<Scheduler> {
        let mut files = Files::default();
        files.is_on_nfs = !plan.nfs.is_empty();
        Ok(Scheduler {
            root: root.canonicalize()?,
            current: plan.first,
            nfs: Nfs::new(&root.canonicalize()?, plan.nfs.clone()),
            files,
            plan,
            names,
            ..Scheduler::default()
        })
    }

    /// Makes a process, with all that it starts, the next rank. Add every rank before any runs.
    pub fn add_rank(&mut self, root: Pid) {
        let (held, counts, spent, spent_polling) = Default::default();
        let polling = Polling::new();
        self.ranks.push(Rank {
            root,
            held,
            has_ended: false,
            counts,
            polling,
            spent,
            spent_polling,
        });
    }

    /// The rank has done its work, or has been killed. What it left running is scheduled no more.
    pub fn end_rank(&mut self, rank: usize) {
        let Some(ended) = self.ranks.get_mut(rank) else { return };
        ended.has_ended = true;
        self.vain_tries = 0;
        while let Some(pending) = self.ranks[rank].held.pop_front() {
            self.make(rank, pending);
        }
        self.dispatch();
    }

    pub fn end_ranks(&mut self) {
        (0..self.ranks.len()).for_each(|rank| self.end_rank(rank));
    }

    /// The rank that the plan's fault holds now.
    pub fn stopped_rank(&self) -> Option<usize> {
        self.stopped.as_ref().and(self.plan.fault).map(|fault| fault.rank)
    }

    /// How long a rank has had the turn. The time for which it was held does not count.
    pub fn time_of(&self, rank: usize) -> Duration {
        self.ranks[rank].spent
    }

    /// The path within the cache that a rank polls, and for how much of its time it has done so.
    pub fn poll_of(&self, rank: usize) -> Option<(String, Duration)> {
        let Rank { polling, spent_polling, .. } = &self.ranks[rank];
        let path = polling.polled.as_ref().filter(|_| polling.is_active())?;
        Some((self.within(path), *spent_polling))
    }

    pub fn has_changed_cache(&self, pid: Pid) -> bool {
        self.threads.has_changed_cache(pid)
    }

    pub fn take_log(&mut self) -> Log {
        std::mem::take(&mut self.log)
    }

    fn within(&self, path: &Path) -> String {
        match path.strip_prefix(&self.root) {
            Ok(rest) if rest.as_os_str().is_empty() => ".".to_owned(),
            Ok(rest) => rest.display().to_string(),
            Err(_) => format!("(outside)/{}", path.file_name().unwrap_or_default().display()),
        }
    }

    fn rank_of(&self, table: &ProcessTable, pid: Pid) -> Option<usize> {
        let mut upwards = std::iter::once(&pid).chain(table.lineage(pid));
        upwards.find_map(|above| self.ranks.iter().position(|rank| rank.root == *above))
    }

    /// The uses of the cache that the call of a stopped thread makes.
    fn uses_of(&mut self, rank: usize, pid: Pid, thread: &Stopped) -> Vec<FileCall> {
        let Some(registers) = thread.registers() else { return Vec::new() };
        let (tid, row) = (thread.tid(), registers.syscall().and_then(Row::of));
        if row.is_some_and(|row| row.is_sleep(registers.syscall_arguments())) {
            self.ranks[rank].polling.note_sleep(pid, tid);
        } else if let Some(Detail::HidesFileUse(means)) = row.and_then(|row| row.detail) {
            self.log.unseen.insert(means.to_owned());
        }
        let mut uses = decode(tid, registers, Some(&self.root));
        uses.retain(|call| {
            let is_in_cache =
                call.old_path.iter().chain([&call.path]).any(|it| it.starts_with(&self.root));
            match call.verb {
                Verb::Open if !is_in_cache && call.is_write() => {
                    self.log.note_write_elsewhere(&call.path)
                }
                Verb::Unknown if is_in_cache => _ = self.log.unseen.insert(call.name()),
                Verb::Autoclose => {
                    return is_in_cache && self.files.has_effect_of_close(rank, tid, call);
                }
                _ => {}
            }
            is_in_cache && call.verb != Verb::Unknown
        });
        uses
    }

    fn hold(
        &mut self,
        rank: usize,
        pid: Pid,
        thread: Stopped,
        call: FileCall,
        others: Vec<FileCall>,
    ) {
        self.log.has_helpers |= pid != self.ranks[rank].root;
        let retry = self.retries.remove(&thread.tid()).filter(|_| call.verb == Verb::Lock);
        let point = retry.unwrap_or_else(|| {
            let kind = self.names.kind(call.verb, call.is_write(), &self.within(&call.path));
            let count = self.ranks[rank].counts.entry(kind).or_default();
            *count += 1;
            Point { kind, nth: *count - 1 }
        });
        let is_retry = retry.is_some();
        let is_poll = !is_retry && self.ranks[rank].polling.note_call(thread.tid(), &call);
        let yields = is_poll || is_retry;
        let alternates = !yields && self.plan.alternate_from.is_some_and(|first| rank >= first);
        let pending =
            Pending { pid, thread, call, others, point, is_poll, yields, alternates, is_retry };
        match self.ranks[rank].has_ended {
            true => self.make(rank, pending),
            false => self.ranks[rank].held.push_back(pending),
        }
    }

    /// Makes the operations of the rank that has the turn, and passes the turn on where it must.
    fn dispatch(&mut self) {
        while self.stopped.is_none() && self.ranks.iter().any(|rank| !rank.has_ended) {
            let rank = self.current;
            if self.ranks[rank].has_ended {
                self.give_turn(self.next_rank(|_| true));
                continue;
            }
            let Some(mut pending) = self.ranks[rank].held.pop_front() else { return };
            let is_here = |at: (usize, Point)| at == (rank, pending.point);
            let switch = self.plan.switches.iter().position(|it| is_here((it.rank, it.before)));
            let fault = self.plan.fault.filter(|fault| is_here((fault.rank, fault.at)));
            let next = if std::mem::take(&mut pending.yields) {
                self.next_rank(|_| true)
            } else if std::mem::take(&mut pending.alternates) {
                self.next_rank(|other| Some(other) >= self.plan.alternate_from)
            } else if let Some(switch) = switch {
                self.log.switched_at.push(self.log.operations.len());
                self.plan.switches.remove(switch).to
            } else if fault.is_some_and(|fault| fault.action == Action::Stop) {
                return self.stop(rank, pending);
            } else {
                self.make(rank, pending);
                continue;
            };
            self.ranks[rank].held.push_front(pending);
            self.give_turn(next);
        }
    }

    /// The next rank by number that has not ended and `is_fit`, or else the one that has the turn.
    fn next_rank(&self, is_fit: impl Fn(usize) -> bool) -> usize {
        let count = self.ranks.len();
        let mut others = (1..count).map(|step| (self.current + step) % count);
        let next = others.find(|&other| !self.ranks[other].has_ended && is_fit(other));
        next.unwrap_or(self.current)
    }

    fn give_turn(&mut self, rank: usize) {
        self.count_time();
        self.current = rank.min(self.ranks.len() - 1);
        self.ranks[self.current].polling.note_activity();
        self.clock = Some((Instant::now(), Instant::now()));
    }

    fn count_time(&mut self) {
        let now = Instant::now();
        let (counted, _) = self.clock.get_or_insert((now, now));
        let (rank, time) = (&mut self.ranks[self.current], now - std::mem::replace(counted, now));
        rank.spent += time;
        rank.spent_polling = match rank.polling.polled {
            Some(_) => rank.spent_polling + time,
            None => Duration::ZERO,
        };
    }

    fn stop(&mut self, rank: usize, pending: Pending) {
        let operation =
            Operation::new(rank, pending.point, pending.call.verb, self.within(&pending.call.path));
        self.log.has_fired = true;
        self.log.push(Operation {
            is_write: pending.call.is_write(),
            alteration: Some(Alteration::Stopped),
            source: source::of(pending.pid, &pending.thread),
            ..operation
        });
        self.stopped = Some(pending);
    }

    /// Lets the thread that the plan's fault holds go on, if it is still alive.
    pub fn release(&mut self) {
        self.stopped = None;
        self.dispatch();
    }
}

impl Observer for Scheduler {
    fn hold_filtered_call(
        &mut self,
        table: &ProcessTable,
        pid: Pid,
        thread: Stopped,
    ) -> Option<Stopped> {
        let Some(rank) = self.rank_of(table, pid) else { return Some(thread) };
        let mut uses = self.uses_of(rank, pid, &thread).into_iter();
        let Some(call) = uses.next() else { return Some(thread) };
        self.hold(rank, pid, thread, call, uses.collect());
        self.dispatch();
        None
    }

    fn on_new_thread(&mut self, table: &ProcessTable, _: Pid, creator: &Stopped, new: Pid) {
        self.threads.note_start(table, creator.tid(), new);
    }

    fn on_birth(&mut self, table: &ProcessTable, birth: &Birth) {
        self.threads.note_start(table, birth.creator.tid(), birth.child);
    }

    fn on_syscall(&mut self, thread: Stopped) -> Option<Stopped> {
        if let Some(call) = self.under_way.remove(&thread.tid()) {
            self.take_return(call, &thread);
        }
        Some(thread)
    }

    fn on_end(&mut self, table: &ProcessTable, pid: Pid, _: Status) {
        let Some(rank) = self.rank_of(table, pid) else { return };
        self.ranks[rank].held.retain(|pending| pending.pid != pid);
        self.under_way.retain(|_, call| call.access.pid != pid);
        self.nfs.note_end(rank, pid);
        for (path, footprint) in self.files.note_end(pid) {
            let exit = Operation::new(rank, Point::default(), Verb::Exit, self.within(&path));
            self.log.push(Operation { footprint, ..exit });
        }
        self.vain_tries = 0;
    }

    fn on_turn(&mut self, table: &ProcessTable) {
        if self.current >= self.ranks.len() || self.stopped.is_some() {
            return;
        }
        self.count_time();
        let waiting = self.next_rank(|rank| !self.ranks[rank].held.is_empty());
        let is_overdue = self.clock.is_some_and(|(_, used)| used.elapsed() > LONGEST_TURN);
        let Rank { root, polling, .. } = &mut self.ranks[self.current];
        let processes = || {
            let mut living = table.living();
            living.retain(|&pid| pid == *root || table.lineage(pid).contains(root));
            living
        };
        if waiting != self.current && (is_overdue || polling.has_fallen_asleep(processes)) {
            self.give_turn(waiting);
            self.dispatch();
        }
    }

    fn filter(&self) -> Filter {
        Filter { file_calls: true, ..Filter::default() }
    }
}
