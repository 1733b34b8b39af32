//! The steps in which a compile crosses a process boundary: pools, hot swaps and saved artifacts.

use std::path::PathBuf;
use std::time::Instant;

use sha2::{Digest, Sha256};

use super::state::{Interpreter, ProcessState};
use crate::artifact::{Artifact, Producer};
use crate::keeper::JobAbort;
use crate::model::{Error, KernelId, StepRef};
use crate::targets::agents::{AgentClient, AgentId, Swap, WorkerPool};

fn checked(pool: &mut Option<WorkerPool>) -> &mut WorkerPool {
    pool.as_mut().expect("cases are checked beforehand")
}

fn own_fault(error: Error) -> JobAbort {
    JobAbort::Failed(error.to_string())
}

impl Interpreter<'_> {
    /// A pool survives the loss of a worker, but a case must not pass over it.
    fn advance(&mut self, pool: &mut WorkerPool) -> Result<(), JobAbort> {
        pool.advance(&mut self.client)?;
        pool.idle_fault.take().map_or(Ok(()), |finding| Err(JobAbort::Finding(finding)))
    }

    pub(super) fn start_pool(
        &mut self,
        state: &mut ProcessState,
        size: usize,
        step: &StepRef,
    ) -> Result<(), JobAbort> {
        let pool = state.pool.insert(WorkerPool::open(&mut self.client, state.agent, size, step)?);
        pool.finishes_every_job = true;
        let origin = self.client.origin_of_child(state.agent, self.job.start);
        if let Some((origin, worker)) = origin.zip(pool.workers().next()) {
            self.note_hazards(origin, worker);
        }
        self.advance(pool)?;
        while pool.is_starting() {
            pool.wait(&mut self.client)?;
            self.advance(pool)?;
        }
        Ok(())
    }

    pub(super) fn close_pool(
        &mut self,
        state: &mut ProcessState,
        gently: bool,
    ) -> Result<(), JobAbort> {
        state.pool.take().map_or(Ok(()), |pool| pool.close(&mut self.client, gently))
    }

    fn await_idle(&mut self, pool: &mut WorkerPool) -> Result<(), JobAbort> {
        self.advance(pool)?;
        while pool.has_work() {
            pool.wait(&mut self.client)?;
            self.advance(pool)?;
        }
        Ok(())
    }

    /// Waits until no worker of any process is compiling. `state` is that of the step's process.
    pub(super) fn await_workers(&mut self, state: &mut ProcessState) -> Result<(), JobAbort> {
        let mut others = std::mem::take(&mut self.processes);
        let awaited = (others.values_mut().chain([state]))
            .filter_map(|state| state.pool.as_mut())
            .try_for_each(|pool| self.await_idle(pool));
        self.processes = others;
        awaited
    }

    /// Waits for the jobs that no step waits for, such as the tiers of a swap that was released.
    pub(super) fn drain_pool(&mut self, state: &mut ProcessState) -> Result<(), JobAbort> {
        let pool = checked(&mut state.pool);
        self.await_idle(pool)?;
        let failure = pool.done.drain(..).find_map(|(_, built)| built.err());
        failure.map_or(Ok(()), |failure| Err(JobAbort::Finding(failure.finding)))
    }

    pub(super) fn submit(
        &mut self,
        state: &mut ProcessState,
        id: &KernelId,
        step: &StepRef,
    ) -> Result<(), JobAbort> {
        let pool = checked(&mut state.pool);
        let number = pool.submit(&mut self.client, self.job.script.kernel(id), step);
        state.jobs.insert(number, id.clone());
        Ok(())
    }

    /// Hands the jobs out, and returns a worker that has one. If they have all ended, one is done again.
    fn busy_worker(&mut self, state: &mut ProcessState) -> Result<AgentId, JobAbort> {
        let pool = checked(&mut state.pool);
        loop {
            self.advance(pool)?;
            if let Some((agent, _)) = pool.busy().find(|(_, job)| state.jobs.contains_key(job)) {
                return Ok(agent);
            }
            match state.jobs.keys().find_map(|&number| pool.take(number)) {
                Some((job, Ok(_))) => pool.requeue(job),
                Some((_, Err(failure))) => return Err(JobAbort::Finding(failure.finding)),
                None => pool.wait(&mut self.client)?,
            }
        }
    }

    /// Kills a worker half-way through the usual time of a compile. If its job is over by then, a
    /// worker is killed as soon as it has another.
    pub(super) fn kill_worker(
        &mut self,
        state: &mut ProcessState,
        step: &StepRef,
    ) -> Result<(), JobAbort> {
        let (mut agent, began) = (self.busy_worker(state)?, Instant::now());
        let usual = self.job.timings.iter().map(|timing| timing.time).min().unwrap_or_default();
        let is_busy = |client: &AgentClient, agent: AgentId| {
            let process = &client.tree.agents[agent];
            process.reply.is_none() && !process.retired
        };
        while began.elapsed() < usual / 2 && is_busy(&self.client, agent) {
            self.client.tree.turn()?;
        }
        while !is_busy(&self.client, agent) {
            agent = self.busy_worker(state)?;
        }
        let tree = &mut self.client.tree;
        tree.kill(agent, true, step, self.job.limits.exit)?;
        // The worker may have failed by itself just before.
        if let Some(failure) = tree.agents[agent].failure.take() {
            return Err(JobAbort::Finding(failure));
        }
        tree.take_reply(agent).transpose().map_err(JobAbort::Finding)?;
        checked(&mut state.pool).drop_killed(&mut self.client, agent);
        Ok(())
    }

    pub(super) fn collect(
        &mut self,
        state: &mut ProcessState,
        step: &StepRef,
    ) -> Result<(), JobAbort> {
        let pool = checked(&mut state.pool);
        while !state.jobs.is_empty() {
            self.advance(pool)?;
            let Some((job, built)) = state.jobs.keys().find_map(|&number| pool.take(number)) else {
                pool.wait(&mut self.client)?;
                continue;
            };
            let id = state.jobs.remove(&job.number).expect("it was just found there");
            match built {
                Err(failure) => return Err(JobAbort::Finding(failure.finding)),
                Ok(None) => self.measured.checked = Some(false),
                Ok(Some(binary)) => {
                    let handle = self.client.restore(state.agent, job.kernel, binary, step)?;
                    self.check(state.agent, &id, handle, true, step)?;
                }
            }
        }
        Ok(())
    }

    /// Opens a swap, and makes its first call before any better tier can be taken.
    pub(super) fn hot_swap(
        &mut self,
        state: &mut ProcessState,
        id: &KernelId,
        step: &StepRef,
    ) -> Result<(), JobAbort> {
        let tiers = self.client.describe(state.agent, step)?.tiers.len();
        let (pool, kernel) = (checked(&mut state.pool), self.job.script.kernel(id));
        let swap = Swap::open(&mut self.client, pool, kernel, tiers, step)?;
        let handle = swap.handle;
        state.swaps.insert(id.clone(), swap);
        self.check(state.agent, &KernelId { tier: Some(0), ..id.clone() }, handle, false, step)
    }

    pub(super) fn call(
        &mut self,
        state: &mut ProcessState,
        id: &KernelId,
        step: &StepRef,
    ) -> Result<(), JobAbort> {
        let swap = state.swaps.get_mut(id).expect("cases are checked beforehand");
        if let Some(pool) = &mut state.pool {
            swap.upgrade(&mut self.client, pool, step)?;
        }
        if let Some((_, failure)) = swap.failures.pop() {
            return Err(JobAbort::Finding(failure.finding));
        }
        self.check(
            state.agent,
            &KernelId { tier: Some(swap.tier()), ..id.clone() },
            swap.handle,
            true,
            step,
        )
    }

    pub(super) fn await_swap(
        &mut self,
        state: &mut ProcessState,
        id: &KernelId,
        step: &StepRef,
    ) -> Result<(), JobAbort> {
        while let Some(swap) = state.swaps.get_mut(id).filter(|swap| swap.is_pending()) {
            swap.wait(&mut self.client, checked(&mut state.pool))?;
            self.call(state, id, step)?;
        }
        Ok(())
    }

    pub(super) fn drop_swaps(&mut self, state: &mut ProcessState) {
        for mut swap in std::mem::take(&mut state.swaps).into_values() {
            state
                .pool
                .iter_mut()
                .for_each(|pool| swap.drop_below(&mut self.client, pool, usize::MAX));
        }
    }

    fn file_of(&mut self, id: &KernelId) -> std::io::Result<PathBuf> {
        self.client.scratch.path(&format!("saved-{:x}", Sha256::digest(id.to_string())))
    }

    fn producer(&mut self, state: &ProcessState, step: &StepRef) -> Result<Producer, JobAbort> {
        let own = (&self.job.launch, self.measured.identity.clone().unwrap_or_default());
        let (launch, identity) =
            self.job.old_release.as_ref().zip(state.old_release.clone()).unwrap_or(own);
        Ok(Producer::new(launch, identity, self.client.describe(state.agent, step)?))
    }

    pub(super) fn save(
        &mut self,
        state: &ProcessState,
        id: &KernelId,
        step: &StepRef,
    ) -> Result<(), JobAbort> {
        let binary = self.client.dump(state.agent, state.held[id], step)?;
        let producer = self.producer(state, step)?;
        let artifact =
            Artifact::new(&producer, &self.job.script.kernel(id), binary).map_err(own_fault)?;
        artifact.save(self.file_of(id)?).map_err(own_fault)
    }

    pub(super) fn revive(
        &mut self,
        state: &mut ProcessState,
        id: &KernelId,
        from_binary: bool,
        step: &StepRef,
    ) -> Result<(), JobAbort> {
        let artifact = Artifact::open(self.file_of(id)?).map_err(own_fault)?;
        // Another release's artifact is treated as a pool would treat it.
        let is_stale = self.job.old_release.is_some()
            && artifact.mismatch(&self.producer(state, step)?).is_some();
        let handle = self.client.revive(state.agent, &artifact, from_binary && !is_stale, step)?;
        state.held.insert(id.clone(), handle);
        // A user's file is rebuilt under another path, which its binary may hold.
        let comparable = match &self.job.old_release {
            Some(old_release) => {
                is_stale && old_release.portable_options() == self.job.launch.portable_options()
            }
            None => from_binary || self.job.script.kernel(id).path.is_none(),
        };
        self.check(state.agent, id, handle, comparable, step)
    }
}
