//! Holds each fork of a command until its other threads have shown their sites.

use std::time::{Duration, Instant};

use nix::unistd::Pid;

use super::aim::SHORTEST_HOLD;
use super::idle::{Activity, IdleWatch};
use super::sleeps::SleepSkipper;
use crate::checks::sweep::locks::{ForkGate, LockTrap};
use crate::inspect::waits::{self, Thread, Wait};
use crate::sys::proc;

/// A thread whose last breakpoint is less than this ago is taken to be slowed by them, and by how much.
const LATELY: Duration = Duration::from_millis(2);
const SLOWDOWN: u32 = 10;
/// A busy thread may reach new sites for ever, so a fork is held for at most this many quiet periods.
const QUIET_PERIOD_LIMIT: u32 = 10;
const REST_FACTOR: u32 = 10;
/// The least time that a fork is held for a thread that is not blocked.
pub const LEAST_PATIENCE: Duration = Duration::from_millis(500);

/// Its times are those that the threads would have taken with no breakpoints.
#[derive(Default)]
pub struct Lister {
    /// A fork goes on once there has been no new site and no new thread for this long.
    quiet: Duration,
    /// How many sites and threads there are, and for how long forks have been held since that changed.
    counts: (usize, usize),
    quiet_for: Duration,
    /// The part of that time in which no thread of the command has run.
    at_rest_for: Duration,
    held_for: Duration,
    /// Present while a fork is held.
    last_look: Option<Instant>,
    idle: IdleWatch,
    /// How long a fork is held for a thread that sleeps.
    sleep_limit: Duration,
    /// Once it is quiet, the threads that were asleep then and have not woken since.
    pub sleepers: Option<Vec<Thread>>,
    /// How long forks were held for threads that never woke.
    pub time_in_vain: Duration,
    pub skipper: SleepSkipper,
}

impl Lister {
    pub fn new(quiet: Duration, sleep_limit: Duration) -> Lister {
        Lister { quiet, sleep_limit, skipper: SleepSkipper::new(sleep_limit), ..Lister::default() }
    }

    pub fn holds_fork(&self) -> bool {
        self.last_look.is_some()
    }

    /// For a fork that is held.
    pub fn advance(
        &mut self,
        pid: Pid,
        gate: &mut ForkGate,
        locks: &LockTrap,
        activity: &Activity,
    ) {
        let mut passed =
            self.last_look.replace(Instant::now()).map_or(Duration::ZERO, |at| at.elapsed());
        if locks.last_hit.elapsed() < LATELY {
            passed /= SLOWDOWN;
        }
        self.held_for += passed;
        self.quiet_for += passed;
        self.at_rest_for += if activity.is_at_rest { passed } else { Duration::ZERO };
        let counts = (locks.index.sites.len(), proc::threads(pid).len());
        if std::mem::replace(&mut self.counts, counts) != counts {
            (self.quiet_for, self.at_rest_for, self.sleepers) = Default::default();
        }
        let is_quiet = self.quiet_for > self.wanted_quiet()
            && !self.awaits_sleepers(pid)
            && self.held_for > SHORTEST_HOLD;
        let is_overdue = self.held_for > self.quiet * QUIET_PERIOD_LIMIT + self.sleep_limit;
        if is_quiet || is_overdue || self.idle.is_idle(pid, &gate.held_threads(), activity) {
            (self.last_look, self.held_for) = (None, Duration::ZERO);
            gate.waiting.clear();
        }
    }

    /// A command in which nothing runs gets nowhere, so its time at rest counts several times.
    fn wanted_quiet(&self) -> Duration {
        self.quiet.saturating_sub(self.at_rest_for * REST_FACTOR).max(LEAST_PATIENCE)
    }

    /// A heartbeat takes its locks only after a long sleep, so each sleeping thread gets to wake once.
    fn awaits_sleepers(&mut self, pid: Pid) -> bool {
        let now = waits::sample(pid);
        let is_asleep = |thread: &&Thread| matches!(thread.wait, Wait::Timed(_) | Wait::Polling);
        let asleep = || now.iter().filter(is_asleep).cloned().collect();
        let sleepers = self.sleepers.get_or_insert_with(asleep);
        if sleepers.extract_if(.., |thread| !now.contains(thread)).count() > 0 {
            // The thread that has woken gets a moment to come to its locks.
            self.held_for = Duration::ZERO;
        }
        let unmoved =
            now.iter().filter(|it| self.skipper.sleeps_on(it.tid) && !sleepers.contains(it));
        sleepers.extend(Vec::from_iter(unmoved.cloned()));
        if sleepers.is_empty() {
            return false;
        }
        sleepers.iter().for_each(|thread| self.skipper.skip(thread.tid));
        let is_in_vain = self.quiet_for > self.sleep_limit;
        if is_in_vain {
            self.time_in_vain = self.sleep_limit.saturating_sub(LEAST_PATIENCE);
        }
        !is_in_vain
    }
}
