//! What is observed of a process shortly before its time limit, to say how it waits.

use std::time::{Duration, Instant};

use nix::unistd::Pid;

use crate::inspect::waits::{self, Thread};
use crate::model::Finding;
use crate::proof::clues::{self, PollRecorder, Polled};
use crate::trace::Tracer;

/// How long before the limit the threads are first followed, and how long before it they are sampled.
const FOLLOWING: Duration = Duration::from_secs(4);
const SAMPLING: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Countdown {
    /// The process and all that it has started, once their threads are followed.
    branch: Option<Vec<Pid>>,
    polled: Vec<Polled>,
    earlier: Option<(Instant, Vec<Thread>)>,
}

impl Countdown {
    pub fn has_begun(&self) -> bool {
        self.branch.is_some()
    }

    /// Call this often. Once the time is up, returns how the process waits.
    pub fn advance(
        &mut self,
        tracer: &mut Tracer,
        pid: Pid,
        spent: Duration,
        limit: Duration,
    ) -> Option<String> {
        let (left, sampling) = (limit.saturating_sub(spent), SAMPLING.min(limit / 4));
        if left > FOLLOWING.min(limit * 3 / 4) {
            return None;
        }
        let branch = self.branch.get_or_insert_with(|| {
            let branch = [vec![pid], tracer.table.started_by(pid)].concat();
            PollRecorder::follow_all(tracer, &branch);
            branch
        });
        if left > sampling {
            return None;
        }
        // A thread that is followed sleeps at each stop too, so its wakes are counted afterwards.
        let (then, earlier) = self.earlier.get_or_insert_with(|| {
            self.polled = PollRecorder::finish(tracer, branch);
            (Instant::now(), waits::sample(pid))
        });
        let is_over = left.is_zero() && then.elapsed() >= sampling / 2;
        is_over.then(|| waits::describe(earlier, &waits::sample(pid), then.elapsed()))
    }

    /// Adds the clues to a finding that has its stacks.
    pub fn explain(&self, tracer: &mut Tracer, finding: &mut Finding) {
        clues::add(tracer, &self.polled, finding);
    }
}
