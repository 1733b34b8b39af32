//! The steps that aim at a seeded moment: within a compile, or at one of its writes to the cache.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::{Interpreter, ProcessState, Sighting, step_ref};
use crate::case::Step;
use crate::faults::{CacheWriteTrap, Lockstep};
use crate::keeper::abort::JobAbort;
use crate::keeper::agents::AgentId;
use crate::model::{CacheClue, KernelId, StepRef};
use crate::protocol::{Handle, Request};

/// One compile of a control.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Timing {
    pub id: KernelId,
    pub time: Duration,
    /// How often it changed the cache, where that was counted.
    pub writes: usize,
}

/// One process of a race, and the steps that it has not finished.
pub struct Racer<'a> {
    agent: AgentId,
    steps: VecDeque<(&'a Step, &'a KernelId)>,
    under_way: Option<Handle>,
    finished: usize,
    /// Added to its deadline, for the time that it may be held or stand in line.
    grace: Duration,
}

impl<'a> Interpreter<'a> {
    fn usual_time(&self, id: &KernelId) -> Duration {
        self.job.timings.iter().find(|timing| timing.id == *id).map_or(Duration::ZERO, |t| t.time)
    }

    fn usual_writes(&self, id: &KernelId) -> usize {
        self.job.timings.iter().filter(|t| t.id == *id).map(|t| t.writes).max().unwrap_or(0)
    }

    /// Starts a second thread, and returns at a moment within its first two compiles.
    pub(super) fn keep_compiling(
        &mut self,
        agent: AgentId,
        id: &KernelId,
        step: &StepRef,
    ) -> Result<(), JobAbort> {
        let window = self.usual_time(id) + self.usual_time(&id.next());
        self.background_threads.push(self.client.start_background(
            agent,
            self.job.script.kernel(id),
            true,
            step,
        )?);
        let end = Instant::now() + window.mul_f64(self.job.moment);
        self.client.direct_background(agent, &Request::ResumeBackground, step)?;
        self.client.supervisor.pause_until(end)
    }

    pub(super) fn compile_in_background(
        &mut self,
        agent: AgentId,
        id: &KernelId,
        step: &StepRef,
    ) -> Result<(), JobAbort> {
        self.client.start_background(agent, self.job.script.kernel(id), false, step)?;
        let began = Instant::now();
        self.client.direct_background(agent, &Request::ResumeBackground, step)?;
        self.client.direct_background(agent, &Request::JoinBackground, step)?;
        self.note_time(id, began.elapsed());
        Ok(())
    }

    pub(super) fn count_writes(
        &mut self,
        agent: AgentId,
        id: &KernelId,
        step: &StepRef,
    ) -> Result<(), JobAbort> {
        self.arm(agent, None)?;
        let handle = self.compile(agent, id, step)?;
        let trap = self.write_trap().expect("the trap was just armed");
        trap.count_changes();
        let writes = trap.writes;
        self.client.supervisor.tracer.remove_observer::<CacheWriteTrap>();
        self.outcome.timings.last_mut().expect("it was just timed").writes = writes;
        self.check(agent, id, handle, true, step)
    }

    fn arm(&mut self, agent: AgentId, target: Option<usize>) -> Result<(), JobAbort> {
        let trap = CacheWriteTrap::new(&self.client.scratch.path("cache")?, target)?;
        self.client.supervisor.tracer.observe(trap);
        self.client.supervisor.follow(agent);
        Ok(())
    }

    fn put_in_lockstep(&mut self, racers: &[Racer], patience: Duration) -> Result<(), JobAbort> {
        let lockstep = Lockstep::new(&self.client.scratch.path("cache")?, racers.len(), patience);
        self.client.supervisor.tracer.observe(lockstep);
        racers.iter().for_each(|racer| self.client.supervisor.follow(racer.agent));
        Ok(())
    }

    /// Arms a trap for the write of a kernel's compile that lies at this fraction of them all.
    fn aim(&mut self, agent: AgentId, id: &KernelId, moment: f64) -> Result<(), JobAbort> {
        self.arm(agent, Some(1 + (moment * self.usual_writes(id) as f64) as usize))
    }

