//! Tells when a fork waits for the parked thread, as a correct at-fork handler makes it.
//!
//! To think so wrongly would let the thread out of its lock, and pass a site that is unsafe. So
//! anything short of a wait on that very lock must last a while, with the whole process at rest.

use std::time::{Duration, Instant};

use nix::unistd::Pid;

use crate::diagnosis::waits::{self, Thread, Wait};
use crate::os::proc;

/// The largest of the locks, a `pthread_rwlock_t`.
pub const LOCK_SIZE: u64 = 56;
const AT_REST: Duration = Duration::from_millis(20);
/// For a handler that spins, or waits with a time limit.
const RESTLESS: Duration = Duration::from_secs(1);
/// In clock ticks of user time. Copying a large process is slow too, but in the kernel.
const SPIN: u64 = 30;

pub struct Standoff {
    pid: Pid,
    lock: Option<u64>,
    began: Instant,
    ticks: u64,
    rest: Option<(Instant, Vec<Thread>)>,
    /// The forking thread as it was when it was last found waiting, and when that was.
    waiting: Option<(Thread, Instant)>,
}

fn user_time(tid: Pid) -> u64 {
    proc::stat(tid).map_or(0, |stat| stat.utime)
}

impl Standoff {
    pub fn new(pid: Pid, lock: Option<u64>) -> Standoff {
        Standoff {
            pid,
            lock,
            began: Instant::now(),
            ticks: user_time(pid),
            rest: None,
            waiting: None,
        }
    }

    pub fn fork_waits(&mut self) -> bool {
        let Some(main) = Thread::sample(self.pid) else { return false };
        let waits = match (&main.wait, &self.waiting) {
            (Wait::Futex { .. }, Some((then, _))) if *then == main => true,
            (Wait::Futex { address, .. }, _) => {
                self.lock.is_some_and(|lock| (lock..lock + LOCK_SIZE).contains(address))
                    || self.is_at_rest()
                    || self.began.elapsed() > RESTLESS
            }
            (_, Some((then, since))) if !matches!(then.wait, Wait::Futex { .. }) => {
                since.elapsed() > AT_REST
            }
            (Wait::Running | Wait::Stopped, _) => {
                user_time(self.pid).saturating_sub(self.ticks) > SPIN
            }
            _ => self.began.elapsed() > RESTLESS,
        };
        if waits {
            self.waiting = Some((main, Instant::now()));
        }
        waits
    }

    fn is_at_rest(&mut self) -> bool {
        let now = waits::sample(self.pid);
        let stirs = |thread: &Thread| matches!(thread.wait, Wait::Running | Wait::Timed(_));
        match &self.rest {
            Some((since, then)) if *then == now && !now.iter().any(stirs) => {
                since.elapsed() > AT_REST
            }
            _ => {
                self.rest = Some((Instant::now(), now));
                false
            }
        }
    }
}
