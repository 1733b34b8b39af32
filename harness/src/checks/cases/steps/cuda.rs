//! CUDA in a case: a child that uses it in vain, and a launch on a faked GPU, which has no result.

use nix::unistd::Pid;

use super::state::Interpreter;
use crate::checks::cuda::{CudaWatch, Use};
use crate::keeper::JobAbort;
use crate::model::{Finding, KernelId, StepRef};
use crate::protocol::Handle;
use crate::targets::agents::AgentId;
use crate::trace::Tracer;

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
        self.measured.excuse = log.doubts.gap(true);
        self.measured.fake_gpu = self.job.launch.fake_gpu.is_some().then_some(log.stand_in);
    }

    /// Runs an artifact in one process. What a faked GPU has made up or refused is no result.
    pub(super) fn launch(
        &mut self,
        agent: AgentId,
        id: &KernelId,
        handle: Handle,
        step: &StepRef,
    ) -> Result<Option<String>, JobAbort> {
        let doubts_so_far =
            |tracer: &mut Tracer| CudaWatch::log_of(tracer).map(|log| log.doubts.count);
        let before = doubts_so_far(self.client.tree.tracer);
        let ran = self.client.run(agent, handle, step);
        let has_result = self.job.expected.iter().any(|it| it.id == *id && it.result.is_some());
        let is_doubted = doubts_so_far(self.client.tree.tracer) != before;
        let log = CudaWatch::log_of(self.client.tree.tracer);
        // A runtime asks only once for what is refused, and then fails each call.
        let is_excused = log.is_some_and(|log| {
            (is_doubted || log.doubts.gap(false).is_some()) && log.uses.is_empty()
        });
        match ran {
            Ok(_) if is_doubted && !has_result => Ok(None),
            Err(JobAbort::Refused(_)) if is_excused && !has_result => Ok(None),
            other => other,
        }
    }
}
