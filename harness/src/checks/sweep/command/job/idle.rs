//! Tells when the threads of a process, or of a whole command, have stopped.

use std::time::{Duration, Instant};

use nix::unistd::Pid;

use crate::inspect::waits::{self, Thread, Wait};
use crate::proof::sleep_on_each_other;
use crate::trace::ProcessTable;

/// How long threads stay in one wait before they count as blocked.
const IDLE_AFTER: Duration = Duration::from_millis(5);
/// How often all the threads of a command are looked at.
const LOOK_INTERVAL: Duration = Duration::from_millis(20);
/// The same just after the command was seen to wait for a thread that is held. That thread is let
/// go and held again at each of its locks, and every time the whole command waits for two looks.
const QUICK_INTERVAL: Duration = Duration::from_millis(1);
const QUICK_FOR: Duration = Duration::from_millis(50);

#[derive(Default)]
pub struct IdleWatch(Option<(Instant, Vec<Thread>)>);

impl IdleWatch {
    /// Whether every thread of a process, but those that are `held`, has stayed in one wait on a lock,
    /// or in one that only the rest of a command could end which waits as well.
    pub fn is_idle(&mut self, pid: Pid, held: &[Pid], activity: &Activity) -> bool {
        if activity.waits_only_for(held) {
            return true;
        }
        let mut now = waits::sample(pid);
        now.retain(|thread| !held.contains(&thread.tid));
        let is_blocked = |thread: &Thread| match thread.wait {
            Wait::Futex { address, private } => private || waits::is_private(thread.tid, address),
            _ => false,
        };
        match &self.0 {
            Some((since, then)) if *then == now => {
                since.elapsed() > IDLE_AFTER && now.iter().all(is_blocked)
            }
            _ => {
                self.0 = Some((Instant::now(), now));
                false
            }
        }
    }
}

/// What the threads of a whole command do.
#[derive(Default)]
pub struct Activity {
    /// None of them ran at the last look.
    pub is_at_rest: bool,
    /// The threads that are held at a stop, if a look has just found that all others wait for each other.
    held: Option<Vec<Pid>>,
}

impl Activity {
    /// Whether nothing in the command can go on until one of these threads is let go.
    pub fn waits_only_for(&self, own: &[Pid]) -> bool {
        self.held.as_ref().is_some_and(|held| held.iter().all(|tid| own.contains(tid)))
    }
}

/// The last look at a command. It has no threads if one was running.
#[derive(Default)]
pub struct ActivityWatch {
    looked_at: Option<Instant>,
    threads: Option<Vec<(Pid, Thread)>>,
    /// When a look last found that all waited for the threads that were held.
    waited_at: Option<Instant>,
}

impl ActivityWatch {
    pub fn look(&mut self, table: &ProcessTable) -> Activity {
        let is_quick = self.waited_at.is_some_and(|at| at.elapsed() < QUICK_FOR);
        let interval = if is_quick { QUICK_INTERVAL } else { LOOK_INTERVAL };
        if self.looked_at.is_some_and(|at| at.elapsed() < interval) {
            return Activity { is_at_rest: self.threads.is_some(), held: None };
        }
        let of_process = |pid| waits::sample(pid).into_iter().map(move |thread| (pid, thread));
        let threads = table.living().into_iter().flat_map(of_process);
        let now = threads.map(|it| (it.1.wait != Wait::Running).then_some(it)).collect();
        let earlier = std::mem::replace(&mut self.threads, now);
        self.looked_at = Some(Instant::now());

        let unchanged = earlier.filter(|earlier| self.threads.as_ref() == Some(earlier));
        let held = unchanged.and_then(|threads| {
            let (held, others): (Vec<_>, Vec<_>) =
                threads.into_iter().partition(|(_, thread)| thread.wait == Wait::Stopped);
            let held = held.into_iter().map(|(_, thread)| thread.tid);
            sleep_on_each_other(table, &others).then(|| held.collect())
        });
        self.waited_at = held.as_ref().and(self.looked_at).or(self.waited_at);
        Activity { is_at_rest: self.threads.is_some(), held }
    }
}
