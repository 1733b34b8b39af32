//! Judges a running tree from one look, with no process traced or ended. This is what `attach` does.

use nix::unistd::Pid;

use super::policy;
use crate::inspect::ranks;
use crate::model::{Finding, Stack, Verdict};
use crate::proof::{Circle, Prover};
use crate::sys::proc;
use crate::trace::ProcessTable;

/// The circles of waits in a tree. Find them before any stack is taken, which may stop a thread.
pub struct Circles {
    root: Pid,
    proved: Vec<Circle>,
    /// Only a timer or a signal could break these.
    likely: Vec<Circle>,
}

impl Circles {
    pub fn find(table: &ProcessTable, root: Pid) -> Circles {
        let prover =
            Prover::inheriting((0..3).filter_map(|stream| proc::target(root, stream)).collect());
        // The event loop of each rank wakes every 10 ms, so one of many may be caught awake.
        let has_ranks = table.members().into_iter().any(|pid| ranks::rank_of(pid).is_some());
        let mut looks =
            (0..if has_ranks { 4 } else { 1 }).map(|_| prover.circles(table, policy::ATTACH));
        let proved = looks.find(|circles| !circles.is_empty()).unwrap_or_default();
        let likely =
            if proved.is_empty() { prover.likely_circles(table, |_| true) } else { Vec::new() };
        Circles { root, proved, likely }
    }

    /// Each circle with its finding: a deadlock, or a hang that is not proved and goes on.
    pub fn judge(&self, stacks: &[Stack]) -> Vec<(&Circle, Finding)> {
        let unproved = |circle: &Circle| {
            let detail = "it cannot wake, unless a signal or an alarm wakes it".to_owned();
            Finding { verdict: Verdict::Timeout, detail, goes_on: true, ..circle.finding() }
        };
        let proved = self.proved.iter().map(|circle| match is_parked(circle, self.root, stacks) {
            true => (circle, unproved(circle)),
            false => (circle, circle.finding()),
        });
        proved.chain(self.likely.iter().map(|circle| (circle, unproved(circle)))).collect()
    }
}

/// Whether a helper is parked on purpose, and blocks no one.
fn is_parked(circle: &Circle, root: Pid, stacks: &[Stack]) -> bool {
    let main = stacks.iter().find(|stack| stack.pid == circle.culprit.as_raw());
    circle.culprit != root && circle.steps.len() == 1 && main.is_some_and(Stack::waits_for_event)
}
