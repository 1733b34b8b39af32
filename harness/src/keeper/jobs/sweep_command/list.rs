//! Holds each fork of a command until its other threads have shown their sites.

use std::time::{Duration, Instant};

use nix::unistd::Pid;

use super::aim::SHORTEST_HOLD;
use super::rest::Rest;
use crate::faults::locks::{ForkGate, LockTrap};
use crate::sys::proc;

/// A thread whose last breakpoint is less than this ago is taken to be slowed by them, and by how much.
const LATELY: Duration = Duration::from_millis(2);
const SLOWDOWN: u32 = 10;
/// Bounds the hold of a fork whose threads never run out of new sites, in quiet times.
const MOST_QUIETS: u32 = 10;

/// Its times are those that the threads would have taken with no breakpoints.
#[derive(Default)]
pub struct Lister {
    /// A fork goes on once there has been no new site and no new thread for this long.
    quiet: Duration,
    /// How many sites and threads there are, and for how long forks have been held since that changed.
    counts: (usize, usize),
    quiet_for: Duration,
    held_for: Duration,
    /// Present while a fork is held.
    last_look: Option<Instant>,
    rest: Rest,
}

impl Lister {
    pub fn new(quiet: Duration) -> Lister {
        Lister { quiet, ..Lister::default() }
    }

    pub fn advance(&mut self, pid: Pid, gate: &mut ForkGate, locks: &LockTrap) {
        if gate.waiting.is_none() {
            return;
        }
        let mut passed =
            self.last_look.replace(Instant::now()).map_or(Duration::ZERO, |at| at.elapsed());
        if locks.last_hit.elapsed() < LATELY {
            passed /= SLOWDOWN;
        }
        self.held_for += passed;
        self.quiet_for += passed;
        let counts = (locks.index.sites.len(), proc::threads(pid).len());
        if std::mem::replace(&mut self.counts, counts) != counts {
            self.quiet_for = Duration::ZERO;
        }
        let is_quiet = self.quiet_for > self.quiet && self.held_for > SHORTEST_HOLD;
        let is_overdue = self.held_for > self.quiet * MOST_QUIETS;
        if is_quiet || is_overdue || self.rest.has_come(pid, Some(pid)) {
            (gate.waiting, self.last_look, self.held_for) = (None, None, Duration::ZERO);
        }
    }
}
