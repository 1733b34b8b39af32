//! Looks for hangs in a running tree of processes, at a cost that idle processes do not raise.

mod activity;
mod pace;
mod sleepers;
mod warnings;

use std::time::{Duration, Instant};

use nix::unistd::Pid;

use super::proof::Suspicion;
use super::{Circle, Premises, Prover, evidence};
use crate::model::{Finding, Verdict};
use crate::sys::proc;
use crate::text;
use crate::trace::Tracer;
use activity::Activity;
pub use pace::Pace;
use sleepers::Sleepers;
use warnings::Warnings;

/// The most processes that one list of a report names.
pub const NOTE_LIMIT: usize = 20;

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

pub struct HangFinder {
    root: Pid,
    pub patience: Duration,
    /// Whether to search for the hangs that cannot be proved.
    pub seeks_causes: bool,
    pub prover: Prover,
    pub sleepers: Sleepers,
    pub activity: Activity,
    /// The culprit that the rule after the patience has found at every look since some time.
    suspected: Option<(Pid, Instant)>,
    warnings: Warnings,
}

pub fn name_of(pid: Pid, command: &str) -> String {
    // The folder of a program would crowd out its arguments.
    let program = command.split(' ').next().unwrap_or_default();
    let command = &command[program.rfind('/').map_or(0, |at| at + 1)..];
    format!("process {pid} ({})", text::shorten(command, 80))
}

/// The finding for a circle that is proved.
pub fn deadlock(tracer: &mut Tracer, circle: &Circle) -> Finding {
    let mut finding = circle.finding();
    evidence::examine_circle(tracer, circle, &mut finding);
    finding
}

impl Circle {
    /// A deadlock that names the culprit, and has no evidence yet.
    pub(super) fn finding(&self) -> Finding {
        let name = name_of(self.culprit, &proc::command_line(self.culprit));
        Finding::new(Verdict::Deadlock, &name, self.detail().to_owned())
    }
}

impl HangFinder {
    pub fn new(root: Pid, prover: Prover, patience: Duration) -> HangFinder {
        HangFinder {
            root,
            patience,
            seeks_causes: true,
            prover,
            sleepers: Sleepers::default(),
            activity: Activity::new(),
            suspected: None,
            warnings: Warnings::new(),
        }
    }

    pub fn look(&mut self, tracer: &mut Tracer, rules: Rules) -> Option<Hang> {
        tracer.table.scan(self.root);
        self.activity.read(&tracer.table.living());
        self.sleepers.refresh(&self.activity);
        self.blocker(tracer, rules).map(Hang::Blocked).or_else(|| {
            let stuck = self.sleepers.examine_next(tracer, &mut self.prover, self.patience);
            let other = || {
                self.seeks_causes
                    .then(|| self.warnings.next(tracer, &self.prover, self.patience))?
            };
            stuck.or_else(other).map(Box::new).map(Hang::Warning)
        })
    }

    fn blocker(&mut self, tracer: &mut Tracer, rules: Rules) -> Option<Circle> {
        let suspect = |premises| self.prover.suspect(&tracer.table, self.root, premises);
        // The later rule assumes more, so the first one cannot hold where the later one does not.
        let idle_threads = &[rules.after_patience.idle_threads, rules.background_threads].concat();
        let is_unfounded =
            |it: &Suspicion| !rules.background_threads.is_empty() && it.circle.culprit == self.root;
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
        let suspicion = match since.elapsed() >= self.patience {
            true => later,
            false if later.set.keys().all(|&pid| self.activity.is_still(pid)) => {
                suspect(rules.at_once)?
            }
            false => return None,
        };
        let is_proved = !suspicion.may_await_signal() && self.prover.confirm(tracer, &suspicion);
        self.suspected.take_if(|_| is_proved);
        is_proved.then_some(suspicion.circle)
    }
}
