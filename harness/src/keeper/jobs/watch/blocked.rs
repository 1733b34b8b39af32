//! Whether a command is blocked by a stuck process, where a timer keeps that from being proved.

use std::time::{Duration, Instant};

use nix::unistd::Pid;

use crate::diagnosis::Prover;
use crate::diagnosis::waits::{self, Thread, Wait};
use crate::sys::proc;
use crate::trace::ProcessTable;

/// How long a stuck process is given while a timer or another thread could still end it.
pub const PATIENCE: Duration = Duration::from_secs(15);

/// Whether, from the command down, each main thread waits without limit for the next to end.
pub fn is_joined(root: Pid, mut pid: Pid) -> bool {
    while pid != root {
        let Some(parent) = proc::parent(pid) else {
            return false;
        };
        match waits::wait_of(parent) {
            Wait::Child(Some(child)) if child == pid => {}
            // Shells and `timeout` wait for SIGCHLD.
            Wait::Child(None) | Wait::Signal if proc::children(parent) == [pid] => {}
            _ => return false,
        }
        pid = parent;
    }
    true
}

/// A period in which the tree has used next to no CPU time.
pub struct Calm {
    since: Instant,
    ticks: u64,
}

impl Calm {
    pub fn new(table: &ProcessTable) -> Calm {
        let used = |stat: procfs::process::Stat| {
            stat.utime + stat.stime + (stat.cutime + stat.cstime) as u64
        };
        let ticks = table.living().into_iter().filter_map(proc::stat).map(used).sum();
        Calm { since: Instant::now(), ticks }
    }

    /// Whether the tree has been calm for [`PATIENCE`], and now every main thread waits without limit
    /// while the other threads only tick, as a progress bar's monitor does.
    pub fn holds(&mut self, table: &ProcessTable, prover: &Prover) -> bool {
        if self.since.elapsed() < PATIENCE {
            return false;
        }
        let (now, all) = (Calm::new(table), table.living());
        let budget = self.since.elapsed().as_secs() * procfs::ticks_per_second() / 50;
        if now.ticks.abs_diff(self.ticks) > budget {
            *self = now;
            return false;
        }
        let waits = |pid: Pid, thread: &Thread| match thread.wait {
            Wait::Signal => true,
            Wait::Timed(_) => thread.tid != pid,
            _ => prover.waits_within(pid, thread, &all),
        };
        all.iter().all(|&pid| waits::sample(pid).iter().all(|thread| waits(pid, thread)))
    }
}
