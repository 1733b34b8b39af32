//! Looks for hangs in a user's own job, at a cost that idle processes do not raise.

use std::time::{Duration, Instant};

use nix::unistd::Pid;

use super::activity::Activity;
use super::stuck::StuckProcesses;
use super::warnings::Warnings;
use crate::model::Finding;
use crate::proof::prover::Suspicion;
use crate::proof::{Circle, Premises, Prover};
use crate::trace::Tracer;

pub enum Hang {
    /// The top process can never go on.
    Blocked(Circle),
    /// Something has been stuck for long, and the top process may still go on.
    Warning(Box<Finding>),
}

/// On which premises the top process counts as blocked.
#[derive(Clone, Copy)]
pub struct Rules<'a> {
    /// The later rule is also about these threads of the top process, which time or an outsider may
    /// wake. It takes them for idle, and so holds only where another process is at fault.
    pub background_threads: &'a [Pid],
    pub at_once: Premises<'a>,
    pub after_patience: Premises<'a>,
}

pub struct Patience {
    /// How long a process is stuck before a warning, or before the weaker premises apply.
    pub time: Duration,
    /// Whether to search for the hangs that cannot be proved.
    pub seeks_causes: bool,
    pub stuck: StuckProcesses,
    pub activity: Activity,
    /// The culprit that the rule after the patience has found at every look since some time.
    suspected: Option<(Pid, Instant)>,
    warnings: Warnings,
}

impl Patience {
    pub fn new(time: Duration) -> Patience {
        Patience {
            time,
            seeks_causes: true,
            stuck: StuckProcesses::default(),
            activity: Activity::new(),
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
        self.blocker(tracer, prover, root, rules).map(Hang::Blocked).or_else(|| {
            let stuck = self.stuck.examine_next(tracer, prover, self.time);
            let other =
                || self.seeks_causes.then(|| self.warnings.next(tracer, prover, self.time))?;
            stuck.or_else(other).map(Box::new).map(Hang::Warning)
        })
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
            self.suspected = None;
            return None;
        }
        let suspect = |premises| prover.suspect(&tracer.table, root, premises);
        // The later rule assumes more, so the first one cannot hold where the later one does not.
        let idle_threads = &[rules.after_patience.idle_threads, rules.background_threads].concat();
        let is_unfounded =
            |it: &Suspicion| !rules.background_threads.is_empty() && it.circle.culprit == root;
        let later = match suspect(Premises { idle_threads, ..rules.after_patience }) {
            Some(suspicion) if is_unfounded(&suspicion) => suspect(rules.after_patience),
            other => other,
        };
        let Some(later) = later else {
            self.suspected = None;
            return None;
        };
        self.suspected.take_if(|(culprit, _)| *culprit != later.circle.culprit);
        let (_, since) = self.suspected.get_or_insert((later.circle.culprit, Instant::now()));
        let suspicion = match since.elapsed() >= self.time {
            true => later,
            false if later.set.keys().all(|&pid| self.activity.is_still(pid)) => {
                suspect(rules.at_once)?
            }
            false => return None,
        };
        let is_proved = prover.confirm_in_users_job(tracer, &suspicion);
        self.suspected.take_if(|_| is_proved);
        is_proved.then_some(suspicion.circle)
    }
}
