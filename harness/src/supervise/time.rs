//! Judges a top that has had its time.

use std::time::{Duration, Instant};

use nix::unistd::Pid;

use super::countdown::Countdown;
use super::policy::{Naming, StuckChild, Weight};
use super::supervisor::Supervisor;
use super::top::{Ruling, Top};
use super::{forks, standstill};
use crate::inspect::{evidence, waits};
use crate::model::{Finding, Position, Verdict};
use crate::proof::survey::{Survey, await_sleep};
use crate::proof::waits_on_itself;
use crate::sys::proc;
use crate::text;
use crate::trace::Tracer;

/// How many of a process's descendants a timeout describes, and how many it has the stacks of.
const DESCRIBED: usize = 3;
const WITH_STACKS: usize = 8;
/// How long a rank polls a path on which another run has hung, before it is taken to hang too.
const KNOWN_HANG: Duration = Duration::from_millis(300);

/// The time that a top has for what it is doing.
pub struct Clock {
    pub began: Instant,
    pub limit: Duration,
    countdown: Countdown,
}

impl Clock {
    pub fn new(limit: Duration) -> Clock {
        Clock { began: Instant::now(), limit, countdown: Countdown::default() }
    }
}

/// The time of a rank whose operations are ordered. It does not run while the rank is held.
pub struct TurnTime {
    pub spent: Duration,
    pub limit: Duration,
    pub poll: Option<Poll>,
}

/// A path of the cache that a rank looks at again and again.
pub struct Poll {
    pub path: String,
    pub spent: Duration,
    pub limit: Duration,
    /// An earlier run has polled it for the whole limit.
    pub is_known_hang: bool,
}

impl Supervisor {
    /// Call this often, as the process is observed shortly before its limit.
    pub fn judge_time(
        &mut self,
        tracer: &mut Tracer,
        tops: &[Top],
        top: &Top,
        clock: &mut Clock,
    ) -> Option<Ruling> {
        let forks = match self.policy.stuck_child {
            StuckChild::Fails => forks::with_lost_threads(&tracer.table),
            _ => Vec::new(),
        };
        let slow = forks.first().copied().unwrap_or(top.pid);
        let how = clock.countdown.advance(tracer, slow, clock.began.elapsed(), clock.limit);
        // The countdown follows the same threads as the search for causes would.
        self.patience.seeks_causes = !clock.countdown.has_begun();
        let how = how?;
        for pid in forks.into_iter().filter(|&pid| waits_on_itself(pid)) {
            if let Some(finding) = self.forks.suspects.remove(&pid) {
                return Some(top.ruling(Weight::Fails, pid, finding));
            }
        }
        let detail = format!("not done after {}: {how}", text::duration(clock.limit));
        let mut finding = self
            .timeout_of_job(tracer, clock.limit)
            .unwrap_or_else(|| self.timeout(tracer, tops, top, slow, detail));
        std::mem::take(&mut clock.countdown).explain(tracer, &mut finding);
        Some(top.ruling(Weight::Fails, slow, finding))
    }

    pub fn judge_turn_time(
        &self,
        tracer: &mut Tracer,
        top: &Top,
        time: &TurnTime,
    ) -> Option<Finding> {
        let is_over = time.spent > time.limit;
        let Some(Poll { path, spent, limit, is_known_hang }) = &time.poll else {
            return is_over.then(|| {
                let wait = waits::Thread::sample(top.pid).map(|thread| thread.describe());
                let detail = format!(
                    "not done after {}: it {}",
                    text::duration(time.limit),
                    wait.unwrap_or_default()
                );
                self.timeout(tracer, &[], top, top.pid, detail)
            });
        };
        let detail = if is_over || spent > limit {
            format!("it still polled `{path}` after {}", text::duration(*spent))
        } else if *is_known_hang && *spent > KNOWN_HANG {
            format!(
                "it polled `{path}`, as an earlier run still did after {}",
                text::duration(*limit)
            )
        } else {
            return None;
        };
        // A rank that polls is somewhere else each time, so it gets no stack. Its operations show its line.
        let essence = format!("polls {}", path.rsplit('/').next().unwrap_or_default());
        Some(Finding { essence, ..top.finding(&tracer.table, Verdict::Timeout, detail) })
    }

    /// The finding for a user's job whose ranks or whose lost threads say more than its top process would.
    fn timeout_of_job(&self, tracer: &Tracer, limit: Duration) -> Option<Finding> {
        let survey =
            (self.policy.naming == Naming::Process).then(|| Survey::of_tree(&tracer.table))?;
        let detail = format!("not done after {}", text::duration(limit));
        let finding = standstill::explain(&tracer.table, survey, detail)?;
        (Position::has_ranks(&finding.positions) || !finding.clues.is_empty()).then_some(finding)
    }

    /// The finding for a process that is still not done, with what its descendants do.
    fn timeout(
        &self,
        tracer: &mut Tracer,
        tops: &[Top],
        top: &Top,
        pid: Pid,
        mut detail: String,
    ) -> Finding {
        let mut descendants = tracer.table.started_by(pid);
        descendants.retain(|child| tops.iter().all(|top| top.pid != *child));
        descendants.truncate(WITH_STACKS);
        for thread in
            descendants.iter().take(DESCRIBED).filter_map(|&child| waits::Thread::sample(child))
        {
            let command = text::shorten(&proc::command_line(thread.tid), 200);
            detail += &format!("; `{command}` {}", thread.describe());
        }
        let name = self.name(&tracer.table, top, pid, &proc::command_line(pid));
        let mut finding = Finding::new(Verdict::Timeout, &name, detail);
        let is_its_own = |circle: &crate::proof::Circle| {
            circle.culprit == pid || tracer.table.lineage(circle.culprit).contains(&pid)
        };
        let circle = self.prover.likely_circles(&tracer.table, is_its_own).into_iter().next();
        finding.circle = circle.map(|circle| circle.links).unwrap_or_default();
        await_sleep(&[pid]);
        evidence::examine(tracer, pid, &mut finding);
        for child in descendants {
            finding.stacks.extend(evidence::stacks(tracer, child));
            let lost = evidence::lost_threads(&tracer.table, child, child).into_iter();
            let new = Vec::from_iter(lost.filter(|thread| !finding.lost_threads.contains(thread)));
            finding.lost_threads.extend(new);
        }
        finding
    }
}
