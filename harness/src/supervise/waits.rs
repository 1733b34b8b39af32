//! Judges the processes that wait: a top that is blocked, and a child that is stuck.

use std::time::{Duration, Instant};

use nix::unistd::Pid;

use super::pace::Pace;
use super::patience::{Hang, Patience, Rules};
use super::policy::{BlockedTop, Naming, StalledJob, StuckChild, Weight};
use super::supervisor::Supervisor;
use super::top::{self, Ruling, Top, TopState};
use super::{background, forks, timed_waits};
use crate::inspect::evidence;
use crate::inspect::waits;
use crate::model::{Finding, Verdict};
use crate::proof::{self, Circle, Premises, waits_on_itself};
use crate::sys::proc;
use crate::trace::Tracer;

/// How often a busy top is checked for a wait on its own locks. That is one small read while it is healthy.
const CHECK: Duration = Duration::from_millis(5);

impl Supervisor {
    /// Call this often. It looks only as often as the policy says.
    pub fn judge_waits(&mut self, tracer: &mut Tracer, tops: &[Top]) -> Option<Ruling> {
        let BlockedTop::FailsAtOnce(interval) = self.policy.blocked_top else {
            let look = self.pace.begin_if_due(tracer)?;
            let ruling = self.look_patiently(tracer, tops.first()?);
            // Only the looks at a healthy job slow that job down, and so call for a rest.
            let has_failed = ruling.as_ref().is_some_and(|ruling| ruling.weight == Weight::Fails);
            match has_failed || self.patience.is_about_to_prove() {
                true => self.pace = Pace::new(),
                false => self.pace.end(look),
            }
            return ruling;
        };
        if self.checked.elapsed() < CHECK {
            return None;
        }
        let searches = self.searched.elapsed() >= interval;
        let fork = match self.policy.stuck_child {
            StuckChild::Fails if searches => self.find_stuck_fork(tracer, tops.first()?),
            _ => None,
        };
        let ruling = fork.or_else(|| self.find_blocked_top(tracer, tops, searches));
        self.checked = Instant::now();
        if searches && ruling.is_none() {
            self.searched = self.checked;
        }
        ruling
    }

    /// Unless it `searches`, this finds only a top that waits on its own locks.
    fn find_blocked_top(
        &mut self,
        tracer: &mut Tracer,
        tops: &[Top],
        searches: bool,
    ) -> Option<Ruling> {
        let busy = Vec::from_iter(tops.iter().copied().filter(|top| top.state == TopState::Busy));
        let idle = tops.iter().filter(|top| top.state == TopState::Idle).map(|top| top.pid);
        let idle = Vec::from_iter(idle);
        let alone = Premises { bystanders: &idle, ..Premises::NONE };
        // While no busy top can reply, the caller makes no request that would wake an idle one.
        let standstill = Premises { whole_tree: true, idle_threads: &idle, ..alone };
        for top in busy.iter().filter(|top| searches || waits_on_itself(top.pid)) {
            let mut circle = self.prover.prove(tracer, top.pid, alone);
            if circle.is_none() && tops.len() > 1 {
                let proved = self.prover.prove(tracer, top.pid, standstill);
                circle = proved.filter(|circle| circle.culprit_waits_on_itself || !top.is_worker);
            }
            if let Some(circle) = circle {
                // The top that is at fault may be another than the one that it blocks.
                let at_fault = top::nearest(&tracer.table, &busy, circle.culprit).unwrap_or(top);
                return Some(self.deadlock(tracer, at_fault, &circle));
            }
        }
        None
    }

    /// A fork that is stuck on a lock. One that may yet be woken or killed becomes a suspect.
    fn find_stuck_fork(&mut self, tracer: &mut Tracer, top: &Top) -> Option<Ruling> {
        for pid in forks::with_lost_threads(&tracer.table) {
            if self.forks.suspects.contains_key(&pid) || !waits_on_itself(pid) {
                continue;
            }
            let proved = self.prover.prove(tracer, pid, Premises::NONE);
            let is_proved = proved.is_some();
            let circle = proved.or_else(|| {
                let but_for_timer = Premises { ignores_timers: true, ..Premises::NONE };
                self.prover
                    .has_seen_timer(pid)
                    .then(|| self.prover.prove(tracer, pid, but_for_timer))?
            });
            let Some(circle) = circle else { continue };
            let ruling = self.deadlock(tracer, top, &circle);
            if is_proved && !waits_on_condition(&ruling.finding) {
                return Some(ruling);
            }
            self.forks.suspects.insert(pid, ruling.finding);
        }
        None
    }

