//! Which processes of a tree have run, and how often the tree may be looked at.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use nix::unistd::{Pid, getpid};

use crate::sys::proc;

/// Each look earns a rest of this many times the CPU time that it took.
const REST: u32 = 100;
const SHORTEST_REST: Duration = Duration::from_millis(100);
const LONGEST_REST: Duration = Duration::from_secs(5);
/// How much rest may be saved up, so that a few dear looks in a row are not held back.
const SAVED_REST: Duration = Duration::from_secs(3);

/// A calm tree uses less than one part in this many of a core, but for short bursts.
const CALM_SHARE: u32 = 50;
const CALM_BURST: Duration = Duration::from_millis(50);

/// Keeps the looks at a tree to about 1% of a core.
pub struct Pace {
    last_look: Instant,
    rest_owed: Duration,
}

impl Pace {
    pub fn new() -> Pace {
        Pace { last_look: Instant::now(), rest_owed: Duration::ZERO }
    }

    pub fn is_due(&self) -> bool {
        self.last_look.elapsed() >= SHORTEST_REST.max(self.rest_owed.saturating_sub(SAVED_REST))
    }

    /// The CPU time that this process has used.
    pub fn clock() -> Duration {
        proc::cpu_time(getpid()).unwrap_or_default()
    }

    /// Records a look that began when [`Self::clock`] gave `began`.
    pub fn charge(&mut self, began: Duration) {
        let earned = (Pace::clock().saturating_sub(began) * REST).min(LONGEST_REST);
        self.rest_owed = self.rest_owed.saturating_sub(self.last_look.elapsed()) + earned;
        self.last_look = Instant::now();
    }
}

pub struct Activity {
    /// While a process's CPU time stands, so does the way that it waits.
    cpu_times: HashMap<Pid, Option<Duration>>,
    /// The processes that ran between the last two readings.
    pub have_run: HashSet<Pid>,
    read_at: Instant,
    /// The CPU time that the tree has lately used beyond its calm share.
    excess: Duration,
    pub calm_since: Instant,
}

impl Activity {
    pub fn new() -> Activity {
        let (cpu_times, have_run, excess) = Default::default();
        Activity {
            cpu_times,
            have_run,
            read_at: Instant::now(),
            excess,
            calm_since: Instant::now(),
        }
    }

    pub fn read(&mut self, living: &[Pid]) {
        let earlier = std::mem::take(&mut self.cpu_times);
        self.have_run.clear();
        for &pid in living {
            let (now, then) = (proc::cpu_time(pid), earlier.get(&pid).copied().flatten());
            self.cpu_times.insert(pid, now);
            if now.is_none() || now != then {
                self.have_run.insert(pid);
                self.excess += now.unwrap_or_default().saturating_sub(then.unwrap_or_default());
            }
        }
        self.excess = self.excess.saturating_sub(self.read_at.elapsed() / CALM_SHARE);
        self.read_at = Instant::now();
        if self.excess > CALM_BURST {
            (self.excess, self.calm_since) = (Duration::ZERO, self.read_at);
        }
    }

    /// Whether a process was there at both of the last two readings, and did not run between them.
    pub fn is_still(&self, pid: Pid) -> bool {
        self.cpu_times.contains_key(&pid) && !self.have_run.contains(&pid)
    }
}
