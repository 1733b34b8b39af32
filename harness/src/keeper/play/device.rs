//! The steps that crowd the GPU, and launching on behalf of a process that must not.

use base64::prelude::{BASE64_STANDARD, Engine};

use super::Player;
use crate::gpu::Share;
use crate::keeper::JobAbort;
use crate::keeper::stage::Who;
use crate::model::{KernelId, StepRef};
use crate::protocol::{self, Handle, Request};

/// A busy kernel ends by itself after this many seconds, even if no one is left to stop it.
const HOLD_LIMIT: u64 = 600;

impl Player<'_> {
    /// Runs an artifact, in the process that holds it unless a launch there would spoil the case.
    ///
    /// Once a process has used CUDA, neither it nor its forks can hand the GPU to a forked child.
    /// One case shows that. In the others a clean process launches the very binary instead.
    pub(super) fn run(
        &mut self,
        who: Who,
        id: &KernelId,
        handle: Handle,
        place: &StepRef,
    ) -> Result<Option<String>, JobAbort> {
        let binary = if self.play.launches_elsewhere {
            self.company.dump(who, handle, place)?
        } else {
            None
        };
        let Some(binary) = binary else {
            return self.company.run(who, handle, place);
        };
        let launcher = match self.launcher {
            Some(launcher) => launcher,
            None => {
                let place = &StepRef { process: "(launcher)".to_owned(), ..place.clone() };
                let (launcher, _) =
                    self.company.open_apart(&self.play.launch, "launcher-cache", place)?;
                *self.launcher.insert(launcher)
            }
        };
        let handle = self.company.restore(launcher, self.play.script.kernel(id), binary, place)?;
        self.company.run(launcher, handle, place)
    }

    pub(super) fn hold(&mut self, who: Who, share: Share, place: &StepRef) -> Result<(), JobAbort> {
        let (image, total) = self
            .play
            .busy
            .as_ref()
            .ok_or(JobAbort::Failed("there is no busy kernel".to_owned()))?;
        let count = share.of(*total).map_err(JobAbort::Failed)?;
        let request =
            Request::Hold { image: BASE64_STANDARD.encode(image), count, seconds: HOLD_LIMIT };
        self.company.order(who, &request, place)?;
        self.holders.push(who);
        Ok(())
    }

    pub(super) fn cotenant(&mut self, share: Share, place: &StepRef) -> Result<(), JobAbort> {
        let name = format!("(cotenant {})", self.company.number());
        let (command, place) = (
            protocol::this_program(protocol::AGENT_FLAG),
            &StepRef { process: name, ..place.clone() },
        );
        let who = self.company.stage.open(command, place, self.play.limits.load)?;
        self.hold(who, share, place)
    }

    /// Stops a process's busy kernel, if it has one. It is an error if that had ended already.
    pub(super) fn let_go(&mut self, who: Who, place: &StepRef) -> Result<(), JobAbort> {
        let held = self.holders.extract_if(.., |holder| *holder == who).count() > 0;
        match held && self.company.stage.members[who].ended.is_none() {
            true => self.company.order(who, &Request::LetGo, place),
            false => Ok(()),
        }
    }
}
