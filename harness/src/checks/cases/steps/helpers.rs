//! The step that kills each lasting process that the subject has started, one in each new child.

use crate::model::GapKind;
use std::time::{Duration, Instant};

use nix::libc::SIGKILL;
use nix::unistd::Pid;

use super::state::Interpreter;
use crate::checks::cases::conclusion::Sighting;
use crate::keeper::JobAbort;
use crate::model::{Hazard, KernelId, StepRef, Verdict};
use crate::sys::proc;
use crate::targets::agents::AgentId;
use crate::text;

const OWNER: &str = "(owner)";
/// A process that outlives a compile by this long is taken to last.
const LASTING: Duration = Duration::from_millis(200);
/// Of the helpers with one parent and one program, such as a pool's workers, only this many are killed.
const OF_A_KIND: usize = 2;
const HELPER_LIMIT: usize = 16;
const TOO_MANY_HELPERS: GapKind = GapKind {
    name: "too-many-helpers",
    remedy: "have the subject start fewer kinds of helper for this case",
};

impl Interpreter<'_> {
    /// The lasting processes that an agent's subject has started, each after its parent.
    pub(super) fn lasting_helpers(&mut self, agent: AgentId) -> Result<Vec<Pid>, JobAbort> {
        let tree = &mut self.client.tree;
        let pid = tree.agents[agent].pid.expect("the agent has started");
        let mut helpers = tree.tracer.table.started_by(pid);
        if !helpers.is_empty() {
            tree.pause_until(Instant::now() + LASTING)?;
            helpers = tree.tracer.table.started_by(pid);
        }
        helpers.retain(|&helper| proc::is_alive(helper));
        let kinds = text::grouped(helpers, |&it| (proc::parent(it), proc::command_line(it)));
        Ok(kinds.into_iter().flat_map(|kind| kind.into_iter().take(OF_A_KIND)).collect())
    }

    pub(super) fn kill_helpers(
        &mut self,
        parent: AgentId,
        id: &KernelId,
        step: &StepRef,
    ) -> Result<Sighting, JobAbort> {
        for number in 0..HELPER_LIMIT {
            let owner = self.start_loaded(parent, OWNER, self.job.start, step)?;
            // With a warm cache, the subject might start no helper.
            self.client.scratch.folder("cache")?;
            let handle = self.compile(owner, id, step)?;
            self.check(owner, id, handle, false, step)?;
            let helpers = self.lasting_helpers(owner)?;
            if let Some(&helper) = helpers.get(number) {
                self.survive(owner, helper, &id.next(), step)?;
            }
            self.client.tree.dismiss(owner)?;
            if helpers.is_empty() && number == 0 {
                return Ok(Sighting::Impossible(crate::checks::cases::job::NO_HELPER.to_owned()));
            } else if number + 1 >= helpers.len() {
                return Ok(Sighting::Happened);
            }
        }
        let detail = format!("only the first {HELPER_LIMIT} of its helpers were killed");
        self.measured.gaps.push(TOO_MANY_HELPERS.gap(detail));
        Ok(Sighting::Happened)
    }

    /// Kills a helper. Its owner may then raise an error, but must not hang, crash or answer wrongly.
    fn survive(
        &mut self,
        owner: AgentId,
        helper: Pid,
        id: &KernelId,
        step: &StepRef,
    ) -> Result<(), JobAbort> {
        let command = text::shorten(&proc::command_line(helper), 200);
        self.circumstance = Some(format!("its helper `{command}` had been killed"));
        let tree = &mut self.client.tree;
        tree.tracer.signal(helper, SIGKILL);
        tree.pause_until(Instant::now() + LASTING)?;
        let compiling = &step.doing("compile", Some(id));
        let compiled = self.compile(owner, id, compiling);
        let checked = compiled.and_then(|handle| self.check(owner, id, handle, false, compiling));
        self.tolerate_error(checked)?;
        let exiting = &step.doing("exit", None);
        let exited = self.client.tree.exit(owner, false, exiting, self.job.limits.exit);
        self.tolerate_error(exited)?;
        self.circumstance = None;
        Ok(())
    }

    fn tolerate_error(&mut self, result: Result<(), JobAbort>) -> Result<(), JobAbort> {
        match result {
            Err(JobAbort::Refused(finding) | JobAbort::Finding(finding))
                if finding.verdict == Verdict::Error && finding.process == OWNER =>
            {
                let error = text::shorten(finding.detail.lines().next().unwrap_or_default(), 200);
                let detail =
                    format!("once {}: {error}", self.circumstance.as_deref().unwrap_or_default());
                self.measured
                    .hazards
                    .push(Hazard::IgnoredFault { process: OWNER.to_owned(), detail });
                Ok(())
            }
            other => other,
        }
    }
}