    fn deadlock(&self, tracer: &mut Tracer, top: &Top, circle: &Circle) -> Ruling {
        let (culprit, command) = (circle.culprit, proc::command_line(circle.culprit));
        let detail = match self.policy.naming == Naming::Top && culprit != top.pid {
            true => {
                let wait = waits::Thread::sample(top.pid).map(|thread| thread.describe());
                let wait = wait.unwrap_or_default();
                format!(
                    "it {wait}, and a process that the subject started can never wake: `{command}`"
                )
            }
            false => circle.detail().to_owned(),
        };
        let name = self.name(&tracer.table, top, culprit, &command);
        let mut finding = Finding::new(Verdict::Deadlock, &name, detail);
        proof::examine_circle(tracer, circle, &mut finding);
        top.ruling(Weight::Fails, culprit, finding)
    }

    fn look_patiently(&mut self, tracer: &mut Tracer, top: &Top) -> Option<Ruling> {
        let has_tests = self.policy.stuck_child == StuckChild::FailsIfAwaited;
        let (own, earlier) =
            if has_tests { tracer.table.born_in_this_step(top.pid) } else { Default::default() };
        if self.policy.stuck_child == StuckChild::FailsIfFork
            && let Some(ruling) = self.find_stuck_fork(tracer, top)
        {
            return Some(ruling);
        }
        let warning = match self.find_hang(tracer, top, &earlier) {
            Some(Hang::Blocked(circle)) => return Some(self.deadlock(tracer, top, &circle)),
            Some(Hang::Warning(finding)) => Some(top.ruling(Weight::Warning, top.pid, *finding)),
            None => None,
        };
        let awaited = match has_tests {
            true => timed_waits::awaited(&self.patience, top.pid, &own),
            false => timed_waits::awaited_by_loader(&self.patience),
        };
        if let Some((culprit, mut finding)) = awaited {
            finding.stacks.extend(evidence::stacks(tracer, top.pid));
            return Some(top.ruling(Weight::Fails, culprit, finding));
        }
        match self.policy.stalled_job {
            StalledJob::Warned => warning,
            StalledJob::Fails => self.judge_stall(tracer, top, warning),
        }
    }

    /// `earlier` are the processes of earlier tests, which are not likely to end this one's wait by a signal.
    pub(super) fn find_hang(
        &mut self,
        tracer: &mut Tracer,
        top: &Top,
        earlier: &[Pid],
    ) -> Option<Hang> {
        let BlockedTop::FailsPatiently { at_once, after_patience } = self.policy.blocked_top else {
            return None;
        };
        let (idle_threads, deadline) =
            (&Vec::from_iter(top.timer_thread), top.alarm.map(|when| (top.pid, when)));
        let (mut background, may_end) = match self.policy.stuck_child {
            StuckChild::FailsIfAwaited => (background::threads_of(top.pid), true),
            _ => self.background_of_users_job(tracer),
        };
        background.retain(|tid| !idle_threads.contains(tid));
        let rules = Rules {
            at_once: Premises { idle_threads, deadline, ..at_once },
            after_patience: Premises {
                idle_threads,
                background_threads: &background,
                deadline,
                bystanders: earlier,
                ..after_patience
            },
            may_end,
        };
        self.patience.look(tracer, &mut self.prover, top.pid, rules)
    }

    /// The threads that are taken to wake no one, and whether they have had their chance to. To end a
    /// job does more harm than to fail a test, so the job must also have done no work for the patience.
    fn background_of_users_job(&mut self, tracer: &Tracer) -> (Vec<Pid>, bool) {
        let Patience { stuck, stalls, time, .. } = &self.patience;
        if stuck.living.is_empty() {
            self.deadlines.forget();
        }
        let threads = background::above_stuck_forks(&tracer.table, stuck);
        let have_passed = self.deadlines.have_passed(&threads);
        let may_end = threads.is_empty() || have_passed && stalls.progress.absent_for() >= *time;
        (threads, may_end)
    }
}

/// Whether a process waits for a `Condition` of Python's, or for what is built on one.
fn waits_on_condition(finding: &Finding) -> bool {
    let mut frames = finding.stacks.iter().take(1).flat_map(|stack| &stack.python);
    frames.find(|frame| !frame.is_agents()).is_some_and(|top| top.is("/threading.py", "wait"))
}
