//! CUDA in a case: a child that uses it in vain, and a launch that a faked GPU cannot make.

use nix::unistd::Pid;

use super::state::Interpreter;
use crate::checks::cuda::{CudaWatch, Use};
use crate::keeper::JobAbort;
use crate::model::{Finding, KernelId, StepRef};
use crate::protocol::Handle;
use crate::targets::agents::AgentId;

impl Interpreter<'_> {
    fn name_of_agent(&self, pid: Pid) -> Option<String> {
        let mut agents = self.client.tree.agents.iter();
        agents.find(|agent| agent.pid == Some(pid)).map(|agent| agent.name.clone())
    }

    /// Takes the first use of CUDA by a forked agent since the last call, with that agent's name.
    /// What the subject's own helpers try is the subject's to handle.
    pub(super) fn take_cuda_use(&mut self) -> Option<(String, Use)> {
        let uses = std::mem::take(&mut CudaWatch::log_of(self.client.tree.tracer)?.uses);
        uses.into_iter().find_map(|used| Some((self.name_of_agent(used.pid)?, used)))
    }

    /// Fails a step that gave no error, although CUDA refused its process.
    pub(super) fn judge_cuda_use(&mut self, step: &StepRef) -> Result<(), JobAbort> {
        match self.take_cuda_use() {
            Some((process, used)) => {
                Err(Finding { process, step: Some(step.clone()), ..used.finding() }.into())
            }
            None => Ok(()),
        }
    }

    /// Adds what was seen of CUDA to the outcome, and to the finding that ended the run.
    pub(super) fn note_cuda(&mut self, finding: Option<&mut Finding>) {
        if let Some((finding, (name, used))) = finding.zip(self.take_cuda_use())
            && finding.process == name
        {
            used.explain(finding);
        }
        let Some(log) = CudaWatch::log_of(self.client.tree.tracer) else { return };
        let mut log = std::mem::take(log);
        self.measured.hazards.extend(log.take_hazards(|pid| self.name_of_agent(pid)));
        self.measured.fake_gpu = self.job.launch.has_fake_gpu.then_some(log.stand_in);
    }

    /// Runs an artifact in one process. A launch that only a faked GPU has failed gives no result.
    pub(super) fn launch(
        &mut self,
        agent: AgentId,
        id: &KernelId,
        handle: Handle,
        step: &StepRef,
    ) -> Result<Option<String>, JobAbort> {
        let ran = self.client.run(agent, handle, step);
        let has_result = self.job.expected.iter().any(|it| it.id == *id && it.result.is_some());
        let log = CudaWatch::log_of(self.client.tree.tracer);
        let was_refused =
            log.is_some_and(|log| log.stand_in.refused.is_some() && log.uses.is_empty());
        match ran {
            Err(JobAbort::Refused(_)) if was_refused && !has_result => Ok(None),
            other => other,
        }
    }
}
