//! What is remembered of a warning, until the job goes on or is ended for it.

use crate::inspect::waits::Thread;
use crate::model::{Finding, Observation};

/// The latest warning about a job, and the main threads that only slept when it came.
pub struct Stall {
    pub finding: Finding,
    pub sleepers: Vec<Thread>,
}

impl Stall {
    pub fn has_cause(&self) -> bool {
        !matches!(self.finding.observation, Some(Observation::NoProgress))
            || !self.finding.clues.is_empty()
    }

    /// A process that is still in one and the same sleep has yet to show what it does next.
    pub fn has_long_sleeper(&self) -> bool {
        self.sleepers.iter().any(|then| Thread::sample(then.tid).as_ref() == Some(then))
    }
}
