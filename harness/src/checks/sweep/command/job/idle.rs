//! Tells when the threads of a process have stopped, unless one that the tracer holds wakes them.

use std::time::{Duration, Instant};

use nix::unistd::Pid;

use crate::inspect::waits::{self, Thread, Wait};

/// How long threads stay in one wait before they count as blocked.
const IDLE_AFTER: Duration = Duration::from_millis(5);

#[derive(Default)]
pub struct IdleWatch(Option<(Instant, Vec<Thread>)>);

impl IdleWatch {
    /// Whether every thread of a process, but the one that is `held`, has stayed in one wait on a lock.
    pub fn is_idle(&mut self, pid: Pid, held: Option<Pid>) -> bool {
        let mut now = waits::sample(pid);
        now.retain(|thread| Some(thread.tid) != held);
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
