//! Serves the library's `Pool`: a parent that owns the workers, and holds the kernels to be called.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::artifact::EncodedArtifact;
use crate::case::PARENT;
use crate::keeper::Perform;
use crate::keeper::{Context, JobAbort};
use crate::model::{Finding, Kernel, Start, StepRef};
use crate::protocol::{Handle, Job, Request};
use crate::subject::Launch;
use crate::targets::agents::{
    AgentClient, Built, JobFailure, Limits, Swap, SwapProgress, WorkerPool,
};

#[derive(Debug, Serialize, Deserialize)]
pub struct PoolJob {
    pub launch: Launch,
    pub start: Start,
    pub workers: usize,
    pub timeout: Duration,
    pub trace: bool,
}

impl Job for PoolJob {
    const NAME: &str = "pool";
    /// Each update is a [`Response`], whose content has the type that its call names. The first
    /// comes unasked, with the subject's `Identity` and `Traits`.
    type Update = serde_json::Value;
    /// The fault of the parent, which alone ends a pool while its runner lives.
    type Output = Box<Finding>;
}

/// The error is one that the subject reported, after which the pool goes on.
pub type Response<T> = Result<T, Box<Finding>>;

#[derive(Debug, Serialize, Deserialize)]
pub enum Call {
    /// Queues a compile under the caller's own number, and gets no response.
    Submit(u64, Box<Kernel>),
    /// Gets the number and the [`Built`] of the next compile to end.
    Next,
    /// Gets [`KernelNews`].
    OnKernel(KernelCall),
    /// Drops a kernel, and gets no response.
    Forget(Handle),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum KernelCall {
    /// An artifact, and whether its binary suits the subject.
    Load(Box<EncodedArtifact>, bool),
    OpenSwap(Box<Kernel>),
    Run(Handle),
    Wait(Handle),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct KernelNews {
    pub handle: Handle,
    pub result: Option<String>,
    /// For a swap, its progress and the tiers that have failed since the last news.
    pub progress: SwapProgress,
    pub failures: Vec<(usize, JobFailure)>,
}

struct Server<'a> {
    client: AgentClient<'a>,
    pool: WorkerPool,
    tiers: usize,
    /// The caller's number for each job of ours that it submitted.
    jobs: HashMap<u64, u64>,
    swaps: BTreeMap<Handle, Swap>,
}

impl Perform for PoolJob {
    fn perform(&self, context: &mut Context) -> Result<Box<Finding>, JobAbort> {
        context.tracer.reset(self.trace);
        let Err(abort) = serve(self, context);
        match abort {
            JobAbort::Finding(finding) | JobAbort::Refused(finding) => Ok(finding),
            other => Err(other),
        }
    }
}

fn serve(job: &PoolJob, context: &mut Context) -> Result<std::convert::Infallible, JobAbort> {
    // Importing a large framework may take longer than its jobs are allowed.
    let load = job.timeout.max(Duration::from_secs(60));
    let limits = Limits { load, ..Limits::default().map(|_| job.timeout) };
    let (mut client, command) = AgentClient::new(context, &job.launch, job.start, limits)?;
    client.tree.may_rest = true;
    let (owner, step) = (client.open(command, true)?, &StepRef::implicit(PARENT, "load"));
    let start_worker =
        |client: &mut AgentClient| WorkerPool::open(client, owner, job.workers, step);
    // Workers that load the subject for themselves do so while the parent does.
    let early = (job.start != Start::Fork).then(|| start_worker(&mut client)).transpose()?;
    let (identity, traits) = (client.load(owner, step)?, client.describe(owner, step)?);
    let pool = early.map_or_else(|| start_worker(&mut client), Ok)?;
    let (jobs, swaps, tiers) = (HashMap::new(), BTreeMap::new(), traits.tiers.len());
    let mut server = Server { client, pool, tiers, jobs, swaps };
    server.respond(Ok((identity, traits)))?;
    loop {
        server.pool.advance(&mut server.client)?;
        match server.client.tree.runner.take()? {
            Some(call) => server.answer(call)?,
            None => server.pool.wait(&mut server.client)?,
        }
    }
}

fn in_parent(text: &str) -> StepRef {
    StepRef::implicit(PARENT, text)
}

impl Server<'_> {
    fn respond(&mut self, result: Result<impl Serialize, JobAbort>) -> Result<(), JobAbort> {
        let response: Response<_> = match result {
            Err(JobAbort::Refused(finding)) => Err(finding),
            other => Ok(other?),
        };
        Ok(self.client.tree.runner.update(response)?)
    }

    fn answer(&mut self, call: Call) -> Result<(), JobAbort> {
        let Server { client, pool, swaps, .. } = self;
        match call {
            Call::Submit(theirs, kernel) => {
                let step = in_parent(&format!("compile {}", kernel.name));
                self.jobs.insert(pool.submit(client, *kernel, &step), theirs);
                Ok(())
            }
            Call::Next => {
                let next = self.next();
                self.respond(next)
            }
            Call::OnKernel(call) => {
                let news = self.on_kernel(call);
                self.respond(news)
            }
            Call::Forget(name) => {
                let handle = swaps.remove(&name).map_or(name, |mut swap| {
                    swap.drop_below(client, pool, usize::MAX);
                    swap.handle
                });
                match client.order(pool.owner, &Request::Forget { handle }, &in_parent("drop")) {
                    Err(JobAbort::Refused(_)) => Ok(()),
                    other => other,
                }
            }
        }
    }

    fn on_kernel(&mut self, call: KernelCall) -> Result<KernelNews, JobAbort> {
        let Server { client, pool, swaps, .. } = self;
        let (handle, result) = match call {
            KernelCall::Load(artifact, suits) => {
                (client.revive(pool.owner, &artifact.open(), suits, &in_parent("load"))?, None)
            }
            KernelCall::OpenSwap(kernel) => {
                let step = in_parent(&format!("compile {}", kernel.name));
                let swap = Swap::open(client, pool, *kernel, self.tiers, &step)?;
                let name = swap.handle;
                swaps.insert(name, swap);
                (name, None)
            }
            KernelCall::Run(name) => {
                let mut handle = name;
                if let Some(swap) = swaps.get_mut(&name) {
                    swap.upgrade(client, pool, &in_parent("call"))?;
                    swap.count_call();
                    handle = swap.handle;
                }
                (name, client.run(pool.owner, handle, &in_parent("call"))?)
            }
            KernelCall::Wait(name) => {
                swaps.get_mut(&name).map_or(Ok(()), |swap| swap.wait(client, pool))?;
                (name, None)
            }
        };
        let news = |swap: &mut Swap| (swap.progress(pool), std::mem::take(&mut swap.failures));
        let (progress, failures) = swaps.get_mut(&handle).map(news).unwrap_or_default();
        Ok(KernelNews { handle, result, progress, failures })
    }

    /// The caller asks only while it has a job outstanding.
    fn next(&mut self) -> Result<(u64, Built), JobAbort> {
        loop {
            self.pool.advance(&mut self.client)?;
            let ended =
                self.pool.done.iter().find_map(|(job, _)| self.jobs.remove_entry(&job.number));
            if let Some((theirs, (_, built))) =
                ended.and_then(|(ours, theirs)| Some((theirs, self.pool.take(ours)?)))
            {
                return Ok((theirs, built));
            }
            self.pool.wait(&mut self.client)?;
        }
    }
}
