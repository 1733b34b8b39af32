//! Persistent compile workers. Every job ends with a binary or a finding, whatever its worker does.

use std::collections::VecDeque;

use super::client::AgentClient;
use super::process::AgentName;
use super::tree::AgentId;
use crate::keeper::JobAbort;
use crate::model::{Finding, Kernel, StepRef};
use crate::protocol::{Reply, Request};

pub struct CompileJob {
    pub number: u64,
    pub kernel: Kernel,
    pub step: StepRef,
}

/// Why a job has no binary.
#[derive(Debug, serde::Serialize, serde::Deserialize)]
pub struct JobFailure {
    pub finding: Box<Finding>,
    /// False if the compiler reported an error and the worker goes on.
    pub lost_worker: bool,
}

/// A job's binary, if its subject makes one.
pub type Built = Result<Option<String>, JobFailure>;

enum State {
    Loading,
    BecomingWorker,
    Idle,
    Busy(Box<CompileJob>),
}

pub struct WorkerPool {
    pub owner: AgentId,
    size: usize,
    /// The step that opened the pool, to which a worker's start is put down.
    step: StepRef,
    workers: Vec<(AgentId, State)>,
    started: usize,
    queue: VecDeque<CompileJob>,
    /// In the order in which they ended.
    pub done: VecDeque<(CompileJob, Built)>,
    /// The last fault of a worker that had no job to fail.
    pub idle_fault: Option<Box<Finding>>,
    /// Jobs that are no longer wanted run to their end, so that a failure in one is seen.
    pub finishes_every_job: bool,
}

impl WorkerPool {
    /// Starts the workers. They load the subject side by side, while the caller goes on.
    pub fn open(
        client: &mut AgentClient,
        owner: AgentId,
        size: usize,
        step: &StepRef,
    ) -> Result<WorkerPool, JobAbort> {
        let (workers, queue, done) = Default::default();
        let mut pool = WorkerPool {
            owner,
            size,
            step: step.clone(),
            workers,
            started: 0,
            queue,
            done,
            idle_fault: None,
            finishes_every_job: false,
        };
        (0..size).try_for_each(|_| pool.start_worker(client))?;
        Ok(pool)
    }

    pub fn submit(&mut self, client: &mut AgentClient, kernel: Kernel, step: &StepRef) -> u64 {
        let number = client.number();
        self.requeue(CompileJob { number, kernel, step: step.clone() });
        number
    }

    pub fn requeue(&mut self, job: CompileJob) {
        self.queue.push_back(job);
    }

    pub fn workers(&self) -> impl Iterator<Item = AgentId> {
        self.workers.iter().map(|(agent, _)| *agent)
    }

    pub fn is_queued(&self, number: u64) -> bool {
        self.queue.iter().any(|job| job.number == number)
    }

    /// Each worker that has a job, and that job's number.
    pub fn busy(&self) -> impl Iterator<Item = (AgentId, u64)> {
        self.workers.iter().filter_map(|(agent, state)| match state {
            State::Busy(job) => Some((*agent, job.number)),
            _ => None,
        })
    }

    pub fn has_work(&self) -> bool {
        !self.queue.is_empty() || self.busy().next().is_some() || self.is_starting()
    }

    /// Drops a worker that its owner has killed, and queues its job again.
    pub fn drop_killed(&mut self, client: &mut AgentClient, killed: AgentId) {
        client.tree.retire(killed);
        for (_, state) in self.workers.extract_if(.., |(agent, _)| *agent == killed) {
            if let State::Busy(job) = state {
                self.queue.push_back(*job);
            }
        }
    }

    pub fn is_starting(&self) -> bool {
        self.workers
            .iter()
            .any(|(_, state)| matches!(state, State::Loading | State::BecomingWorker))
    }

    pub fn take(&mut self, number: u64) -> Option<(CompileJob, Built)> {
        self.done.remove(self.done.iter().position(|(job, _)| job.number == number)?)
    }

    /// Drops a job. A worker that is on it is ended, as it might never finish.
    pub fn cancel(&mut self, client: &mut AgentClient, number: u64) {
        if self.finishes_every_job {
            return;
        }
        self.queue.retain(|job| job.number != number);
        self.take(number);
        let busy = self.busy().find(|&(_, job)| job == number);
        if let Some((agent, _)) = busy {
            client.tree.retire(agent);
            self.workers.retain(|(other, _)| *other != agent);
        }
    }

    /// Takes in what workers have done, replaces the lost, and hands jobs out. The owner is idle.
    pub fn advance(&mut self, client: &mut AgentClient) -> Result<(), JobAbort> {
        for (agent, state) in std::mem::take(&mut self.workers) {
            let state = self.hear(client, agent, state)?;
            self.workers.extend(state.map(|state| (agent, state)));
        }
        // Only for a job: a worker that cannot start then fails that job, and does not start for ever.
        while self.workers.len() < self.size
            && self.queue.len() > self.workers.len() - self.busy().count()
        {
            self.start_worker(client)?;
        }
        for (agent, state) in &mut self.workers {
            if let Some(job) = self.queue.pop_front_if(|_| matches!(state, State::Idle)) {
                let process = &mut client.tree.agents[*agent];
                process.output.clear();
                let step = StepRef { process: process.name.clone(), ..job.step.clone() };
                let request = Request::Build { kernel: job.kernel.clone() };
                client.tree.post(*agent, &request, &step, client.limits.compile)?;
                *state = State::Busy(Box::new(job));
            }
        }
        Ok(())
    }

