//! Finds, now and then, the hangs that cannot be proved and that have a visible cause.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use nix::unistd::Pid;

use super::stuck::NOTE_LIMIT;
use crate::inspect::{evidence, name_of, pytorch};
use crate::model::{Clue, Finding, Verdict};
use crate::proof::clues::{self, PollRecorder};
use crate::proof::{Circle, Prover, deadlock};
use crate::sys::proc;
use crate::trace::Tracer;

/// How long the threads that sleep are followed, at most.
const WINDOW: Duration = Duration::from_secs(5);

pub struct Warnings {
    last_search: Instant,
    /// During a search: the culprits of the circles that were there at its start.
    culprits: Option<Vec<Pid>>,
    found: Vec<Finding>,
    warned_of: HashSet<Pid>,
    /// A circle between ranks is about to be proved, and needs no warning.
    pub leaves_ranks_to_proof: bool,
}

/// A process that waits on its own locks is warned of by `StuckProcesses`.
fn is_between_processes(circle: &Circle) -> bool {
    !circle.culprit_waits_on_itself
}

impl Warnings {
    pub fn new() -> Warnings {
        let (culprits, found, warned_of, leaves_ranks_to_proof) = Default::default();
        Warnings { last_search: Instant::now(), culprits, found, warned_of, leaves_ranks_to_proof }
    }

    pub fn is_searching(&self) -> bool {
        self.culprits.is_some()
    }

    /// Searches once in each `patience`, and gives what it found one by one.
    pub fn next(
        &mut self,
        tracer: &mut Tracer,
        prover: &Prover,
        patience: Duration,
    ) -> Option<Finding> {
        let (waited, window) = (self.last_search.elapsed(), WINDOW.min(patience / 2));
        if self.culprits.is_none()
            && waited >= patience - window
            && self.warned_of.len() < NOTE_LIMIT
        {
            let circles = prover.likely_circles(&tracer.table, is_between_processes);
            self.culprits = Some(circles.iter().map(|circle| circle.culprit).collect());
            // A launcher polls only its children. Followed, it would not be seen asleep for a proof.
            let mut pids = tracer.table.living();
            pids.retain(|&pid| !pytorch::is_launcher(pid));
            PollRecorder::follow_sleeping(tracer, &pids);
        } else if let Some(culprits) = self.culprits.take_if(|_| waited >= patience) {
            self.last_search = Instant::now();
            self.find_causes(tracer, patience / 2);
            if !culprits.is_empty() {
                self.find_circles(tracer, prover, &culprits);
            }
        }
        self.found.pop().map(|finding| Finding { goes_on: true, ..finding })
    }

    fn find_causes(&mut self, tracer: &mut Tracer, age: Duration) {
        let mut causes: Vec<(Pid, Clue)> = clues::abandoned_files(tracer, age);
        causes.extend(clues::lost_job(tracer, age));
        for (pid, clue) in causes.into_iter().filter(|(pid, _)| self.warned_of.insert(*pid)) {
            let name = name_of(pid, &proc::command_line(pid));
            let detail = "it waits for something that is not likely to happen".to_owned();
            let mut finding = Finding::new(Verdict::Timeout, &name, detail);
            (finding.stacks, finding.clues) = (evidence::stacks(tracer, pid), vec![clue]);
            self.found.push(finding);
        }
    }

    fn find_circles(&mut self, tracer: &mut Tracer, prover: &Prover, earlier: &[Pid]) {
        for circle in prover.likely_circles(&tracer.table, is_between_processes) {
            let is_left = circle.is_between_ranks && self.leaves_ranks_to_proof;
            if earlier.contains(&circle.culprit)
                && !is_left
                && self.warned_of.insert(circle.culprit)
            {
                let detail =
                    "it waits in a circle, which only a timer or a signal could break".to_owned();
                self.found.push(Finding {
                    verdict: Verdict::Timeout,
                    detail,
                    ..deadlock(tracer, &circle)
                });
            }
        }
    }
}
