//! The steps in which a compile crosses a process boundary: pools, hot swaps and saved artifacts.

use std::path::PathBuf;
use std::time::Instant;

use nix::sys::signal::{Signal, kill};
use sha2::{Digest, Sha256};

use super::{Player, Role};
use crate::artifact::{Artifact, Producer};
use crate::keeper::JobAbort;
use crate::keeper::pool::WorkerPool;
use crate::keeper::swap::Swap;
use crate::model::{Error, KernelId, Start, StepRef, Verdict};

fn checked(pool: &mut Option<WorkerPool>) -> &mut WorkerPool {
    pool.as_mut().expect("cases are checked beforehand")
}

fn own_fault(error: Error) -> JobAbort {
    JobAbort::Failed(error.to_string())
}

impl Player<'_> {
    /// A pool survives the loss of a worker, but a case must not pass over it.
    fn advance(&mut self, pool: &mut WorkerPool) -> Result<(), JobAbort> {
        pool.advance(&mut self.company)?;
        pool.mishap.take().map_or(Ok(()), |finding| Err(JobAbort::Finding(finding)))
    }

    pub(super) fn start_pool(
        &mut self,
        role: &mut Role,
        size: usize,
        place: &StepRef,
    ) -> Result<(), JobAbort> {
        let pool = role.pool.insert(WorkerPool::open(&mut self.company, role.who, size, place)?);
        if let Some(worker) = pool.workers().next().filter(|_| self.play.start == Start::Fork) {
            self.note_hazards(role.who, worker);
        }
        self.advance(pool)?;
        while pool.is_starting() {
            pool.wait(&mut self.company)?;
            self.advance(pool)?;
        }
        Ok(())
    }

    pub(super) fn close_pool(&mut self, role: &mut Role, gently: bool) -> Result<(), JobAbort> {
        let Some(mut pool) = role.pool.take() else {
            return Ok(());
        };
        if gently {
            self.advance(&mut pool)?;
            // A job that no step waited for must not fail unseen.
            let killed = |number| role.jobs.get(&number).is_some_and(|(_, killed)| *killed);
            let mut ended = pool.done.drain(..).filter(|(job, _)| !killed(job.number));
            if let Some(failure) = ended.find_map(|(_, built)| built.err()) {
                return Err(JobAbort::Finding(failure.finding));
            }
        }
        pool.close(&mut self.company, gently)
    }

    pub(super) fn submit(
        &mut self,
        role: &mut Role,
        id: &KernelId,
        place: &StepRef,
    ) -> Result<(), JobAbort> {
        let pool = checked(&mut role.pool);
        let number = pool.submit(&mut self.company, self.play.script.kernel(id), place);
        role.jobs.insert(number, (id.clone(), false));
        Ok(())
    }

    /// Hands the jobs out, and kills a worker half-way through the usual time of a compile.
    pub(super) fn kill_worker(&mut self, role: &mut Role) -> Result<(), JobAbort> {
        let pool = checked(&mut role.pool);
        let (who, number) = loop {
            self.advance(pool)?;
            if let Some(busy) = pool.busy().find(|(_, number)| role.jobs.contains_key(number)) {
                break busy;
            }
            // If earlier steps let every job end, one is done again.
            if !role.jobs.keys().any(|&number| pool.is_queued(number)) {
                match role.jobs.keys().find_map(|&number| pool.take(number)) {
                    Some((job, Ok(_))) => pool.requeue(job),
                    Some((_, Err(failure))) => return Err(JobAbort::Finding(failure.finding)),
                    None => return Ok(()),
                }
            } else {
                pool.wait(&mut self.company)?;
            }
        };
        let (stage, began) = (&mut self.company.stage, Instant::now());
        let usual = self.play.timings.iter().map(|timing| timing.time).min().unwrap_or_default();
        while began.elapsed() < usual / 2 && stage.members[who].task.is_some() {
            stage.turn()?;
        }
        if let Some(pid) = stage.members[who].living().filter(|_| !stage.members[who].retired) {
            kill(pid, Signal::SIGKILL).map_err(std::io::Error::from)?;
            role.jobs.entry(number).and_modify(|(_, killed)| *killed = true);
        }
        while stage.members[who].failure.is_none() {
            stage.turn()?;
        }
        Ok(())
    }

    pub(super) fn collect(&mut self, role: &mut Role, place: &StepRef) -> Result<(), JobAbort> {
        let pool = checked(&mut role.pool);
        while !role.jobs.is_empty() {
            self.advance(pool)?;
            let Some((job, built)) = role.jobs.keys().find_map(|&number| pool.take(number)) else {
                pool.wait(&mut self.company)?;
                continue;
            };
            let (id, killed) = role.jobs.remove(&job.number).expect("it was just found there");
            match built {
                Err(failure) if killed && failure.finding.verdict == Verdict::Crash => {
                    role.jobs.insert(job.number, (id, false));
                    pool.requeue(job);
                }
                Err(failure) => return Err(JobAbort::Finding(failure.finding)),
                Ok(None) => self.outcome.checked = Some(false),
                Ok(Some(binary)) => {
                    let handle = self.company.restore(role.who, job.kernel, binary, place)?;
                    self.check(role.who, &id, handle, true, place)?;
                }
            }
        }
        Ok(())
    }

    /// Opens a swap, and makes its first call before any better tier can be taken.
    pub(super) fn hot_swap(
        &mut self,
        role: &mut Role,
        id: &KernelId,
        place: &StepRef,
    ) -> Result<(), JobAbort> {
        let tiers = self.company.describe(role.who, place)?.tiers.len();
        let (pool, kernel) = (checked(&mut role.pool), self.play.script.kernel(id));
        let swap = Swap::open(&mut self.company, pool, kernel, tiers, place)?;
        let handle = swap.handle;
        role.swaps.insert(id.clone(), swap);
        self.check(role.who, &KernelId { tier: Some(0), ..id.clone() }, handle, false, place)
    }

    pub(super) fn call(
        &mut self,
        role: &mut Role,
        id: &KernelId,
        place: &StepRef,
    ) -> Result<(), JobAbort> {
        let swap = role.swaps.get_mut(id).expect("cases are checked beforehand");
        if let Some(pool) = &mut role.pool {
            swap.upgrade(&mut self.company, pool, place)?;
        }
        if let Some((_, failure)) = swap.failures.pop() {
            return Err(JobAbort::Finding(failure.finding));
        }
        self.check(
            role.who,
            &KernelId { tier: Some(swap.tier()), ..id.clone() },
            swap.handle,
            true,
            place,
        )
    }

    pub(super) fn await_swap(
        &mut self,
        role: &mut Role,
        id: &KernelId,
        place: &StepRef,
    ) -> Result<(), JobAbort> {
        while let Some(swap) = role.swaps.get_mut(id).filter(|swap| swap.is_pending()) {
            swap.wait(&mut self.company, checked(&mut role.pool))?;
            self.call(role, id, place)?;
        }
        Ok(())
    }

    pub(super) fn drop_swaps(&mut self, role: &mut Role) {
        for mut swap in std::mem::take(&mut role.swaps).into_values() {
            role.pool
                .iter_mut()
                .for_each(|pool| swap.drop_below(&mut self.company, pool, usize::MAX));
        }
    }

    fn file_of(&mut self, id: &KernelId) -> std::io::Result<PathBuf> {
        self.company.scratch.path(&format!("saved-{:x}", Sha256::digest(id.to_string())))
    }

    fn producer(&mut self, role: &Role, place: &StepRef) -> Result<Producer, JobAbort> {
        let own = (&self.play.launch, self.outcome.identity.clone().unwrap_or_default());
        let (launch, identity) =
            self.play.old_release.as_ref().zip(role.old_release.clone()).unwrap_or(own);
        Ok(Producer::new(launch, identity, self.company.describe(role.who, place)?))
    }

    pub(super) fn save(
        &mut self,
        role: &Role,
        id: &KernelId,
        place: &StepRef,
    ) -> Result<(), JobAbort> {
        let binary = self.company.dump(role.who, role.held[id], place)?;
        let producer = self.producer(role, place)?;
        let artifact =
            Artifact::new(&producer, &self.play.script.kernel(id), binary).map_err(own_fault)?;
        artifact.save(self.file_of(id)?).map_err(own_fault)
    }

    pub(super) fn revive(
        &mut self,
        role: &mut Role,
        id: &KernelId,
        from_binary: bool,
        place: &StepRef,
    ) -> Result<(), JobAbort> {
        let artifact = Artifact::open(self.file_of(id)?).map_err(own_fault)?;
        // Another release's artifact is treated as a pool would treat it.
        let is_stale = self.play.old_release.is_some()
            && artifact.mismatch(&self.producer(role, place)?).is_some();
        let handle = self.company.revive(role.who, &artifact, from_binary && !is_stale, place)?;
        role.held.insert(id.clone(), handle);
        // A user's file is rebuilt under another path, which its binary may hold.
        let comparable = match &self.play.old_release {
            Some(old_release) => {
                is_stale && old_release.portable_options() == self.play.launch.portable_options()
            }
            None => from_binary || self.play.script.kernel(id).path.is_none(),
        };
        self.check(role.who, id, handle, comparable, place)
    }
}