    fn write_trap(&mut self) -> Option<&mut CacheWriteTrap> {
        self.client.supervisor.tracer.observer()
    }

    fn is_tripped(&mut self) -> bool {
        self.write_trap().is_some_and(|trap| !trap.is_armed())
    }

    /// Notes what is done at the write where the trap stands, for a finding to say.
    fn note_write(&mut self, what: &str) {
        let entries = &self.job.cache_entries;
        let Some(trap) = self.write_trap().filter(|trap| !trap.is_armed()) else { return };
        let circumstance =
            format!("{what} at write {} to the cache, after {}", trap.writes, trap.last);
        let is_partial = |(file, size): &(String, u64)| {
            entries.iter().any(|(entry, whole)| entry == file && size < whole)
        };
        self.cache_clue =
            trap.open_file().filter(is_partial).map(|(file, _)| CacheClue::WrittenInPlace(file));
        self.circumstance = Some(circumstance);
    }

    fn post_compile(
        &mut self,
        agent: AgentId,
        id: &KernelId,
        step: &StepRef,
        grace: Duration,
    ) -> Result<Handle, JobAbort> {
        let (kernel, handle) = (self.job.script.kernel(id), self.client.number());
        self.client.supervisor.post(
            agent,
            &Request::Compile { kernel, handle },
            step,
            self.job.limits.compile + grace,
        )?;
        Ok(handle)
    }

    /// Begins a compile, and returns while it is held at a write, or once it is done.
    fn compile_to_write(
        &mut self,
        agent: AgentId,
        id: &KernelId,
        what: &str,
        step: &StepRef,
    ) -> Result<(Handle, Sighting), JobAbort> {
        self.aim(agent, id, self.job.moment)?;
        let handle = self.post_compile(agent, id, step, Duration::ZERO)?;
        while !self.is_tripped() && self.client.supervisor.agents[agent].reply.is_none() {
            self.client.supervisor.turn()?;
        }
        self.note_write(what);
        let sighting = match self.is_tripped() {
            true => Sighting::Happened,
            false if self.usual_writes(id) == 0 => Sighting::Impossible(
                "the subject does not write its cache while it compiles".to_owned(),
            ),
            false => Sighting::Unfired(format!(
                "the fault of {step} never fired: the compile ended before that write to the cache"
            )),
        };
        Ok((handle, sighting))
    }

    pub(super) fn kill_while_writing(
        &mut self,
        state: &mut ProcessState,
        id: &KernelId,
        step: &StepRef,
    ) -> Result<Sighting, JobAbort> {
        // The trap sees the writes of every process, and must not fire at a worker's.
        self.await_workers(state)?;
        let what = &format!("{} was killed", step.process);
        let (_, sighting) = self.compile_to_write(state.agent, id, what, step)?;
        let supervisor = &mut self.client.supervisor;
        supervisor.kill(state.agent, true, step, self.job.limits.exit)?;
        supervisor.take_reply(state.agent).transpose().map_err(JobAbort::Refused)?;
        supervisor.tracer.remove_observer::<CacheWriteTrap>();
        self.close_pool(state, false)?;
        let why = "the writes of a compile cannot be told from those of a second thread";
        Ok(if self.has_second_threads(state) {
            Sighting::Impossible(why.to_owned())
        } else {
            sighting
        })
    }

    pub(super) fn delete_while_writing(
        &mut self,
        state: &mut ProcessState,
        id: &KernelId,
        step: &StepRef,
    ) -> Result<Sighting, JobAbort> {
        let (handle, sighting) =
            self.compile_to_write(state.agent, id, "the cache was deleted", step)?;
        self.cache_clue = self.is_tripped().then_some(CacheClue::DeletedInCompile);
        self.client.scratch.folder("cache")?;
        self.client.supervisor.tracer.remove_observer::<CacheWriteTrap>();
        self.client.supervisor.reply(state.agent)?;
        self.cache_clue = None;
        state.held.insert(id.clone(), handle);
        Ok(sighting)
    }

