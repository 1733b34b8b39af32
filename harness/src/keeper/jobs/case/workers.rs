//! The steps in which a compile crosses a process boundary: pools, hot swaps and saved artifacts.

use std::path::PathBuf;
use std::time::Instant;

use sha2::{Digest, Sha256};

use super::{Interpreter, ProcessState};
use crate::artifact::{Artifact, Producer};
use crate::keeper::abort::JobAbort;
use crate::keeper::agents::Swap;
use crate::keeper::agents::WorkerPool;
use crate::model::{Error, KernelId, Start, StepRef, Verdict};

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
        if let Some(worker) = pool.workers().next().filter(|_| self.job.start == Start::Fork) {
            self.note_hazards(state.agent, worker);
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
        let Some(mut pool) = state.pool.take() else {
            return Ok(());
        };
        if gently {
            self.advance(&mut pool)?;
            // A job that no step waited for must not fail unseen.
            let killed = |number| state.jobs.get(&number).is_some_and(|(_, killed)| *killed);
            let mut ended = pool.done.drain(..).filter(|(job, _)| !killed(job.number));
            if let Some(failure) = ended.find_map(|(_, built)| built.err()) {
                return Err(JobAbort::Finding(failure.finding));
            }
        }
        pool.close(&mut self.client, gently)
    }

    pub(super) fn submit(
        &mut self,
        state: &mut ProcessState,
        id: &KernelId,
        step: &StepRef,
    ) -> Result<(), JobAbort> {
        let pool = checked(&mut state.pool);
        let number = pool.submit(&mut self.client, self.job.script.kernel(id), step);
        state.jobs.insert(number, (id.clone(), false));
        Ok(())
    }

    /// Hands the jobs out, and kills a worker half-way through the usual time of a compile.
    pub(super) fn kill_worker(&mut self, state: &mut ProcessState) -> Result<(), JobAbort> {
        let pool = checked(&mut state.pool);
        let (agent, number) = loop {
            self.advance(pool)?;
            if let Some(busy) = pool.busy().find(|(_, number)| state.jobs.contains_key(number)) {
                break busy;
            }
            // If earlier steps let every job end, one is done again.
            if !state.jobs.keys().any(|&number| pool.is_queued(number)) {
                match state.jobs.keys().find_map(|&number| pool.take(number)) {
                    Some((job, Ok(_))) => pool.requeue(job),
                    Some((_, Err(failure))) => return Err(JobAbort::Finding(failure.finding)),
                    None => return Ok(()),
                }
            } else {
                pool.wait(&mut self.client)?;
            }
        };
        let (supervisor, began) = (&mut self.client.supervisor, Instant::now());
        let usual = self.job.timings.iter().map(|timing| timing.time).min().unwrap_or_default();
        while began.elapsed() < usual / 2 && supervisor.agents[agent].task.is_some() {
            supervisor.turn()?;
        }
        if let Some(pid) =
            supervisor.agents[agent].living().filter(|_| !supervisor.agents[agent].retired)
        {
            supervisor.tracer.signal(pid, nix::libc::SIGKILL);
            state.jobs.entry(number).and_modify(|(_, killed)| *killed = true);
        }
        let killed = Instant::now();
        while supervisor.agents[agent].failure.is_none() {
            if killed.elapsed() > self.job.limits.exit {
                return Err(JobAbort::Failed(format!(
                    "{} outlived SIGKILL",
                    supervisor.agents[agent].name
                )));
            }
            supervisor.turn()?;
        }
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
            let (id, killed) = state.jobs.remove(&job.number).expect("it was just found there");
            match built {
                Err(failure) if killed && failure.finding.verdict == Verdict::Crash => {
                    state.jobs.insert(job.number, (id, false));
                    pool.requeue(job);
                }
                Err(failure) => return Err(JobAbort::Finding(failure.finding)),
                Ok(None) => self.outcome.checked = Some(false),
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
        let own = (&self.job.launch, self.outcome.identity.clone().unwrap_or_default());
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
