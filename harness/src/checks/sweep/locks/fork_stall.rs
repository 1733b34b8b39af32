//! Tells when a fork waits for the parked thread, as a correct at-fork handler makes it.
//!
//! To think so wrongly would let the thread out of its lock, and pass a site that is unsafe. So
//! anything short of a wait on that very lock must last far longer than an unaimed fork did.

use std::time::{Duration, Instant};

use nix::unistd::Pid;

use crate::checks::sweep::site::{Site, SiteProgress};
use crate::inspect::waits::{self, Thread, Wait};
use crate::model::LockKind;
use crate::sys::glibc::LOCK_SIZE;
use crate::sys::proc;

/// The wait before a fork counts as stalled, in a process in which no thread runs.
const IDLE_AFTER: Duration = Duration::from_millis(20);
/// The wait before a fork counts as stalled, in any other process.
const RESTLESS: Duration = Duration::from_secs(1);
const SLACK: u32 = 3;

/// How a fork waits.
#[derive(Clone, Copy, PartialEq)]
pub enum Stall {
    /// With no time limit, on the futex at this address.
    Blocked(u64),
    /// `Spinning` and `Other` may be a handler that is only slow.
    Spinning,
    Other,
}

pub struct ForkStall {
    /// The thread that forks.
    forker: Pid,
    lock: Option<u64>,
    usual: Duration,
    began: Instant,
    ticks: u64,
    rest: Option<(Instant, Vec<Thread>)>,
    /// The forking thread as it was when it was last found waiting, and when that was.
    waiting: Option<(Thread, Instant)>,
}

fn ticks_of(tid: Pid) -> u64 {
    proc::stat(tid).map_or(0, |stat| stat.utime + stat.stime)
}

/// The longest that a fork is kept waiting.
pub fn patience(usual: Duration) -> Duration {
    RESTLESS + usual * SLACK
}

/// Judges a site at which the fork stalled. `is_held` says that the forking thread held its lock at the fork.
pub fn judge(site: &mut Site, stall: Stall, is_held: bool) {
    site.progress = match stall {
        _ if is_held || site.is_drained => SiteProgress::Tried,
        Stall::Blocked(_) => SiteProgress::Tried,
        Stall::Spinning if site.kind == LockKind::SpinLock => SiteProgress::Tried,
        Stall::Spinning | Stall::Other => SiteProgress::Unsure,
    };
    site.guarded = site.progress == SiteProgress::Tried && !site.is_drained;
}

impl ForkStall {
    /// `usual` is how long a fork takes with no thread parked.
    pub fn new(forker: Pid, lock: Option<u64>, usual: Duration) -> ForkStall {
        ForkStall {
            forker,
            lock,
            usual,
            began: Instant::now(),
            ticks: ticks_of(forker),
            rest: None,
            waiting: None,
        }
    }

    pub fn stall(&mut self) -> Option<Stall> {
        let now = Thread::sample(self.forker)?;
        let patience = patience(self.usual);
        let (stall, is_due) = match (&now.wait, &self.waiting) {
            (Wait::Futex { address, .. }, Some((then, _))) if *then == now => {
                (Stall::Blocked(*address), true)
            }
            (Wait::Futex { address, .. }, _) => {
                let on_the_lock =
                    self.lock.is_some_and(|lock| (lock..lock + LOCK_SIZE).contains(address));
                (
                    Stall::Blocked(*address),
                    on_the_lock || self.is_at_rest() || self.began.elapsed() > patience,
                )
            }
            (wait, waiting) => {
                let spins = matches!(wait, Wait::Running | Wait::Stopped);
                // The thread's CPU time is counted, as a busy machine may keep it from running.
                let spun = ticks_of(self.forker).saturating_sub(self.ticks) as f64
                    / procfs::ticks_per_second() as f64;
                let is_due = match waiting
                    .as_ref()
                    .filter(|(then, _)| !matches!(then.wait, Wait::Futex { .. }))
                {
                    Some((_, since)) => since.elapsed() > IDLE_AFTER,
                    None if spins => spun > patience.as_secs_f64(),
                    None => self.began.elapsed() > patience,
                };
                (if spins { Stall::Spinning } else { Stall::Other }, is_due)
            }
        };
        is_due.then(|| {
            self.waiting = Some((now, Instant::now()));
            stall
        })
    }

    fn is_at_rest(&mut self) -> bool {
        let now = waits::sample(self.forker);
        let is_active =
            |thread: &Thread| matches!(thread.wait, Wait::Running | Wait::Polling | Wait::Timed(_));
        match &self.rest {
            Some((since, then)) if *then == now && !now.iter().any(is_active) => {
                since.elapsed() > IDLE_AFTER + self.usual * SLACK
            }
            _ => {
                self.rest = Some((Instant::now(), now));
                false
            }
        }
    }
}
