//! Looks for hangs in a user's own job, at a cost that idle processes do not raise.

use std::time::{Duration, Instant};

use nix::unistd::Pid;

use super::activity::Activity;
use super::stalls::Stalls;
use super::stuck::StuckProcesses;
use super::warnings::Warnings;
use crate::model::Finding;
use crate::proof::{Circle, Premises, Prover};
use crate::trace::Tracer;

pub enum Hang {
    /// The top process can never go on.
    Blocked(Circle),
    /// Something has been stuck for long, and the top process may still go on.
    Warning(Box<Finding>),
}

/// A thread that wakes no one may be caught awake, so a suspicion outlasts this many looks that miss it.
const MISSED_LOOKS: usize = 3;
const NEARLY_DUE: Duration = Duration::from_secs(2);
/// How long ranks are suspected at least, once they have made no progress for the patience.
const RANKS_SUSPECTED: Duration = Duration::from_secs(1);

/// On which premises the top process counts as blocked.
#[derive(Clone, Copy)]
pub struct Rules<'a> {
    pub at_once: Premises<'a>,
    /// With background threads, this holds only where another process than the top is at fault.
    pub after_patience: Premises<'a>,
    /// While this is not so, a proof is only prepared for.
    pub may_end: bool,
}

/// The culprit that the rule after the patience has found since some time.
struct Suspect {
    pid: Pid,
    since: Instant,
    missed_looks: usize,
}

pub struct Patience {
    /// How long a process is stuck before a warning, or before the weaker premises apply.
    pub time: Duration,
    /// Whether to search for the hangs that cannot be proved.
    pub seeks_causes: bool,
    pub stuck: StuckProcesses,
    pub activity: Activity,
    pub stalls: Stalls,
    suspected: Option<Suspect>,
    warnings: Warnings,
}

impl Patience {
    pub fn new(time: Duration) -> Patience {
        Patience {
            time,
            seeks_causes: true,
            stuck: StuckProcesses::default(),
            activity: Activity::new(),
            stalls: Stalls::new(),
            suspected: None,
            warnings: Warnings::new(),
        }
    }

    pub fn look(
        &mut self,
        tracer: &mut Tracer,
        prover: &mut Prover,
        root: Pid,
        rules: Rules,
    ) -> Option<Hang> {
        tracer.table.scan(root);
        self.activity.read(&tracer.table.living());
        self.stuck.refresh(&self.activity, tracer.is_busy());
        self.stalls.progress.read(tracer);
        let blocker = self.blocker(tracer, prover, root, rules).map(Hang::Blocked);
        blocker.or_else(|| self.warning(tracer, prover, root).map(Box::new).map(Hang::Warning))
    }

    /// Whether the job has stalled for about the patience, and the next looks may well prove it deadlocked.
    pub fn is_about_to_prove(&self) -> bool {
        let stalled = self.stalls.progress.absent_for().saturating_sub(NEARLY_DUE / 2);
        self.suspected.is_some() && stalled.abs_diff(self.time) <= NEARLY_DUE
    }

    fn warning(&mut self, tracer: &mut Tracer, prover: &mut Prover, root: Pid) -> Option<Finding> {
        let stuck = self.stuck.examine_next(tracer, prover, self.time);
        // A proof that is about to be due says more than a warning would.
        let age = self.suspected.as_ref().map(|suspect| suspect.since.elapsed());
        self.warnings.leaves_ranks_to_proof =
            age.is_some_and(|age| age.saturating_sub(NEARLY_DUE) < self.time);
        let other = || self.seeks_causes.then(|| self.warnings.next(tracer, prover, self.time))?;
        if let Some(mut finding) = stuck.or_else(other) {
            self.stalls.join(&tracer.table, self.time, &mut finding);
            return Some(finding);
        }
        let is_time = self.seeks_causes && !self.is_about_to_prove();
        is_time.then(|| self.stalls.next(&tracer.table, root, self.time))?
    }

    fn blocker(
        &mut self,
        tracer: &mut Tracer,
        prover: &mut Prover,
        root: Pid,
        rules: Rules,
    ) -> Option<Circle> {
        // A tree that keeps the tracer busy does not sleep as a whole, and reading it would hold it up.
        if rules.after_patience.whole_tree && tracer.is_busy() {
            // The search for causes stops threads itself.
            self.suspected.take_if(|_| !self.warnings.is_searching());
            return None;
        }
        let suspect = |premises| prover.suspect(&tracer.table, root, premises);
        let has_background = !rules.after_patience.background_threads.is_empty();
        // The later rule assumes more, so the first one cannot hold where the later one does not.
        let later = match suspect(rules.after_patience) {
            Some(suspicion) if has_background && suspicion.circle.culprit == root => {
                suspect(Premises { background_threads: &[], ..rules.after_patience })
            }
            other => other,
        };
        let Some(later) = later else {
            self.suspected.iter_mut().for_each(|suspect| suspect.missed_looks += 1);
            self.suspected.take_if(|suspect| suspect.missed_looks > MISSED_LOOKS);
            return None;
        };
        let pid = later.circle.culprit;
        let earlier = self.suspected.take().filter(|suspect| suspect.pid == pid);
        let since = earlier.map_or_else(Instant::now, |suspect| suspect.since);
        self.suspected = Some(Suspect { pid, since, missed_looks: 0 });
        let have_ranks_stalled = later.circle.is_between_ranks
            && since.elapsed() >= RANKS_SUSPECTED
            && self.stalls.progress.absent_for() >= self.time;
        let suspicion = match since.elapsed() >= self.time || have_ranks_stalled {
            true => later,
            false if later.set.keys().all(|&pid| self.activity.is_still(pid)) => {
                suspect(rules.at_once)?
            }
            false => return None,
        };
        let is_proved = rules.may_end && prover.confirm_in_users_job(tracer, &suspicion);
        self.suspected.take_if(|_| is_proved);
        is_proved.then_some(suspicion.circle)
    }
}
