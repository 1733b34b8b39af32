//! The steps that start a child.

use super::state::{Interpreter, ProcessState};
use crate::keeper::JobAbort;
use crate::model::{Start, StepRef};
use crate::targets::agents::AgentId;

impl<'a> Interpreter<'a> {
    pub(super) fn start(
        &mut self,
        parent: &ProcessState,
        name: &'a str,
        start: Start,
        step: &StepRef,
    ) -> Result<(), JobAbort> {
        let agent = self.client.start_child(parent.agent, name, start, step)?;
        match self.client.origin_of_child(parent.agent, start) {
            Some(origin) => self.note_hazards(origin, agent),
            None => {
                self.client.load(agent, step)?;
                self.note_driver(agent, step);
            }
        }
        self.add_child(parent, name, agent, start);
        Ok(())
    }

    /// Starts a child that no step names, and has it load the subject unless it has inherited that.
    pub(super) fn start_loaded(
        &mut self,
        parent: AgentId,
        name: &str,
        start: Start,
        step: &StepRef,
    ) -> Result<AgentId, JobAbort> {
        let agent = self.client.start_child(parent, name, start, step)?;
        if self.client.origin_of_child(parent, start).is_none() {
            self.client.load(agent, step)?;
        }
        Ok(agent)
    }

    pub(super) fn start_in_multiprocessing(
        &mut self,
        parent: &ProcessState,
        name: &'a str,
        is_daemon: bool,
        step: &StepRef,
    ) -> Result<(), JobAbort> {
        // A forkserver and its child may each load the subject.
        let (start, limit) = (self.job.start, 2 * self.job.limits.load);
        let tree = &mut self.client.tree;
        let agent =
            tree.start_in_multiprocessing(parent.agent, name, start, is_daemon, step, limit)?;
        if start == Start::Fork {
            self.note_hazards(parent.agent, agent);
        }
        self.add_child(parent, name, agent, start);
        Ok(())
    }

    fn add_child(&mut self, parent: &ProcessState, name: &'a str, agent: AgentId, start: Start) {
        let mut child = ProcessState { agent, ..ProcessState::default() };
        if start == Start::Fork {
            child.held = parent.held.clone();
            child.swaps =
                parent.swaps.iter().map(|(id, swap)| (id.clone(), swap.inherited())).collect();
        }
        self.processes.insert(name, child);
    }
}
