//! Passes the turn from rank to rank: as the plan or the guide says, and when a rank waits.

use std::time::{Duration, Instant};

use super::Scheduler;
use super::pending::Pending;
use crate::cache::guide::{Advice, Upcoming};
use crate::cache::operation::{Alteration, Operation};
use crate::cache::plan::{Action, Fault, Switch};
use crate::inspect::source;
use crate::trace::ProcessTable;

/// A rank that computes for this long with no operation may be spinning until another acts.
const LONGEST_TURN: Duration = Duration::from_secs(30);
/// A rank that polls or sleeps for this long waits for a latecomer.
const LONG_WAIT: Duration = Duration::from_secs(1);

impl Scheduler {
    /// Makes the operations of the rank that has the turn, and passes the turn on where it must.
    pub(super) fn dispatch(&mut self) {
        while self.stopped.is_none() && self.ranks.iter().any(|rank| !rank.has_ended) {
            let rank = self.current;
            if self.ranks[rank].has_ended {
                self.give_turn(self.next_rank(|_| true));
                continue;
            }
            let has_started = |tid, it: &Pending| self.threads.has_started_process(tid, it.pid);
            let Some(mut pending) = self.ranks[rank].take_next(has_started) else { return };
            if std::mem::take(&mut pending.yields) {
                self.ranks[rank].held.push_front(pending);
                self.has_waited |=
                    self.has_latecomers && self.ranks[rank].spent_polling > LONG_WAIT;
                self.pass_turn_of_waiter(self.next_rank(|_| true));
            } else if std::mem::take(&mut pending.alternates) {
                self.ranks[rank].held.push_front(pending);
                self.give_turn(self.next_rank(|other| Some(other) >= self.plan.alternate_from));
            } else if let Some(to) = self.switch_before(rank, &pending) {
                self.switch(rank, pending, to);
            } else if self.plan.fault
                == Some(Fault { rank, at: pending.point, action: Action::Stop })
            {
                return self.stop(rank, pending);
            } else {
                self.ranks[rank].last = Some((pending.thread.tid(), Instant::now()));
                self.guide.iter_mut().for_each(|it| it.note_operation(rank, pending.position));
                self.make(rank, pending);
            }
        }
    }

    /// The rank to which the plan or the guide switches. A fault that the guide wants becomes the plan's.
    fn switch_before(&mut self, rank: usize, pending: &Pending) -> Option<usize> {
        let is_here = |it: &Switch| (it.rank, it.before) == (rank, pending.point);
        if let Some(index) = self.plan.switches.iter().position(is_here) {
            return Some(self.plan.switches.remove(index).to);
        }
        let next = Upcoming {
            rank,
            position: pending.position,
            count: self.log.operations.len(),
            has_aside: self.ranks[rank].aside.is_some(),
        };
        let has_ended = |rank: usize| self.ranks.get(rank).is_none_or(|it| it.has_ended);
        match self.guide.as_mut()?.advise(&next, has_ended)? {
            Advice::Switch(to) => Some(to),
            Advice::Fault(action) => {
                self.plan.fault = Some(Fault { rank, at: pending.point, action });
                None
            }
        }
    }

    fn switch(&mut self, rank: usize, pending: Pending, to: usize) {
        self.log.switches.push(Switch { rank, before: pending.point, to });
        self.log.switched_at.push(self.log.operations.len());
        if to == rank {
            self.ranks[rank].step_aside(pending);
        } else {
            self.ranks[rank].last = Some((pending.thread.tid(), Instant::now()));
            self.ranks[rank].held.push_front(pending);
            self.give_turn(to);
        }
    }

    /// The rank with the turn waits. That may be for its own thread that has stepped aside.
    fn pass_turn_of_waiter(&mut self, to: usize) {
        let rank = self.current;
        self.ranks[rank].last = None;
        if !self.ranks[rank].resume_aside() {
            self.guide.iter_mut().for_each(|guide| guide.note_wait(rank));
            self.give_turn(to);
        }
    }

    /// Call this often. It passes the turn on if the rank seems to wait by other means than the cache.
    pub(super) fn pass_turn_of_sleeper(&mut self, table: &ProcessTable) {
        self.count_time();
        self.dispatch();
        let (current, waiting) =
            (self.current, self.next_rank(|it| !self.ranks[it].held.is_empty()));
        let rank = &mut self.ranks[current];
        let aside = rank.aside.as_ref().map(|(pending, since)| (pending.thread.tid(), *since));
        if rank.has_ended || waiting == current && aside.is_none() && !self.has_latecomers {
            return;
        }
        let since = aside.map(|(_, since)| since).or(self.clock.map(|(_, used)| used));
        let is_overdue = since.is_some_and(|since| since.elapsed() > LONGEST_TURN);
        let processes = || self.members.processes(table, current);
        let least = if self.has_latecomers { LONG_WAIT } else { Duration::ZERO };
        let aside = aside.map(|(tid, _)| tid);
        if is_overdue || rank.polling.has_fallen_asleep(processes, aside, least) {
            self.has_waited |= self.has_latecomers;
            self.pass_turn_of_waiter(waiting);
            self.dispatch();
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
        if rank.aside.is_none() {
            rank.spent += time;
        }
        rank.spent_polling = match rank.polling.polled {
            Some(_) => rank.spent_polling + time,
            None => Duration::ZERO,
        };
    }

    pub(super) fn note_fired(&mut self) {
        self.log.fired = self.plan.fault;
        self.guide.iter_mut().for_each(|guide| guide.note_fired(self.log.operations.len()));
    }

    fn stop(&mut self, rank: usize, pending: Pending) {
        let operation =
            Operation::new(rank, pending.point, pending.call.verb, self.within(&pending.call.path));
        self.note_fired();
        self.log.push(Operation {
            is_write: pending.call.is_write(),
            alteration: Some(Alteration::Stopped),
            source: source::of(pending.pid, &pending.thread),
            ..operation
        });
        self.stopped = Some(pending);
    }
}
