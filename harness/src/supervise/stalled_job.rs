//! Ends a job that has stopped working, where the policy lets no one wait for it for ever.

use std::time::Duration;

use super::policy::Weight;
use super::stall::Stall;
use super::supervisor::Supervisor;
use super::top::{Ruling, Top};
use crate::inspect::waits::{SLEEP, Thread};
use crate::model::{Finding, Position};
use crate::trace::Tracer;

/// A stall with no cause that shows must last this many times the patience.
const PATIENCES_WITHOUT_CAUSE: u32 = 4;

impl Supervisor {
    pub(super) fn judge_stall(
        &mut self,
        tracer: &Tracer,
        top: &Top,
        warning: Option<Ruling>,
    ) -> Option<Ruling> {
        let idle = self.patience.stalls.progress.absent_for();
        if let Some(Ruling { finding, .. }) = warning {
            let mains = tracer.table.living().into_iter().filter_map(Thread::sample);
            let sleepers = mains.filter(|thread| thread.wait == SLEEP).collect();
            let new = Stall { finding, sleepers };
            let is_better = |old: &Stall| old.has_cause() && !new.has_cause();
            self.stall = self.stall.take().filter(is_better).or(Some(new));
        }
        let patience = self.patience.time;
        let is_over = |stall: &mut Stall| {
            let has_ranks = Position::has_ranks(&stall.finding.positions);
            let factor = if stall.has_cause() && !has_ranks { 1 } else { PATIENCES_WITHOUT_CAUSE };
            idle >= patience * factor && !stall.has_long_sleeper()
        };
        let finding = Finding { goes_on: false, ..self.stall.take_if(is_over)?.finding };
        Some(top.ruling(Weight::Fails, top.pid, finding))
    }

    /// The hang of a job that is about to be stopped, if its cause shows and the job does no work.
    pub fn take_stall(&mut self) -> Option<Finding> {
        const IDLE: Duration = Duration::from_secs(2);
        let is_idle = self.patience.stalls.progress.absent_for() >= IDLE;
        let stall = self.stall.take_if(|stall| stall.has_cause() && is_idle)?;
        Some(Finding { goes_on: false, ..stall.finding })
    }
}
