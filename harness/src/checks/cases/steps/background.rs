//! The steps that compile on a second thread.

use std::time::{Duration, Instant};

use super::state::Interpreter;
use crate::keeper::JobAbort;
use crate::model::{KernelId, StepRef};
use crate::protocol::Request;
use crate::targets::agents::AgentId;

impl Interpreter<'_> {
    pub(super) fn usual_time(&self, id: &KernelId) -> Duration {
        self.job.timings.iter().find(|timing| timing.id == *id).map_or(Duration::ZERO, |t| t.time)
    }

    /// Starts a second thread, and returns at a moment within its first two compiles.
    pub(super) fn keep_compiling(
        &mut self,
        agent: AgentId,
        id: &KernelId,
        step: &StepRef,
    ) -> Result<(), JobAbort> {
        let window = self.usual_time(id) + self.usual_time(&id.next());
        self.background_threads.push(self.client.start_background(
            agent,
            self.job.script.kernel(id),
            true,
            step,
        )?);
        let end = Instant::now() + window.mul_f64(self.job.moment);
        self.client.direct_background(agent, &Request::ResumeBackground, step)?;
        self.client.tree.pause_until(end)
    }

    pub(super) fn compile_in_background(
        &mut self,
        agent: AgentId,
        id: &KernelId,
        step: &StepRef,
    ) -> Result<(), JobAbort> {
        self.client.start_background(agent, self.job.script.kernel(id), false, step)?;
        let began = Instant::now();
        self.client.direct_background(agent, &Request::ResumeBackground, step)?;
        self.client.direct_background(agent, &Request::JoinBackground, step)?;
        self.note_time(id, began.elapsed());
        Ok(())
    }
}
