//! The steps that crowd the GPU, and launching on behalf of a process that must not.

use base64::prelude::{BASE64_STANDARD, Engine};

use super::state::Interpreter;
use crate::gpu::Share;
use crate::keeper::JobAbort;
use crate::model::{KernelId, StepRef};
use crate::protocol::{self, Handle, Request};
use crate::targets::agents::AgentId;

/// A busy kernel ends by itself after this many seconds, even if no one is left to stop it.
const HOLD_LIMIT: u64 = 600;

impl Interpreter<'_> {
    /// Runs an artifact, in the process that holds it unless a launch there would spoil the case.
    ///
    /// Once a process has used CUDA, neither it nor its forks can hand the GPU to a forked child.
    /// One case shows that. In the others a clean process launches the very binary instead.
    pub(super) fn run(
        &mut self,
        agent: AgentId,
        id: &KernelId,
        handle: Handle,
        step: &StepRef,
    ) -> Result<Option<String>, JobAbort> {
        let binary =
            if self.job.launches_elsewhere { self.client.dump(agent, handle, step)? } else { None };
        let Some(binary) = binary else {
            return self.launch(agent, id, handle, step);
        };
        let launcher = match self.launcher {
            Some(launcher) => launcher,
            None => {
                let step = &StepRef { process: "(launcher)".to_owned(), ..step.clone() };
                let (launcher, _) =
                    self.client.open_apart(&self.job.launch, "launcher-cache", step)?;
                *self.launcher.insert(launcher)
            }
        };
        let handle = self.client.restore(launcher, self.job.script.kernel(id), binary, step)?;
        self.launch(launcher, id, handle, step)
    }

    pub(super) fn hold(
        &mut self,
        agent: AgentId,
        share: Share,
        step: &StepRef,
    ) -> Result<(), JobAbort> {
        let (image, total) =
            self.job.busy.as_ref().ok_or(JobAbort::Failed("there is no busy kernel".to_owned()))?;
        let count = share.of(*total).map_err(JobAbort::Failed)?;
        let request =
            Request::Hold { image: BASE64_STANDARD.encode(image), count, seconds: HOLD_LIMIT };
        self.client.order(agent, &request, step)?;
        self.holders.push(agent);
        Ok(())
    }

    pub(super) fn cotenant(&mut self, share: Share, step: &StepRef) -> Result<(), JobAbort> {
        let name = format!("(cotenant {})", self.client.number());
        let (command, step) = (
            protocol::this_program(protocol::AGENT_FLAG),
            &StepRef { process: name, ..step.clone() },
        );
        let agent = self.client.tree.open(command, step, self.job.limits.load)?;
        self.hold(agent, share, step)
    }

    /// Stops a process's busy kernel, if it has one. It is an error if that had ended already.
    pub(super) fn let_go(&mut self, agent: AgentId, step: &StepRef) -> Result<(), JobAbort> {
        let held = self.holders.extract_if(.., |holder| *holder == agent).count() > 0;
        match held && self.client.tree.agents[agent].ended.is_none() {
            true => self.client.order(agent, &Request::LetGo, step),
            false => Ok(()),
        }
    }
}
