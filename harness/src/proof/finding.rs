//! The finding for a circle of waits.

use nix::unistd::Pid;

use super::graph::Circle;
use crate::inspect::evidence::{examine, stacks};
use crate::inspect::name_of;
use crate::model::{Finding, Verdict};
use crate::sys::proc;
use crate::trace::Tracer;

/// The most processes of a circle, besides its culprit, whose stacks are taken.
const CIRCLE_LIMIT: usize = 8;

impl Circle {
    /// Why the culprit cannot wake, as a finding's detail.
    pub fn detail(&self) -> &'static str {
        match self.culprit_waits_on_itself {
            true => {
                "it can never wake: every thread waits on a lock or condition that only this process could release"
            }
            false => {
                "it can never wake: it waits in a circle, where no one else can end any of the waits"
            }
        }
    }

    /// The processes on the way to the culprit.
    pub fn others(&self) -> impl Iterator<Item = Pid> {
        self.steps.iter().map(|&(pid, _)| pid).filter(|&pid| pid != self.culprit).take(CIRCLE_LIMIT)
    }
}

/// Adds a circle, and what its processes show.
pub fn examine_circle(tracer: &mut Tracer, circle: &Circle, finding: &mut Finding) {
    examine(tracer, circle.culprit, finding);
    finding.stacks.extend(circle.others().flat_map(|pid| stacks(tracer, pid)));
    finding.circle = circle.links.clone();
    super::clues::add_lost_job(tracer, finding);
    if !circle.culprit_waits_on_itself {
        // Waits between processes would be the same with no thread lost.
        finding.lost_threads.clear();
        super::clues::add_dead_child(tracer, finding);
    }
}

/// The finding for a circle that is proved.
pub fn deadlock(tracer: &mut Tracer, circle: &Circle) -> Finding {
    let mut finding = circle.finding();
    examine_circle(tracer, circle, &mut finding);
    finding
}

impl Circle {
    /// A deadlock that names the culprit, and has no evidence yet.
    pub fn finding(&self) -> Finding {
        let name = name_of(self.culprit, &proc::command_line(self.culprit));
        Finding::new(Verdict::Deadlock, &name, self.detail().to_owned())
    }
}
