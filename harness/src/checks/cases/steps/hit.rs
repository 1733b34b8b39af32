//! The step that compiles a kernel which the cache must have, and tells from its operations whether it had.

use super::state::{Interpreter, ProcessState};
use super::stored::{OTHER_KEY, Stored};
use crate::cache::Operation;
use crate::cache::too_many_operations;
use crate::checks::cases::conclusion::Sighting;
use crate::keeper::JobAbort;
use crate::model::{Finding, KernelId, Observation, Start, StepRef, Verdict};
use crate::targets::agents::AgentId;

/// Two hash seeds put a set of two in the same order half of the time. So this many further fresh
/// processes compile too. A bound on their time would make the verdict depend on the machine's load.
const MORE_READERS: usize = 6;
const READER: &str = "(reader)";

impl Interpreter<'_> {
    pub(super) fn compile_from_cache(
        &mut self,
        state: &mut ProcessState,
        id: &KernelId,
        step: &StepRef,
    ) -> Result<Sighting, JobAbort> {
        let cache = self.client.scratch.path("cache")?;
        let mut stored = self.stored.remove(id);
        // A process may take its files with it when it exits.
        if let Some(stored) = &mut stored {
            stored.entries.retain(|file, _| cache.join(file).exists());
        }
        let (handle, operations) = self.compile_in_view(state.agent, id, step)?;
        state.held.insert(id.clone(), handle);
        let impossible = |why: String| Ok(Sighting::Impossible(why));
        if let Some(why) = self.client.tree.tracer.why_untraceable() {
            return impossible(format!("a hit cannot be told from a miss: {why}"));
        }
        if self.measured.lacks_operations {
            return impossible(too_many_operations().detail);
        }
        let Some(stored) = stored.filter(|stored| !stored.entries.is_empty()) else {
            return impossible(format!("no earlier `compile {id}` left a file in the cache"));
        };
        if !stored.was_looked_for {
            return impossible("the subject writes files, and never looks for one".to_owned());
        }
        self.judge_hit(state.agent, &stored, &operations)?;
        for _ in 0..MORE_READERS {
            let reader = self.start_loaded(state.agent, READER, Start::Spawn, step)?;
            let (_, operations) = self.compile_in_view(reader, id, step)?;
            if self.measured.lacks_operations {
                return impossible(too_many_operations().detail);
            }
            self.judge_hit(reader, &stored, &operations)?;
            self.client.tree.dismiss(reader)?;
        }
        self.stored.insert(id.clone(), stored);
        Ok(Sighting::Happened)
    }

    fn judge_hit(
        &mut self,
        agent: AgentId,
        stored: &Stored,
        operations: &[Operation],
    ) -> Result<(), JobAbort> {
        let cache = self.client.scratch.path("cache")?;
        let Some((cause, files)) = stored.miss(&cache, operations) else { return Ok(()) };
        self.observation = (cause == OTHER_KEY).then_some(Observation::KeyDiffers);
        let finding =
            self.client.tree.finding(agent, Verdict::CacheMiss, format!("{cause}\n{files}"));
        Err(Finding { essence: cause.to_owned(), ..finding }.into())
    }
}
