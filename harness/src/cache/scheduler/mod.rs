//! Decides whose operation on the cache goes next.
//!
//! One rank has the turn. The others run freely, and are held when they come to an operation.

mod calls;
mod pending;
mod rank;
mod threads;
mod turns;
mod whose;

use std::collections::HashMap;
use std::path::Path;
use std::time::{Duration, Instant};

use nix::unistd::Pid;

use super::footprint::Files;
use super::guide::{Guide, Guiding};
use super::log::Log;
use super::names::Names;
use super::nfs::Nfs;
use super::operation::{Operation, Point};
use super::plan::FaultPlan;
use super::roots::Roots;
use crate::inspect::pytorch;
use crate::inspect::source::Places;
use crate::sys::calls::row::{Detail, Row};
use crate::sys::calls::{FileCall, Verb, decode};
use crate::sys::ptrace::Stopped;
use crate::sys::{Filter, Status};
use crate::trace::{Birth, Observer, ProcessTable};
use pending::{Pending, UnderWay};
use rank::Rank;
pub use whose::FailedRank;
use whose::Membership;

/// Which operations get their line of source. That of a fault always does.
#[derive(Clone, Copy, Default, PartialEq, serde::Serialize, serde::Deserialize)]
pub enum Sources {
    #[default]
    None,
    /// Each gets its Python line, or its program.
    Places,
    /// The first of each kind get their Python line, or their native function, which is slow.
    Exact,
}

/// Dropping the scheduler lets the held threads go on.
#[derive(Default)]
pub struct Scheduler {
    roots: Roots,
    plan: FaultPlan,
    names: Names,
    guide: Option<Guiding>,
    pub sources: Sources,
    places: Places,
    ranks: Vec<Rank>,
    members: Membership,
    /// Set this while some ranks have not been started. [`Self::has_waited`] then tells when they are needed.
    pub has_latecomers: bool,
    has_waited: bool,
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
    pub fn new(roots: Roots, plan: FaultPlan, names: Names) -> Scheduler {
        let mut files = Files::default();
        files.is_on_nfs = !plan.nfs.is_empty();
        Scheduler {
            current: plan.first,
            nfs: Nfs::new(roots.clone(), plan.nfs.clone()),
            roots,
            files,
            plan,
            names,
            ..Scheduler::default()
        }
    }

    pub fn follow(&mut self, guide: Guide) {
        self.guide = Some(Guiding::new(guide));
    }

    /// Makes a process, with all that it starts, the next rank. Add every rank before any runs.
    pub fn add_rank(&mut self, root: Pid) {
        self.members.add(root, self.ranks.len());
        self.ranks.push(Rank::default());
    }

    /// Takes the ranks that a command starts by itself for the ranks. What it does beside them is not ordered.
    pub fn add_launcher(&mut self, root: Pid, ranks: usize) {
        self.members.launcher = Some(root);
        self.ranks.resize_with(ranks, Rank::default);
    }

    /// Has [`Self::own_ranks`] counted.
    pub fn seek_own_ranks(&mut self) {
        self.members.seeks_own_ranks = true;
    }

    /// How many ranks the command has been seen to start by itself.
    pub fn own_ranks(&self) -> usize {
        self.members.own_ranks
    }

    /// The first of a launcher's ranks that has failed.
    pub fn failed_rank(&self) -> Option<FailedRank> {
        self.members.first_failure
    }

    /// Whether a rank has waited for a latecomer.
    pub fn has_waited(&self) -> bool {
        self.has_waited
    }

    /// The rank has done its work, or has been killed. What it left running is scheduled no more.
    pub fn end_rank(&mut self, rank: usize) {
        let Some(ended) = self.ranks.get_mut(rank) else { return };
        ended.has_ended = true;
        self.vain_tries = 0;
        while let Some(pending) = self.ranks[rank].take_any() {
            self.make(rank, pending);
        }
        self.dispatch();
    }

    /// A launcher may start more ranks than were expected, or one rank several times in a row.
    fn begin_own_rank(&mut self, rank: Option<usize>) {
        let Some(rank) = rank else { return };
        self.ranks.resize_with(self.ranks.len().max(rank + 1), Rank::default);
        self.ranks[rank].has_ended = false;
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
        let turnouts = self.guide.take().map(Guiding::finish).unwrap_or_default();
        Log { turnouts, own_ranks: self.own_ranks(), ..std::mem::take(&mut self.log) }
    }

