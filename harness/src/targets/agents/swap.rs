//! A kernel that can be called at once, and that moves to better tiers as the pool finishes them.

use serde::{Deserialize, Serialize};

use super::client::AgentClient;
use super::pool::{JobFailure, WorkerPool};
use crate::keeper::JobAbort;
use crate::model::{Kernel, StepRef, Verdict};
use crate::protocol::{Handle, Request};

/// Where a swap stands.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct SwapProgress {
    pub tier: usize,
    pub started: u64,
    pub finished: u64,
    /// For each tier.
    pub calls: Vec<u64>,
    /// The tiers that are neither ready, failed nor dropped.
    pub pending: usize,
}

pub struct Swap {
    kernel: Kernel,
    /// The current tier's artifact.
    pub handle: Handle,
    progress: SwapProgress,
    /// Tiers, lowest first, with their jobs or their binaries.
    pending: Vec<(usize, u64)>,
    ready: Vec<(usize, String)>,
    /// The tiers that failed, until someone takes them.
    pub failures: Vec<(usize, JobFailure)>,
}

impl Swap {
    /// Compiles the first tier in the pool's owner, and submits the others.
    pub fn open(
        client: &mut AgentClient,
        pool: &mut WorkerPool,
        kernel: Kernel,
        tiers: usize,
        step: &StepRef,
    ) -> Result<Swap, JobAbort> {
        let at = |tier| Kernel { tier: Some(tier), ..kernel.clone() };
        let handle = client.compile(pool.owner, at(0), step)?;
        let pending = (1..tiers).map(|tier| (tier, pool.submit(client, at(tier), step))).collect();
        pool.advance(client)?;
        let progress = SwapProgress {
            started: 1,
            finished: 1,
            calls: vec![0; tiers.max(1)],
            ..SwapProgress::default()
        };
        Ok(Swap { kernel, handle, progress, pending, ready: Vec::new(), failures: Vec::new() })
    }

    /// What a forked child has: the current tier for good, and no claim on its parent's jobs.
    pub fn inherited(&self) -> Swap {
        let (pending, ready, failures) = Default::default();
        Swap {
            kernel: self.kernel.clone(),
            handle: self.handle,
            progress: self.progress.clone(),
            pending,
            ready,
            failures,
        }
    }

    pub fn tier(&self) -> usize {
        self.progress.tier
    }

    pub fn is_pending(&self) -> bool {
        !self.pending.is_empty()
    }

    pub fn progress(&self, pool: &WorkerPool) -> SwapProgress {
        let running = self.pending.iter().filter(|(_, job)| !pool.is_queued(*job)).count() as u64;
        SwapProgress {
            started: self.progress.started + running,
            pending: self.pending.len(),
            ..self.progress.clone()
        }
    }

    /// Takes in the tiers that have ended. Returns whether any had.
    pub fn gather(
        &mut self,
        client: &mut AgentClient,
        pool: &mut WorkerPool,
    ) -> Result<bool, JobAbort> {
        pool.advance(client)?;
        let before = self.pending.len();
        for (tier, job) in std::mem::take(&mut self.pending) {
            match pool.take(job) {
                None => self.pending.push((tier, job)),
                Some((_, Ok(Some(binary)))) => self.ready.push((tier, binary)),
                Some((_, Ok(None))) => {
                    let why = "the subject has no `dump` and `load`".to_owned();
                    let finding = Box::new(client.tree.finding(pool.owner, Verdict::Error, why));
                    self.failures.push((tier, JobFailure { finding, lost_worker: false }));
                }
                Some((_, Err(failure))) => self.failures.push((tier, failure)),
            }
        }
        let ended = (before - self.pending.len()) as u64;
        self.progress.started += ended;
        self.progress.finished += ended;
        Ok(ended > 0)
    }

    /// Waits until one more tier has ended, if any is pending.
    pub fn wait(
        &mut self,
        client: &mut AgentClient,
        pool: &mut WorkerPool,
    ) -> Result<(), JobAbort> {
        while self.is_pending() && !self.gather(client, pool)? {
            pool.wait(client)?;
        }
        Ok(())
    }

    /// Moves to the best tier that is ready and loads, and drops every tier below it.
    pub fn upgrade(
        &mut self,
        client: &mut AgentClient,
        pool: &mut WorkerPool,
        step: &StepRef,
    ) -> Result<(), JobAbort> {
        self.gather(client, pool)?;
        self.ready.sort_by_key(|(tier, _)| *tier);
        while let Some((tier, binary)) = self.ready.pop() {
            let kernel = Kernel { tier: Some(tier), ..self.kernel.clone() };
            let handle = match client.restore(pool.owner, kernel, binary, step) {
                Err(JobAbort::Refused(finding)) => {
                    self.failures.push((tier, JobFailure { finding, lost_worker: false }));
                    continue;
                }
                other => other?,
            };
            self.progress.tier = tier;
            self.drop_below(client, pool, tier);
            let handle = std::mem::replace(&mut self.handle, handle);
            client.order(pool.owner, &Request::Forget { handle }, step)?;
        }
        pool.advance(client)
    }

    pub fn drop_below(&mut self, client: &mut AgentClient, pool: &mut WorkerPool, tier: usize) {
        self.ready.retain(|(other, _)| *other >= tier);
        for (_, job) in self.pending.extract_if(.., |(other, _)| *other < tier) {
            self.progress.started += u64::from(!pool.is_queued(job));
            pool.cancel(client, job);
        }
    }

    pub fn count_call(&mut self) {
        self.progress.calls[self.progress.tier] += 1;
    }
}
