//! Persistent compile workers. Every job ends with a binary or a finding, whatever its worker does.

use std::collections::VecDeque;

use super::JobAbort;
use super::company::Company;
use super::stage::Who;
use crate::model::{Finding, Kernel, Start, StepRef};
use crate::protocol::{Reply, Request};

pub struct Job {
    pub number: u64,
    pub kernel: Kernel,
    pub place: StepRef,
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
    Enlisting,
    Idle,
    Busy(Box<Job>),
}

pub struct WorkerPool {
    pub owner: Who,
    size: usize,
    /// The step that opened the pool, to which a worker's start is put down.
    place: StepRef,
    workers: Vec<(Who, State)>,
    started: usize,
    queue: VecDeque<Job>,
    /// In the order in which they ended.
    pub done: VecDeque<(Job, Built)>,
    /// The last fault of a worker that had no job to fail.
    pub mishap: Option<Box<Finding>>,
}

impl WorkerPool {
    /// Starts the workers. They load the subject side by side, while the caller goes on.
    pub fn open(
        company: &mut Company,
        owner: Who,
        size: usize,
        place: &StepRef,
    ) -> Result<WorkerPool, JobAbort> {
        let (workers, queue, done) = Default::default();
        let mut pool = WorkerPool {
            owner,
            size,
            place: place.clone(),
            workers,
            started: 0,
            queue,
            done,
            mishap: None,
        };
        (0..size).try_for_each(|_| pool.hire(company))?;
        Ok(pool)
    }

    pub fn submit(&mut self, company: &mut Company, kernel: Kernel, place: &StepRef) -> u64 {
        let number = company.number();
        self.requeue(Job { number, kernel, place: place.clone() });
        number
    }

    pub fn requeue(&mut self, job: Job) {
        self.queue.push_back(job);
    }

    pub fn workers(&self) -> impl Iterator<Item = Who> {
        self.workers.iter().map(|(who, _)| *who)
    }

    pub fn is_queued(&self, number: u64) -> bool {
        self.queue.iter().any(|job| job.number == number)
    }

    /// Each worker that has a job, and that job's number.
    pub fn busy(&self) -> impl Iterator<Item = (Who, u64)> {
        self.workers.iter().filter_map(|(who, state)| match state {
            State::Busy(job) => Some((*who, job.number)),
            _ => None,
        })
    }

    pub fn is_starting(&self) -> bool {
        self.workers.iter().any(|(_, state)| matches!(state, State::Loading | State::Enlisting))
    }

    pub fn take(&mut self, number: u64) -> Option<(Job, Built)> {
        self.done.remove(self.done.iter().position(|(job, _)| job.number == number)?)
    }

    /// Drops a job. A worker that is on it is ended, as it might never finish.
    pub fn cancel(&mut self, company: &mut Company, number: u64) {
        self.queue.retain(|job| job.number != number);
        self.take(number);
        let busy = self.busy().find(|&(_, job)| job == number);
        if let Some((who, _)) = busy {
            company.stage.retire(who);
            self.workers.retain(|(other, _)| *other != who);
        }
    }

    /// Takes in what workers have done, replaces the lost, and hands jobs out. The owner is idle.
    pub fn advance(&mut self, company: &mut Company) -> Result<(), JobAbort> {
        for (who, state) in std::mem::take(&mut self.workers) {
            let state = self.hear(company, who, state)?;
            self.workers.extend(state.map(|state| (who, state)));
        }
        // Only for a job: a worker that cannot start then fails that job, and does not start for ever.
        while self.workers.len() < self.size
            && self.queue.len() > self.workers.len() - self.busy().count()
        {
            self.hire(company)?;
        }
        for (who, state) in &mut self.workers {
            if let Some(job) = self.queue.pop_front_if(|_| matches!(state, State::Idle)) {
                let member = &mut company.stage.members[*who];
                member.output.clear();
                let place = StepRef { process: member.name.clone(), ..job.place.clone() };
                let request = Request::Build { kernel: job.kernel.clone() };
                company.stage.post(*who, &request, &place, company.limits.compile)?;
                *state = State::Busy(Box::new(job));
            }
        }
        Ok(())
    }