    /// Whether [`Self::advance`] has something to do, so that sleeping now would hold it up.
    pub fn has_news(&self, client: &AgentClient) -> bool {
        let agents = self.workers().map(|agent| &client.tree.agents[agent]);
        agents.into_iter().any(|process| process.reply.is_some() || process.failure.is_some())
    }

    /// Sleeps until there may be something for [`Self::advance`].
    pub fn wait(&self, client: &mut AgentClient) -> Result<(), JobAbort> {
        if self.has_news(client) { Ok(()) } else { client.tree.turn() }
    }

    /// A worker's next state, or `None` if it is lost.
    fn hear(
        &mut self,
        client: &mut AgentClient,
        agent: AgentId,
        state: State,
    ) -> Result<Option<State>, JobAbort> {
        let reply = match client.tree.agents[agent].failure.take() {
            Some(finding) => Err(JobFailure { finding, lost_worker: true }),
            None => match client.tree.take_reply(agent) {
                Some(reply) => reply.map_err(|finding| JobFailure { finding, lost_worker: false }),
                None => return Ok(Some(state)),
            },
        };
        Ok(match (state, reply) {
            (State::Loading, Ok(Reply::Loaded(_))) => {
                Some(self.prime(client, agent, State::BecomingWorker)?)
            }
            (State::BecomingWorker, Ok(Reply::Done)) => Some(State::Idle),
            (State::Busy(job), Ok(Reply::Dumped { binary })) => {
                self.done.push_back((*job, Ok(binary)));
                Some(State::Idle)
            }
            (State::Busy(job), Err(failure)) => {
                let next = (!failure.lost_worker).then_some(State::Idle);
                self.done.push_back((*job, Err(failure)));
                next
            }
            (state, Err(JobFailure { finding, .. })) => {
                client.tree.retire(agent);
                self.lose(finding, !matches!(state, State::Idle));
                None
            }
            (_, Ok(_)) => return Err(client.tree.out_of_turn(agent)),
        })
    }

    fn lose(&mut self, finding: Box<Finding>, while_starting: bool) {
        match self.queue.pop_front_if(|_| while_starting) {
            Some(job) => self.done.push_back((job, Err(JobFailure { finding, lost_worker: true }))),
            None => self.idle_fault = Some(finding),
        }
    }

    fn start_worker(&mut self, client: &mut AgentClient) -> Result<(), JobAbort> {
        self.started += 1;
        // With a space, which no process of a case can be named with.
        let role = match client.tree.agents[self.owner].name.as_str() {
            crate::case::PARENT => "worker".to_owned(),
            owner => format!("{owner}'s worker"),
        };
        let numbered = AgentName::numbered(&role, self.started);
        let name = numbered.as_str().to_owned();
        let agent = match client.start_child(self.owner, numbered, client.start, &self.step) {
            Err(JobAbort::Finding(finding)) if finding.process == name => {
                let agent = client.tree.agents.iter().position(|process| process.name == name);
                agent.inspect(|&agent| client.tree.retire(agent));
                self.lose(finding, true);
                return Ok(());
            }
            other => other?,
        };
        client.tree.agents[agent].expendable = true;
        let first = match client.origin_of_child(self.owner, client.start) {
            Some(_) => State::BecomingWorker,
            None => State::Loading,
        };
        let state = self.prime(client, agent, first)?;
        self.workers.push((agent, state));
        Ok(())
    }

    fn prime(
        &self,
        client: &mut AgentClient,
        agent: AgentId,
        state: State,
    ) -> Result<State, JobAbort> {
        let request =
            if matches!(state, State::Loading) { &client.load } else { &Request::BecomeWorker };
        client.tree.post(agent, request, &self.step, client.limits.load)?;
        Ok(state)
    }

    /// Ends the workers. Idle ones leave as told, unless their owner was killed.
    pub fn close(self, client: &mut AgentClient, gently: bool) -> Result<(), JobAbort> {
        let (idle, others): (Vec<_>, Vec<_>) =
            (self.workers.into_iter()).partition(|(agent, state)| {
                gently && matches!(state, State::Idle) && !client.tree.agents[*agent].retired
            });
        others.into_iter().for_each(|(agent, _)| client.tree.retire(agent));
        idle.iter().for_each(|(agent, _)| client.tree.agents[*agent].expendable = false);
        idle.into_iter().try_for_each(|(agent, _)| {
            let step = StepRef::implicit(&client.tree.agents[agent].name, "exit-now");
            client.tree.exit(agent, true, &step, client.limits.exit)
        })
    }
}
