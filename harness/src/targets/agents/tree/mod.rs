//! The agents of one job: asking them, ending them, and the one loop that waits on them all.

mod failures;
mod start;
mod timeline;

use std::collections::HashMap;
use std::time::{Duration, Instant};

use nix::libc::SIGKILL;
use nix::unistd::Pid;

use super::process::{AgentProcess, Task};
use crate::cache::Scheduler;
use crate::inspect::evidence;
use crate::keeper::{JobAbort, RunnerConnection};
use crate::model::{Finding, StepRef, Verdict};
use crate::proof::clues::History;
use crate::protocol::{Reply, Request};
use crate::supervise::policy::LeftoverChild;
use crate::supervise::{Policy, Supervisor};
use crate::sys::Status;
use crate::trace::Tracer;

/// How often the agents are judged while nothing happens.
const CHECK: Duration = Duration::from_millis(5);

/// Most requests are answered within this time, and the keeper stays awake for it, as waking is slow.
const PROMPT: Duration = Duration::from_millis(1);

/// An index into [`AgentTree::agents`].
pub type AgentId = usize;

pub struct AgentTree<'a> {
    pub tracer: &'a mut Tracer,
    pub runner: &'a mut RunnerConnection,
    pub agents: Vec<AgentProcess>,
    pub supervisor: Supervisor,
    /// The commands that run beside the agents, each with the first crash among its children.
    pub commands: HashMap<Pid, Option<String>>,
    /// The job waits for its runner's calls, and needs no turns of its own while no agent has a task.
    pub may_rest: bool,
    checked: Instant,
}

impl<'a> AgentTree<'a> {
    pub fn new(
        policy: &'static Policy,
        tracer: &'a mut Tracer,
        runner: &'a mut RunnerConnection,
    ) -> Self {
        let supervisor = Supervisor::new(policy, tracer);
        tracer.observe(History::default());
        let (agents, commands) = Default::default();
        AgentTree {
            tracer,
            runner,
            agents,
            supervisor,
            commands,
            may_rest: false,
            checked: Instant::now(),
        }
    }

    fn assign(&mut self, agent: AgentId, step: &StepRef, limit: Duration) {
        self.agents[agent].begin(step, limit);
        self.tracer.table.step = Some(step.clone());
    }

    /// Sends a request, whose reply [`Self::take_reply`] will have.
    pub fn post(
        &mut self,
        agent: AgentId,
        request: &Request,
        step: &StepRef,
        limit: Duration,
    ) -> Result<(), JobAbort> {
        self.assign(agent, step, limit);
        Ok(self.agents[agent].channel.send(request, Vec::new())?)
    }

    /// Sends a request and waits for its success. Every other way for that to end is a finding.
    pub fn ask(
        &mut self,
        agent: AgentId,
        request: &Request,
        step: &StepRef,
        limit: Duration,
    ) -> Result<Reply, JobAbort> {
        self.post(agent, request, step, limit)?;
        self.reply(agent)
    }

    /// Waits for the success of what was posted.
    pub fn reply(&mut self, agent: AgentId) -> Result<Reply, JobAbort> {
        loop {
            match self.take_reply(agent) {
                Some(reply) => return reply.map_err(JobAbort::Refused),
                None => self.turn()?,
            }
        }
    }

    /// An agent's reply, or the error that it reported, if either has come.
    pub fn take_reply(&mut self, agent: AgentId) -> Option<Result<Reply, Box<Finding>>> {
        let reply = match self.agents[agent].reply.take()? {
            Reply::Failed { message } => {
                Err(Box::new(self.finding(agent, Verdict::Error, message)))
            }
            reply => Ok(reply),
        };
        self.agents[agent].finish();
        self.agents[agent].pid.inspect(|&pid| self.tracer.table.scan(pid));
        Some(reply)
    }

    /// Has an agent, and all that it has started, stop at system calls for a new observer.
    pub fn follow(&mut self, agent: AgentId) {
        self.tracer.follow(self.agents[agent].pid.expect("the agent has started"));
    }

