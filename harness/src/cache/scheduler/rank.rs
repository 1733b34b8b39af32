//! One rank: the threads that are held at its operations, and which of them goes next.

use std::collections::{HashMap, VecDeque};
use std::time::{Duration, Instant};

use nix::unistd::Pid;

use super::pending::Pending;
use crate::cache::operation::Point;
use crate::cache::polling::Polling;
use crate::sys::proc;

/// A thread goes before the others of its rank until it has made no operation for this long.
/// Threads that start together would otherwise race in a different way in each run.
const PRECEDENCE: Duration = Duration::from_millis(20);

#[derive(Default)]
pub struct Rank {
    pub held: VecDeque<Pending>,
    /// The thread that has stepped aside for the others, and since when.
    pub aside: Option<(Pending, Instant)>,
    /// The thread that has made the last operation, and when.
    pub last: Option<(Pid, Instant)>,
    pub has_ended: bool,
    counts: HashMap<u16, u32>,
    pub polling: Polling,
    /// How long the rank has had the turn, in all and since it began to poll.
    pub spent: Duration,
    pub spent_polling: Duration,
}

impl Rank {
    pub fn next_point(&mut self, kind: u16) -> Point {
        let count = self.counts.entry(kind).or_default();
        *count += 1;
        Point { kind, nth: *count - 1 }
    }

    /// The operation that goes next, if any may go now. A thread need not wait for a process that has started it.
    pub fn take_next(&mut self, has_started: impl Fn(Pid, &Pending) -> bool) -> Option<Pending> {
        let last = self.last.filter(|(_, at)| at.elapsed() < PRECEDENCE).map(|(tid, _)| tid);
        let own = self.held.iter().position(|it| Some(it.thread.tid()) == last);
        let may_go =
            |it: &Pending| last.is_none_or(|last| has_started(last, it) || !proc::is_alive(last));
        let index = own.or_else(|| self.held.iter().position(may_go))?;
        self.held.remove(index)
    }

    pub fn take_any(&mut self) -> Option<Pending> {
        self.resume_aside();
        self.held.pop_front()
    }

    pub fn step_aside(&mut self, pending: Pending) {
        self.last = None;
        self.resume_aside();
        self.aside = Some((pending, Instant::now()));
        self.polling.note_activity();
    }

    /// Returns whether a thread had stepped aside. It now goes next.
    pub fn resume_aside(&mut self) -> bool {
        let Some((pending, _)) = self.aside.take() else { return false };
        self.last = Some((pending.thread.tid(), Instant::now()));
        self.held.push_front(pending);
        true
    }

    /// A process has ended.
    pub fn forget(&mut self, pid: Pid) {
        self.held.retain(|pending| pending.pid != pid);
        self.aside.take_if(|(pending, _)| pending.pid == pid);
    }
}