    /// Whether [`Self::advance`] has something to do, so that sleeping now would hold it up.
    pub fn has_news(&self, company: &Company) -> bool {
        let members = self.workers().map(|who| &company.stage.members[who]);
        members.into_iter().any(|member| member.reply.is_some() || member.failure.is_some())
    }

    /// Sleeps until there may be something for [`Self::advance`].
    pub fn wait(&self, company: &mut Company) -> Result<(), JobAbort> {
        if self.has_news(company) { Ok(()) } else { company.stage.turn() }
    }

    /// A worker's next state, or `None` if it is lost.
    fn hear(
        &mut self,
        company: &mut Company,
        who: Who,
        state: State,
    ) -> Result<Option<State>, JobAbort> {
        let reply = match company.stage.members[who].failure.take() {
            Some(finding) => Err(JobFailure { finding, lost_worker: true }),
            None => match company.stage.take_reply(who) {
                Some(reply) => reply.map_err(|finding| JobFailure { finding, lost_worker: false }),
                None => return Ok(Some(state)),
            },
        };
        Ok(match (state, reply) {
            (State::Loading, Ok(Reply::Loaded(_))) => {
                Some(self.prime(company, who, State::Enlisting)?)
            }
            (State::Enlisting, Ok(Reply::Done)) => Some(State::Idle),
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
                company.stage.retire(who);
                self.lose(finding, !matches!(state, State::Idle));
                None
            }
            (_, Ok(_)) => return Err(company.stage.out_of_turn(who)),
        })
    }

    fn lose(&mut self, finding: Box<Finding>, while_starting: bool) {
        match self.queue.pop_front_if(|_| while_starting) {
            Some(job) => self.done.push_back((job, Err(JobFailure { finding, lost_worker: true }))),
            None => self.mishap = Some(finding),
        }
    }

    fn hire(&mut self, company: &mut Company) -> Result<(), JobAbort> {
        self.started += 1;
        // With a space, which no process of a case can be named with.
        let name = match company.stage.members[self.owner].name.as_str() {
            crate::case::PARENT => format!("worker {}", self.started),
            owner => format!("{owner}'s worker {}", self.started),
        };
        let who = match company.beget(self.owner, &name, company.start, &self.place) {
            Err(JobAbort::Finding(finding)) if finding.process == name => {
                let who = company.stage.members.iter().position(|member| member.name == name);
                who.inspect(|&who| company.stage.retire(who));
                self.lose(finding, true);
                return Ok(());
            }
            other => other?,
        };
        company.stage.members[who].expendable = true;
        let first = if company.start == Start::Fork { State::Enlisting } else { State::Loading };
        let state = self.prime(company, who, first)?;
        self.workers.push((who, state));
        Ok(())
    }

    fn prime(&self, company: &mut Company, who: Who, state: State) -> Result<State, JobAbort> {
        let request =
            if matches!(state, State::Loading) { &company.load } else { &Request::BecomeWorker };
        company.stage.post(who, request, &self.place, company.limits.load)?;
        Ok(state)
    }

    /// Ends the workers. Idle ones leave as told, unless their owner was killed.
    pub fn close(self, company: &mut Company, gently: bool) -> Result<(), JobAbort> {
        let (idle, others): (Vec<_>, Vec<_>) =
            (self.workers.into_iter()).partition(|(who, state)| {
                gently && matches!(state, State::Idle) && !company.stage.members[*who].retired
            });
        others.into_iter().for_each(|(who, _)| company.stage.retire(who));
        idle.iter().for_each(|(who, _)| company.stage.members[*who].expendable = false);
        idle.into_iter().try_for_each(|(who, _)| {
            let place = StepRef::implicit(&company.stage.members[who].name, "exit-now");
            company.stage.exit(who, true, &place, company.limits.exit)
        })
    }
}