    /// Kills an agent and its helpers, and judges it no further.
    pub fn retire(&mut self, agent: AgentId) {
        let process = &mut self.agents[agent];
        (process.retired, process.task, process.reply) = (true, None, None);
        process.fate = Some(Status::Killed(SIGKILL));
        self.kill_branch(agent);
    }

    /// Kills an agent and the helpers that it started. The agents that it started live on.
    fn kill_branch(&mut self, agent: AgentId) {
        let others = Vec::from_iter(self.agents.iter().filter_map(AgentProcess::living));
        if let Some(pid) = self.agents[agent].pid {
            self.tracer.kill_branch(pid, &others);
        }
    }

    /// Retires an agent, and waits until it is gone, with the locks and files that it had open.
    pub fn dismiss(&mut self, agent: AgentId) -> Result<(), JobAbort> {
        const DYING: Duration = Duration::from_secs(5);
        let began = Instant::now();
        self.retire(agent);
        while self.agents[agent].ended.is_none() && began.elapsed() < DYING {
            self.turn()?;
        }
        Ok(())
    }

    /// Tells an agent to leave, and waits until it has, with status 0.
    pub fn exit(
        &mut self,
        agent: AgentId,
        now: bool,
        step: &StepRef,
        limit: Duration,
    ) -> Result<(), JobAbort> {
        self.ask(agent, &Request::Exit { now }, step, limit)?;
        self.await_end(agent, Status::Exited(0), step, limit)
    }

    pub fn kill(
        &mut self,
        agent: AgentId,
        with_helpers: bool,
        step: &StepRef,
        limit: Duration,
    ) -> Result<(), JobAbort> {
        // An earlier death must not pass for this one.
        self.tracer.take_news();
        self.take_ends(true)?;
        match self.agents[agent].living() {
            Some(_) if with_helpers => self.kill_branch(agent),
            Some(pid) => self.tracer.signal(pid, SIGKILL),
            None => {}
        }
        self.await_end(agent, Status::Killed(SIGKILL), step, limit)
    }

    fn await_end(
        &mut self,
        agent: AgentId,
        fate: Status,
        step: &StepRef,
        limit: Duration,
    ) -> Result<(), JobAbort> {
        self.agents[agent].fate = Some(fate);
        self.assign(agent, step, limit);
        while self.agents[agent].ended.is_none() {
            self.turn()?;
        }
        self.agents[agent].finish();
        Ok(())
    }

    /// With every agent gone, waits for what they started to end too.
    pub fn settle(&mut self) -> Result<(), JobAbort> {
        const LIMIT: Duration = Duration::from_secs(10);
        let began = Instant::now();
        while self.supervisor.policy.leftover_child == LeftoverChild::Fails
            && !self.tracer.is_empty()
        {
            // A leak is found long before this, unless /proc hides the process.
            if began.elapsed() > LIMIT {
                return Err(JobAbort::Failed(
                    "a process that /proc does not show is left".to_owned(),
                ));
            }
            self.turn()?;
        }
        Ok(())
    }

    /// Lets time pass, to within microseconds, and judges the agents meanwhile.
    pub fn pause_until(&mut self, end: Instant) -> Result<(), JobAbort> {
        while let Some(left) = end.checked_duration_since(Instant::now()) {
            if left > CHECK { self.turn()? } else { self.sleep(left)? }
        }
        Ok(())
    }

    /// Judges what is known, then sleeps until there is more to know.
    ///
    /// The fault of an expendable agent is left with it, and ends nothing else.
    pub fn turn(&mut self) -> Result<(), JobAbort> {
        let finding = match self.judge_then_sleep() {
            Err(JobAbort::Finding(finding)) => finding,
            other => return other,
        };
        let at_fault = |m: &AgentProcess| m.expendable && !m.retired && m.name == finding.process;
        let Some(agent) = self.agents.iter().position(at_fault) else {
            return Err(JobAbort::Finding(finding));
        };
        self.agents[agent].failure = Some(finding);
        self.retire(agent);
        Ok(())
    }

