//! The end of a process, and of the case. No worker or thread may fail unseen on the way.

use std::time::Instant;

use super::state::{Interpreter, ProcessState};
use crate::case::Action;
use crate::checks::cases::job::SideTask;
use crate::keeper::JobAbort;
use crate::model::StepRef;
use crate::protocol::Request;
use crate::targets::agents::AgentId;

impl Interpreter<'_> {
    /// Waits for what a process has under way, and checks it. A second thread goes on compiling.
    pub(super) fn finish_work(
        &mut self,
        state: &mut ProcessState,
        step: &StepRef,
    ) -> Result<(), JobAbort> {
        if state.pool.is_some() {
            self.collect(state, step)?;
            for id in Vec::from_iter(state.swaps.keys().cloned()) {
                self.await_swap(state, &id, step)?;
            }
            self.drain_pool(state)?;
        }
        if state.has_second_thread {
            self.client.direct_background(
                state.agent,
                &Request::CheckBackground { waits: true },
                step,
            )?;
            // The process still ends in the middle of a compile, at the run's moment.
            let usual = self.job.timings.iter().map(|timing| timing.time).min().unwrap_or_default();
            self.client.tree.pause_until(Instant::now() + usual.mul_f64(self.job.moment))?;
            self.client.direct_background(
                state.agent,
                &Request::CheckBackground { waits: false },
                step,
            )?;
        }
        Ok(())
    }

    /// Whoever is left ends as in `multiprocessing`: children at once, the parent normally.
    pub(super) fn end_case(&mut self, parent: AgentId) -> Result<(), JobAbort> {
        for (name, mut state) in std::mem::take(&mut self.processes) {
            self.finish_work(&mut state, &StepRef::implicit(name, "await-swap"))?;
            self.close_pool(&mut state, true)?;
        }
        for agent in self.holders.clone() {
            let step = StepRef::implicit(&self.client.tree.agents[agent].name, "let-go");
            self.let_go(agent, &step)?;
        }
        self.measured.side_task = Some(SideTask::Exit);
        let tree = &mut self.client.tree;
        for agent in (0..tree.agents.len()).rev() {
            if tree.agents[agent].ended.is_none() && !tree.agents[agent].retired {
                let (now, began) = (agent != parent, Instant::now());
                let action = if now { Action::ExitNow } else { Action::Exit };
                let step = StepRef::implicit(&tree.agents[agent].name, &action.to_string());
                tree.exit(agent, now, &step, self.job.limits.exit)?;
                self.measured.times.exit = began.elapsed();
            }
        }
        tree.settle()
    }
}
