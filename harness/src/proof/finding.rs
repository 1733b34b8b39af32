//! The finding for a circle of waits.

use nix::unistd::Pid;

use super::graph::Circle;
use super::survey::Survey;
use crate::inspect::evidence::{examine, stacks};
use crate::inspect::{name_of, ranks};
use crate::model::{Finding, Position, Verdict};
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
            false if self.is_between_ranks => {
                "the ranks wait for each other and no data is in flight, so only the backend's own time limit could end this"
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
    let is_rank = |(pid, _): &(Pid, _)| ranks::rank_of(*pid).is_some();
    if circle.is_between_ranks || circle.steps.iter().any(is_rank) {
        add_ranks(circle, &Survey::of_tree(&tracer.table), finding);
    } else if let Some(&(owner, _)) = circle.steps.first() {
        super::clues::add_pool_without_worker(&tracer.table, &[owner], finding);
    }
    if !circle.culprit_waits_on_itself {
        // Waits between processes would be the same with no thread lost.
        finding.lost_threads.clear();
        super::clues::add_dead_child(tracer, finding);
    }
}

/// Says where each rank is. In a collective, any rank's sockets would do for a circle, so the odd
/// rank takes the place of that.
pub fn add_ranks(circle: &Circle, survey: &Survey, finding: &mut Finding) {
    if circle.is_between_ranks && !circle.culprit_waits_on_itself {
        let odd = Position::odd_rank(&survey.positions).map(|position| position.pid);
        survey.blame(odd.unwrap_or(circle.culprit.as_raw()), finding);
        finding.circle.clear();
    }
    // The waits before the first rank's are those of its launchers.
    let is_rank = |pid| survey.positions.iter().any(|it| it.pid == pid && it.rank.is_some());
    let first = finding.circle.iter().position(|link| is_rank(link.pid)).unwrap_or(0);
    for launcher in finding.circle.drain(..first) {
        finding.stacks.retain(|it| it.pid != launcher.pid || it.pid == circle.culprit.as_raw());
    }
    finding.positions = survey.positions.clone();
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
