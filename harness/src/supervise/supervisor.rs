//! What a supervisor remembers from one look at a tree to the next.

use std::time::{Duration, Instant};

use nix::unistd::Pid;

use super::background::Deadlines;
use super::crash::CrashRecorder;
use super::forks::{ChildEnds, ForkJudge, ForkRecorder};
use super::pace::Pace;
use super::patience::Patience;
use super::policy::{BlockedTop, Naming, Policy, StuckChild};
use super::stall::Stall;
use super::standstill::{self, InterruptRecorder};
use super::top::Top;
use crate::inspect::name_of;
use crate::inspect::origins::Origins;
use crate::model::{Finding, Gap};
use crate::proof::Prover;
use crate::trace::{ProcessTable, Tracer};

pub struct Supervisor {
    pub policy: &'static Policy,
    pub(super) prover: Prover,
    /// When the tops were last checked cheaply, and when the whole tree was last searched.
    pub(super) checked: Instant,
    pub(super) searched: Instant,
    /// For a policy that is patient.
    pub(super) pace: Pace,
    pub(super) patience: Patience,
    pub(super) deadlines: Deadlines,
    /// Whether the last look found only left-over processes that will stay.
    pub(super) have_leftovers_settled: bool,
    /// For a policy under which a fork can fail the run.
    pub(super) forks: ForkJudge,
    /// For a policy under which a stall fails the run.
    pub(super) stall: Option<Stall>,
    /// What the supervisor could not decide.
    pub gaps: Vec<Gap>,
}

impl Supervisor {
    /// Call this before the first process starts, as it adds the observers that the policy needs.
    pub fn new(policy: &'static Policy, tracer: &mut Tracer) -> Supervisor {
        if tracer.observer::<CrashRecorder>().is_none() {
            tracer.observe(CrashRecorder::default());
        }
        if policy.stuck_child == StuckChild::Fails {
            tracer.observe(ForkRecorder::default());
        }
        let is_patient = matches!(policy.blocked_top, BlockedTop::FailsPatiently { .. });
        if is_patient || policy.stuck_child == StuckChild::Fails {
            tracer.observe(Origins::default());
        }
        if is_patient {
            tracer.observe(InterruptRecorder::default());
        }
        let (prover, deadlines, have_leftovers_settled, forks, gaps) = Default::default();
        let (checked, searched) = (Instant::now(), Instant::now());
        let (pace, patience) = (Pace::new(), Patience::new(Duration::MAX));
        Supervisor {
            policy,
            prover,
            checked,
            searched,
            pace,
            patience,
            deadlines,
            have_leftovers_settled,
            forks,
            stall: None,
            gaps,
        }
    }

    /// For a user's own job. The prover knows the files that the job has inherited.
    pub fn with_patience(self, patience: Duration, prover: Prover) -> Supervisor {
        Supervisor { patience: Patience::new(patience), prover, ..self }
    }

    /// `usual` is how the forks of clean runs end. The first clean run has none.
    pub fn with_usual_ends(mut self, usual: Option<ChildEnds>) -> Supervisor {
        self.forks.usual = usual;
        self
    }

    /// How the forks of this run have ended.
    pub fn child_ends(&self) -> &ChildEnds {
        &self.forks.ends
    }

    /// The findings of the stuck children that were killed, and of the living ones that `is_wanted`.
    pub fn stuck_children(&self, is_wanted: impl Fn(Pid) -> bool) -> Vec<Finding> {
        let stuck = &self.patience.stuck;
        let living = stuck.living.iter().filter(|(pid, _)| is_wanted(**pid));
        let living = living.filter_map(|(_, process)| process.finding.as_ref());
        stuck.killed.iter().chain(living).cloned().collect()
    }

    /// Where the job was when SIGINT or SIGTERM came from outside, unless a warning has shown that.
    /// `is_interrupted` is for a signal that stopped no process, as without tracing.
    pub fn take_interrupt(&self, tracer: &mut Tracer, is_interrupted: bool) -> Option<Finding> {
        let seen = tracer.observer::<InterruptRecorder>()?.finding.take();
        let now = || is_interrupted.then(|| standstill::at_interrupt(&tracer.table))?;
        seen.or_else(now).filter(|finding| !self.patience.stalls.has_shown(finding))
    }

    /// For how long a survey has kept such a signal from the job, since the last call.
    pub fn take_signal_delay(&self, tracer: &mut Tracer) -> Duration {
        let recorder = tracer.observer::<InterruptRecorder>();
        recorder.map_or(Duration::ZERO, |recorder| std::mem::take(&mut recorder.delay))
    }

    /// Forgets the stuck children that were killed, as a new test begins.
    pub fn forget_killed(&mut self) {
        self.patience.stuck.killed.clear();
    }

    /// Forgets a stuck child that the caller ends for a ruling, so that it is not told twice.
    pub fn forget_stuck(&mut self, pid: Pid) {
        self.patience.stuck.living.remove(&pid);
    }

    /// What findings call a process of a top.
    pub(super) fn name(&self, table: &ProcessTable, top: &Top, pid: Pid, command: &str) -> String {
        match self.policy.naming {
            Naming::Top => top.name.to_owned(),
            Naming::Process => name_of(pid, command),
            Naming::Role if pid == top.pid => top.name.to_owned(),
            Naming::Role if table.processes.get(&pid).is_some_and(|it| it.is_copy) => {
                "child".to_owned()
            }
            Naming::Role => format!("a process of {}", top.name),
        }
    }
}