    fn judge_then_sleep(&mut self) -> Result<(), JobAbort> {
        let is_check_due = self.checked.elapsed() >= CHECK;
        if self.take_ends(is_check_due)? {
            return Ok(());
        }
        self.check_channels()?;
        if is_check_due {
            self.supervise()?;
            self.checked = Instant::now();
        }
        // With no tracer, nothing announces the end of a grandchild, or a write to the cache.
        let ending = |process: &AgentProcess| {
            (process.closed_at.is_some() || process.retired) && process.living().is_some()
        };
        let blind = self.tracer.table.untraced.is_some()
            && (self.tracer.observer::<Scheduler>().is_some() || self.agents.iter().any(ending));
        let at_rest = self.may_rest && self.agents.iter().all(|process| process.task.is_none());
        let is_fresh = |task: &Task| !self.may_rest && task.clock.began.elapsed() < PROMPT;
        let expects_answer =
            self.agents.iter().filter_map(|process| process.task.as_ref()).any(is_fresh);
        if expects_answer {
            std::thread::yield_now();
        }
        self.sleep(match () {
            () if expects_answer => Duration::ZERO,
            () if blind => CHECK / 20,
            () if at_rest => CHECK * 100,
            () => CHECK,
        })
    }

    fn sleep(&mut self, limit: Duration) -> Result<(), JobAbort> {
        let (mut watched, mut owners) = (Vec::new(), Vec::new());
        for (agent, process) in self.agents.iter().enumerate() {
            if process.closed_at.is_none() && process.garbled.is_none() && !process.retired {
                watched.push(process.channel.poll_fd());
                owners.push((agent, true));
            }
            if let Some(pipe) = process.output.poll_fd() {
                watched.push(pipe);
                owners.push((agent, false));
            }
        }
        let ready = self.runner.turn(self.tracer, &watched, limit)?;
        for ((agent, is_channel), _) in owners.into_iter().zip(ready).filter(|(_, ready)| *ready) {
            match is_channel {
                true => self.agents[agent].listen(),
                false => drop(self.agents[agent].output.read()),
            }
        }
        let ended = self.tracer.take_ended();
        ended.into_iter().for_each(|pid| self.note_helper_end(pid));
        // Until its parent has named it, a new agent cannot be told from a helper.
        if self.agents.iter().all(|process| process.pid.is_some()) {
            let gone = self
                .tracer
                .table
                .processes
                .iter()
                .filter(|(_, p)| !p.is_judged && p.status.is_some());
            Vec::from_iter(gone.map(|(&pid, _)| pid))
                .into_iter()
                .for_each(|pid| self.tracer.forget(pid));
        }
        Ok(())
    }

    fn agent_of(&self, pid: Pid) -> Option<AgentId> {
        self.agents.iter().position(|process| process.pid == Some(pid))
    }

    /// A finding about an agent, in the step under way.
    pub fn finding(&mut self, agent: AgentId, verdict: Verdict, detail: String) -> Finding {
        let mut finding = Finding::new(verdict, &self.agents[agent].name, detail);
        if let Some(pid) = self.agents[agent].pid {
            finding.lost_threads = evidence::lost_threads(&self.tracer.table, pid, pid);
        }
        self.in_step(agent, finding)
    }

    pub fn in_step(&mut self, agent: AgentId, finding: Finding) -> Finding {
        let process = &mut self.agents[agent];
        let step = process.task.as_ref().map(|task| &task.step).or(self.tracer.table.step.as_ref());
        let (step, role) = (finding.step.clone().or(step.cloned()), process.role.clone());
        Finding { step, role, output: process.output.tail(), ..finding }
    }

    pub fn out_of_turn(&mut self, agent: AgentId) -> JobAbort {
        self.finding(agent, Verdict::Error, "it answered another request".to_owned()).into()
    }
}
