//! Which processes of a tree have run, and for how long the tree has been calm.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use nix::unistd::Pid;

use crate::sys::proc;

/// A calm tree uses less than one part in this many of a core, but for short bursts.
const CALM_SHARE: u32 = 50;
const CALM_BURST: Duration = Duration::from_millis(50);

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
        // Whoever waited for a process that has ended is about to go on.
        let has_lost_one = earlier.keys().any(|pid| !self.cpu_times.contains_key(pid));
        if self.excess > CALM_BURST || has_lost_one {
            (self.excess, self.calm_since) = (Duration::ZERO, self.read_at);
        }
    }

    /// Whether a process was there at both of the last two readings, and did not run between them.
    pub fn is_still(&self, pid: Pid) -> bool {
        self.cpu_times.contains_key(&pid) && !self.have_run.contains(&pid)
    }
}