    /// Performs the `race` steps that were entered, side by side, and then checks what each gave.
    ///
    /// Processes that begin together all miss the cache, and only their writes collide. So in half
    /// of the runs the first goes ahead, and the rest are released while it is held at a write.
    /// In all but a quarter of the runs, those released together stay in lockstep.
    pub(super) fn race(&mut self) -> Result<(), JobAbort> {
        let mut racers = std::mem::take(&mut self.racers);
        let Some((leader, (first, id))) = racers.first().map(|racer| (racer.agent, racer.steps[0]))
        else {
            return Ok(());
        };
        let (mut done, patience) = (Vec::new(), self.usual_time(id) * racers.len() as u32);
        racers.iter_mut().for_each(|racer| racer.grace = patience * 4);
        if racers.len() > 1 && self.job.moment >= 0.5 {
            self.aim(leader, id, 2.0 * self.job.moment - 1.0)?;
            while self.advance_race(&mut racers[..1], &mut done)?
                && done.is_empty()
                && !self.is_tripped()
            {
                self.client.supervisor.turn()?;
            }
            self.note_write(&format!("the others were released while {} was held", first.process));
            if self.is_tripped() {
                self.put_in_lockstep(&racers[1..], patience)?;
            }
            // The other racers may be waiting for a lock that the first one has.
            let end = Instant::now() + patience;
            while self.advance_race(&mut racers[1..], &mut done)?
                && racers[1..].iter().any(|racer| racer.finished == 0)
                && Instant::now() < end
            {
                self.client.supervisor.turn()?;
            }
            self.client.supervisor.tracer.remove_observer::<CacheWriteTrap>();
            self.client.supervisor.tracer.remove_observer::<Lockstep>();
        } else if self.job.moment >= 0.25 {
            self.put_in_lockstep(&racers, patience)?;
        }
        while self.advance_race(&mut racers, &mut done)? {
            self.client.supervisor.turn()?;
        }
        self.client.supervisor.tracer.remove_observer::<Lockstep>();
        done.into_iter().try_for_each(|(step, id, handle)| {
            let state =
                self.processes.get_mut(&*step.process).expect("cases are checked beforehand");
            state.held.insert(id.clone(), handle);
            let agent = state.agent;
            self.check(agent, id, handle, true, &step_ref(step))
        })
    }

    pub(super) fn enter_race(&mut self, agent: AgentId, step: &'a Step, id: &'a KernelId) {
        match self.racers.iter_mut().find(|racer| racer.agent == agent) {
            Some(racer) => racer.steps.push_back((step, id)),
            None => {
                let (steps, grace) = ([(step, id)].into(), Duration::ZERO);
                self.racers.push(Racer { agent, steps, under_way: None, finished: 0, grace });
            }
        }
    }

    /// Takes their replies, and posts their next compiles. Returns whether any is still at work.
    fn advance_race(
        &mut self,
        racers: &mut [Racer<'a>],
        done: &mut Vec<(&'a Step, &'a KernelId, Handle)>,
    ) -> Result<bool, JobAbort> {
        for racer in racers.iter_mut() {
            if let Some(reply) = self.client.supervisor.take_reply(racer.agent) {
                reply.map_err(JobAbort::Refused)?;
                let finished = racer.steps.pop_front().zip(racer.under_way.take());
                done.extend(finished.map(|((step, id), handle)| (step, id, handle)));
                racer.finished += 1;
            }
            if let Some(&(step, id)) = racer.steps.front().filter(|_| racer.under_way.is_none()) {
                racer.under_way =
                    Some(self.post_compile(racer.agent, id, &step_ref(step), racer.grace)?);
            }
        }
        let at_work = racers.iter().filter(|racer| racer.under_way.is_some()).count();
        if let Some(lockstep) = self.client.supervisor.tracer.observer::<Lockstep>() {
            lockstep.party = at_work;
            lockstep.release_if_due();
        }
        Ok(at_work > 0)
    }
}
