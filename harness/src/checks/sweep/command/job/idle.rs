//! Tells when the threads of a process, or of a whole command, have stopped.

use std::time::{Duration, Instant};

use nix::unistd::Pid;

use crate::inspect::waits::{self, Thread, Wait};
use crate::trace::ProcessTable;

/// How long threads stay in one wait before they count as blocked.
const IDLE_AFTER: Duration = Duration::from_millis(5);
/// How often all the threads of a command are looked at.
const LOOK_INTERVAL: Duration = Duration::from_millis(20);

#[derive(Default)]
pub struct IdleWatch(Option<(Instant, Vec<Thread>)>);

impl IdleWatch {
    /// Whether every thread of a process, but those that are `held`, has stayed in one wait on a lock.
    pub fn is_idle(&mut self, pid: Pid, held: &[Pid]) -> bool {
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

/// The last look at a command, and whether it found no thread running.
#[derive(Default)]
pub struct RestWatch(Option<(Instant, bool)>);

impl RestWatch {
    pub fn is_at_rest(&mut self, table: &ProcessTable) -> bool {
        let look = || {
            let mut threads = table.living().into_iter().flat_map(waits::sample);
            (Instant::now(), threads.all(|thread| thread.wait != Wait::Running))
        };
        self.0.take_if(|(at, _)| at.elapsed() > LOOK_INTERVAL);
        self.0.get_or_insert_with(look).1
    }
}