    fn within(&self, path: &Path) -> String {
        self.roots.name(path)
    }

    /// The uses of the cache that the call of a stopped thread makes.
    fn uses_of(&mut self, rank: usize, pid: Pid, thread: &Stopped) -> Vec<FileCall> {
        let Some(registers) = thread.registers() else { return Vec::new() };
        let (tid, row) = (thread.tid(), registers.syscall().and_then(Row::of));
        if row.is_some_and(|row| row.is_sleep(registers.syscall_arguments())) {
            self.ranks[rank].polling.note_sleep(pid, tid);
        } else if let Some(Detail::HidesFileUse(means)) = row.and_then(|row| row.detail)
            && !pytorch::is_stores_call(tid)
        {
            self.log.unseen.insert(means.to_owned());
        }
        let mut uses = decode(tid, registers, self.roots.paths());
        uses.retain(|call| {
            let is_in_cache =
                call.old_path.iter().chain([&call.path]).any(|it| self.roots.contain(it));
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
        self.log.has_helpers |= !self.members.is_root(pid);
        let path = self.within(&call.path);
        let retry = self.retries.remove(&thread.tid()).filter(|_| call.verb == Verb::Lock);
        let point = retry.unwrap_or_else(|| {
            self.ranks[rank].next_point(self.names.kind(call.verb, call.is_write(), &path))
        });
        let is_retry = retry.is_some();
        let is_poll = !is_retry && self.ranks[rank].polling.note_call(thread.tid(), &call);
        let yields = is_poll || is_retry;
        let alternates = !yields && self.plan.alternate_from.is_some_and(|first| rank >= first);
        let guide = self.guide.as_mut().filter(|_| !is_retry);
        let position = guide.and_then(|guide| guide.locate(rank, thread.tid(), point.kind, &path));
        let pending = Pending {
            pid,
            thread,
            call,
            others,
            point,
            position,
            is_poll,
            yields,
            alternates,
            is_retry,
        };
        match self.ranks[rank].has_ended {
            true => self.make(rank, pending),
            false => self.ranks[rank].held.push_back(pending),
        }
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
        let Some(rank) = self.members.rank_of(table, pid) else { return Some(thread) };
        let mut uses = self.uses_of(rank, pid, &thread).into_iter();
        let Some(call) = uses.next() else { return Some(thread) };
        self.hold(rank, pid, thread, call, uses.collect());
        self.dispatch();
        None
    }

    fn on_new_thread(&mut self, table: &ProcessTable, pid: Pid, creator: &Stopped, new: Pid) {
        self.threads.note_start(table, creator.tid(), (pid, new));
    }

    fn on_birth(&mut self, table: &ProcessTable, birth: &Birth) {
        self.threads.note_start(table, birth.creator.tid(), (birth.child, birth.child));
        let rank = self.members.note_birth(table, birth);
        self.begin_own_rank(rank);
    }

    fn on_exec(&mut self, pid: Pid, _: &Stopped) {
        self.places.forget(pid);
        self.threads.note_exec(pid);
        let rank = self.members.note_exec(pid);
        self.begin_own_rank(rank);
    }

    fn follows_exec(&self, _: Pid) -> bool {
        !self.ranks.is_empty()
    }

    fn on_syscall(&mut self, thread: Stopped) -> Option<Stopped> {
        if let Some(call) = self.under_way.remove(&thread.tid()) {
            self.take_return(call, &thread);
        }
        Some(thread)
    }

    fn on_end(&mut self, table: &ProcessTable, pid: Pid, status: Status) {
        self.threads.note_end(pid);
        let Some(rank) = self.members.rank_of(table, pid) else { return };
        self.ranks[rank].forget(pid);
        self.under_way.retain(|_, call| call.access.pid != pid);
        self.nfs.note_end(rank, pid);
        for (path, footprint) in self.files.note_end(pid) {
            let exit = Operation::new(rank, Point::default(), Verb::Exit, self.within(&path));
            self.log.push(Operation { footprint, ..exit });
        }
        self.vain_tries = 0;
        if self.members.note_end(table, pid, status) {
            self.end_rank(rank);
        }
    }

    fn on_turn(&mut self, table: &ProcessTable) {
        if self.current < self.ranks.len() && self.stopped.is_none() {
            self.pass_turn_of_sleeper(table);
        }
    }

    fn filter(&self) -> Filter {
        Filter { file_calls: true, ..Filter::default() }
    }
}
