//! Whether a command is blocked by a stuck process, where a timer keeps that from being proved.

use std::time::Instant;

use nix::unistd::Pid;

use super::PATIENCE;
use crate::diagnosis::waits::{self, Thread, Wait};
use crate::diagnosis::wakers;
use crate::keeper::tree::Tree;
use crate::sys::proc;

/// Whether, from the command down, each main thread waits without limit for the next to end.
pub fn is_joined(root: Pid, mut pid: Pid) -> bool {
    while pid != root {
        let Some(parent) = proc::stat(pid).map(|stat| Pid::from_raw(stat.ppid)) else {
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

/// A spell in which the tree has used next to no processor time.
pub struct Calm {
    since: Instant,
    ticks: u64,
}

impl Calm {
    pub fn new(tree: &Tree) -> Calm {
        let used = |stat: procfs::process::Stat| {
            stat.utime + stat.stime + (stat.cutime + stat.cstime) as u64
        };
        Calm {
            since: Instant::now(),
            ticks: tree.living().into_iter().filter_map(proc::stat).map(used).sum(),
        }
    }

    /// Whether a process that lost threads has been stuck through a whole spell, and now every main
    /// thread waits without limit while the others only tick, as a progress bar's monitor does.
    pub fn holds(&mut self, tree: &Tree, stuck: Pid) -> bool {
        if self.since.elapsed() < PATIENCE
            || tree.processes.get(&stuck).is_none_or(|p| p.lost.is_empty())
        {
            return false;
        }
        let (now, all) = (Calm::new(tree), tree.living());
        let budget = self.since.elapsed().as_secs() * procfs::ticks_per_second() / 50;
        if now.ticks.abs_diff(self.ticks) > budget {
            *self = now;
            return false;
        }
        let waits = |pid: Pid, thread: &Thread| match thread.wait {
            Wait::Signal => true,
            // A timed poll may be waiting for the outside world.
            Wait::Timed(what) => thread.tid != pid && what != waits::POLLING,
            _ => wakers::only_tree(pid, thread, &all),
        };
        all.iter().all(|&pid| waits::sample(pid).iter().all(|thread| waits(pid, thread)))
    }
}
