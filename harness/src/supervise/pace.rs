//! Keeps the looks at a tree to about 1% of a core.

use std::time::{Duration, Instant};

use nix::unistd::getpid;

use crate::sys::proc;
use crate::trace::Tracer;

/// Each look earns a rest of this many times the CPU time that it took. A debug build's looks are
/// far dearer, and it would notice a hang seconds later than a release does.
const REST: u32 = if cfg!(debug_assertions) { 10 } else { 100 };
const SHORTEST_REST: Duration = Duration::from_millis(100);
const LONGEST_REST: Duration = Duration::from_secs(5);
/// How much rest may be saved up, so that a few dear looks in a row are not held back.
const SAVED_REST: Duration = Duration::from_secs(8);

pub struct Pace {
    last_look: Instant,
    rest_owed: Duration,
}

/// A look that is under way, with the CPU time that this process had used before it.
pub struct Look(Duration);

fn own_cpu_time() -> Duration {
    proc::cpu_time(getpid()).unwrap_or_default()
}

impl Pace {
    pub fn new() -> Pace {
        Pace { last_look: Instant::now(), rest_owed: Duration::ZERO }
    }

    /// A job that keeps the tracer busy waits during each look, so saved rest is not spent then.
    pub fn begin_if_due(&self, tracer: &Tracer) -> Option<Look> {
        let saved = if tracer.is_busy() { Duration::ZERO } else { SAVED_REST };
        let rest = SHORTEST_REST.max(self.rest_owed.saturating_sub(saved));
        (self.last_look.elapsed() >= rest).then(|| Look(own_cpu_time()))
    }

    pub fn end(&mut self, Look(before): Look) {
        let earned = (own_cpu_time().saturating_sub(before) * REST).min(LONGEST_REST);
        self.rest_owed = self.rest_owed.saturating_sub(self.last_look.elapsed()) + earned;
        self.last_look = Instant::now();
    }
}
