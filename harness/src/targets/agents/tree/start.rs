//! The ways in which an agent is started.

use std::os::fd::OwnedFd;
use std::process::Command;
use std::time::Duration;

use nix::unistd::Pid;

use super::{AgentId, AgentTree};
use crate::keeper::JobAbort;
use crate::model::{Start, StepRef};
use crate::protocol::{Reply, Request};
use crate::sys::Surroundings;
use crate::targets::agents::process::{AgentName, AgentProcess};

impl AgentTree<'_> {
    /// Starts the first agent, and waits until it is ready.
    pub fn open(
        &mut self,
        command: Command,
        step: &StepRef,
        limit: Duration,
    ) -> Result<AgentId, JobAbort> {
        let (agent, [socket, output]) = self.add(step.process.as_str().into())?;
        // A group of its own, so that a subject's `kill(0, ...)` does not reach the keeper.
        let streams = [socket, output.try_clone()?, output].map(Some);
        let gate = self.tracer.launch(
            &command,
            Surroundings { streams, has_own_group: true, ..Surroundings::default() },
        )?;
        let pid = gate.pid;
        self.agents[agent].gate.insert(gate).open();
        self.note_pid(agent, pid, step, limit);
        self.await_ready(agent)
    }

    /// Has an agent start another, and waits until that one is ready.
    pub fn start(
        &mut self,
        parent: AgentId,
        name: impl Into<AgentName>,
        fork: bool,
        step: &StepRef,
        limit: Duration,
    ) -> Result<AgentId, JobAbort> {
        let agent = self.post_start(parent, name, fork, step, limit)?;
        self.admit(parent, agent, fork, step, limit)?;
        self.await_ready(agent)
    }

    /// The same for a child that Python's `multiprocessing` starts.
    pub fn start_in_multiprocessing(
        &mut self,
        parent: AgentId,
        name: impl Into<AgentName>,
        start: Start,
        is_daemon: bool,
        step: &StepRef,
        limit: Duration,
    ) -> Result<AgentId, JobAbort> {
        let (agent, descriptors) = self.add_child(parent, name, step, limit)?;
        let request = Request::StartInMultiprocessing { start, is_daemon };
        self.agents[parent].channel.send(&request, descriptors.into())?;
        self.admit(parent, agent, start == Start::Fork, step, limit)?;
        self.await_ready(agent)
    }

    /// The first part of [`Self::start`], which waits for nothing.
    pub fn post_start(
        &mut self,
        parent: AgentId,
        name: impl Into<AgentName>,
        fork: bool,
        step: &StepRef,
        limit: Duration,
    ) -> Result<AgentId, JobAbort> {
        let (agent, descriptors) = self.add_child(parent, name, step, limit)?;
        let reap = std::mem::take(&mut self.agents[parent].to_reap);
        self.agents[parent].channel.send(&Request::Start { fork, reap }, descriptors.into())?;
        Ok(agent)
    }

    /// The second part: waits for the parent's word. The child has yet to say that it is ready.
    pub fn admit(
        &mut self,
        parent: AgentId,
        agent: AgentId,
        fork: bool,
        step: &StepRef,
        limit: Duration,
    ) -> Result<(), JobAbort> {
        let (Reply::Started { pid }, Some(parent)) = (self.reply(parent)?, self.agents[parent].pid)
        else {
            return Err(self.out_of_turn(parent));
        };
        let pid = Pid::from_raw(pid);
        if self.tracer.table.untraced.is_some() {
            self.tracer.table.adopt(parent, pid, fork);
            self.agents[agent].pidfd = crate::sys::pidfd(pid);
        }
        self.note_pid(agent, pid, step, limit);
        Ok(())
    }

    /// Adds an agent, and makes its start the task of its parent.
    fn add_child(
        &mut self,
        parent: AgentId,
        name: impl Into<AgentName>,
        step: &StepRef,
        limit: Duration,
    ) -> Result<(AgentId, [OwnedFd; 2]), JobAbort> {
        let (agent, descriptors) = self.add(name.into())?;
        self.agents[agent].parent = Some(parent);
        self.assign(parent, step, limit);
        Ok((agent, descriptors))
    }

    fn add(&mut self, name: AgentName) -> Result<(AgentId, [OwnedFd; 2]), JobAbort> {
        let (process, descriptors) = AgentProcess::new(name)?;
        // A worker that is gone and forgotten gives up its place, so that a pool never grows.
        let free = |old: &AgentProcess| old.retired && old.ended.is_some() && old.failure.is_none();
        let Some(agent) = self.agents.iter().position(free) else {
            self.agents.push(process);
            return Ok((self.agents.len() - 1, descriptors));
        };
        let old = std::mem::replace(&mut self.agents[agent], process);
        if let Some((pid, parent)) = old.pid.zip(old.parent) {
            self.tracer.forget(pid);
            self.agents[parent].to_reap.push(pid.as_raw());
        }
        Ok((agent, descriptors))
    }

    fn note_pid(&mut self, agent: AgentId, pid: Pid, step: &StepRef, limit: Duration) {
        self.agents[agent].pid = Some(pid);
        self.tracer.table.entry(pid).is_judged = true;
        self.assign(agent, step, limit);
    }

    fn await_ready(&mut self, agent: AgentId) -> Result<AgentId, JobAbort> {
        match self.reply(agent)? {
            Reply::Ready => Ok(agent),
            _ => Err(self.out_of_turn(agent)),
        }
    }
}
