//! Holds what a kernel gives against the control, and in a control records it.

use std::time::Instant;

use sha2::{Digest, Sha256};

use super::state::Interpreter;
use crate::checks::cases::job::{Expected, SideTask};
use crate::keeper::JobAbort;
use crate::model::{Finding, KernelId, StepRef, Verdict, result};
use crate::protocol::Handle;
use crate::sys::files;
use crate::targets::agents::AgentId;

impl Interpreter<'_> {
    /// Runs an artifact and checks its result. With `or_binary`, one that has none is checked by its
    /// dump, and in a case about the cache every one is.
    pub(super) fn check(
        &mut self,
        agent: AgentId,
        id: &KernelId,
        handle: Handle,
        or_binary: bool,
        step: &StepRef,
    ) -> Result<(), JobAbort> {
        // Before the run, which damaged bytes may only crash.
        // Another release's binary is no damage, if it gives the right result.
        let is_strict = self.job.script.needs_cache && self.job.old_release.is_none();
        let compares = |known: &&Expected| known.id == *id && (known.result.is_none() || is_strict);
        let binary =
            self.job.expected.iter().filter(compares).find_map(|known| known.binary.as_ref());
        if let Some(expected) = binary.filter(|_| or_binary && !self.job.is_control) {
            self.measured.compared = true;
            let got = self.digest(agent, handle, step)?.unwrap_or_default();
            if got != *expected {
                let (got, expected) = (got.0, expected.0);
                let detail = format!(
                    "its binary differs from the one that two clean processes agree on: {got} bytes against {expected}"
                );
                return self.wrong(agent, id, "the binary differs", detail);
            }
        }
        let began = Instant::now();
        let result = self.run(agent, id, handle, step)?.map(result::condense);
        self.measured.times.run = self.measured.times.run.max(began.elapsed());
        *self.measured.checked.get_or_insert(true) &= result.is_some();
        // A reference is the same for every tier.
        let known = |id: &KernelId| self.job.expected.iter().rfind(|known| known.id == *id);
        let expected = known(id).or_else(|| known(&KernelId { tier: None, ..id.clone() }));
        if let Some(expected) = expected.filter(|expected| expected.result != result) {
            return self.wrong(
                agent,
                id,
                "the result differs",
                result::difference(result.as_deref(), expected.result.as_deref()),
            );
        }
        if self.job.is_control {
            self.measured.side_task = Some(SideTask::Dump);
            let step = &step.doing("dump", Some(id));
            let binary =
                if or_binary && self.job.dumps { self.digest(agent, handle, step)? } else { None };
            self.measured.side_task = None;
            self.measured.wrote_cache |=
                !files::list(&self.client.scratch.path("cache")?).is_empty();
            self.measured.saves |= binary.is_some();
            self.measured.results.push(Expected { id: id.clone(), result, binary });
        }
        Ok(())
    }

    fn digest(
        &mut self,
        agent: AgentId,
        handle: Handle,
        step: &StepRef,
    ) -> Result<Option<(usize, String)>, JobAbort> {
        // A binary travels in Base64, which has 6 bits a character.
        let size = |binary: &str| binary.trim_end_matches('=').len() * 6 / 8;
        let binary = self.client.dump(agent, handle, step)?;
        Ok(binary.map(|binary| (size(&binary), format!("{:x}", Sha256::digest(binary)))))
    }

    fn wrong(
        &mut self,
        agent: AgentId,
        id: &KernelId,
        essence: &str,
        detail: String,
    ) -> Result<(), JobAbort> {
        let detail = match id.tier {
            Some(tier) => format!("on tier {tier}, {detail}"),
            None => detail,
        };
        let finding = self.client.tree.finding(agent, Verdict::WrongResult, detail);
        Err(Finding { essence: essence.to_owned(), ..finding }.into())
    }

    pub(super) fn probe(
        &mut self,
        agent: AgentId,
        id: &KernelId,
        each_tier: bool,
        step: &StepRef,
    ) -> Result<(), JobAbort> {
        let tiers = match each_tier {
            true => (0..self.client.describe(agent, step)?.tiers.len().max(1)).map(Some).collect(),
            false => vec![None],
        };
        tiers.into_iter().try_for_each(|tier| {
            let id = KernelId { tier, ..id.clone() };
            let handle = self.compile(agent, &id, step)?;
            self.check(agent, &id, handle, true, step)
        })
    }
}
