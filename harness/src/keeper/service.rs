//! Serves the library's `WorkerPool`: a parent that owns the workers, and holds the kernels to be called.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::company::{Company, Limits};
use super::lifeline::Lifeline;
use super::pool::{Built, JobFailure, WorkerPool};
use super::scratch::Scratch;
use super::stage::Stage;
use super::swap::{Swap, SwapProgress};
use super::tree::Tree;
use super::{Answer, JobAbort, Order};
use crate::artifact::EncodedArtifact;
use crate::case::PARENT;
use crate::diagnosis::Libraries;
use crate::model::{Identity, Kernel, Start, StepRef, Traits};
use crate::protocol::{Handle, Request};
use crate::subject::Launch;

#[derive(Debug, Serialize, Deserialize)]
pub struct Service {
    pub launch: Launch,
    pub start: Start,
    pub workers: usize,
    pub timeout: Duration,
    pub trace: bool,
}

/// Each gets one response, but for `Submit` and `Forget`, which get none.
#[derive(Debug, Serialize, Deserialize)]
pub enum Call {
    /// With the caller's own number for the job.
    Submit(u64, Kernel),
    Next,
    /// Whether its binary suits the subject.
    Load(EncodedArtifact, bool),
    OpenSwap(Kernel),
    Run(Handle),
    Wait(Handle),
    Forget(Handle),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Response {
    Opened(Identity, Traits),
    Built(u64, Built),
    /// A kernel to call, its last result, and for a swap its progress and the tiers that just failed.
    Kernel {
        handle: Handle,
        result: Option<String>,
        progress: SwapProgress,
        failures: Vec<(usize, JobFailure)>,
    },
}

struct Server<'a> {
    company: Company<'a>,
    pool: WorkerPool,
    tiers: usize,
    /// The caller's number for each job of ours that it submitted.
    jobs: HashMap<u64, u64>,
    swaps: BTreeMap<Handle, Swap>,
}

/// Ends only with the runner, or with a fault of the parent.
pub fn serve(
    service: &Service,
    lifeline: &mut Lifeline,
    scratch: &mut Scratch,
    libraries: &mut Libraries,
) -> Result<Answer, JobAbort> {
    let stage = Stage::new(Tree::new(service.trace, libraries), lifeline, false);
    // Importing a large framework may take longer than its jobs are allowed.
    let load = service.timeout.max(Duration::from_secs(60));
    let limits = Limits { load, ..Limits::default().map(|_| service.timeout) };
    let (mut company, command) =
        Company::new(stage, scratch, &service.launch, service.start, limits)?;
    let (owner, place) = (company.open(command, true)?, &StepRef::implicit(PARENT, "load"));
    let hire = |company: &mut Company| WorkerPool::open(company, owner, service.workers, place);
    // Workers that load the subject for themselves do so while the parent does.
    let early = (service.start != Start::Fork).then(|| hire(&mut company)).transpose()?;
    let (identity, traits) = (company.load(owner, place)?, company.describe(owner, place)?);
    let pool = early.map_or_else(|| hire(&mut company), Ok)?;
    let (jobs, swaps, tiers) = (HashMap::new(), BTreeMap::new(), traits.tiers.len());
    let mut server = Server { company, pool, tiers, jobs, swaps };
    server.respond(Answer::Response(Box::new(Response::Opened(identity, traits))))?;
    loop {
        server.pool.advance(&mut server.company)?;
        let Some(Order::Call(call)) = server.company.stage.lifeline().take_order() else {
            server.pool.wait(&mut server.company)?;
            continue;
        };
        let expects_response = !matches!(*call, Call::Submit(..) | Call::Forget(_));
        match server.answer(*call) {
            Ok(Some(response)) => server.respond(Answer::Response(Box::new(response)))?,
            Err(JobAbort::Refused(finding)) if expects_response => {
                server.respond(Answer::Refused(finding))?
            }
            Ok(None) | Err(JobAbort::Refused(_)) => {}
            Err(halt) => return Err(halt),
        }
    }
}

impl Server<'_> {
    fn respond(&mut self, answer: Answer) -> Result<(), JobAbort> {
        Ok(self.company.stage.lifeline().send(&answer)?)
    }

    fn answer(&mut self, call: Call) -> Result<Option<Response>, JobAbort> {
        let Server { company, pool, swaps, .. } = self;
        let place = |text: &str| StepRef::implicit(PARENT, text);
        let (handle, result) = match call {
            Call::Submit(theirs, kernel) => {
                let place = place(&format!("compile {}", kernel.name));
                self.jobs.insert(pool.submit(company, kernel, &place), theirs);
                return Ok(None);
            }
            Call::Next => return self.next().map(Some),
            Call::Load(parcel, suits) => {
                (company.revive(pool.owner, &parcel.open(), suits, &place("load"))?, None)
            }
            Call::OpenSwap(kernel) => {
                let place = place(&format!("compile {}", kernel.name));
                let swap = Swap::open(company, pool, kernel, self.tiers, &place)?;
                let name = swap.handle;
                swaps.insert(name, swap);
                (name, None)
            }
            Call::Run(name) => {
                let mut handle = name;
                if let Some(swap) = swaps.get_mut(&name) {
                    swap.upgrade(company, pool, &place("call"))?;
                    swap.count_call();
                    handle = swap.handle;
                }
                (name, company.run(pool.owner, handle, &place("call"))?)
            }
            Call::Wait(name) => {
                swaps.get_mut(&name).map_or(Ok(()), |swap| swap.wait(company, pool))?;
                (name, None)
            }
            Call::Forget(name) => {
                let handle = swaps.remove(&name).map_or(name, |mut swap| {
                    swap.drop_below(company, pool, usize::MAX);
                    swap.handle
                });
                return company
                    .order(pool.owner, &Request::Forget { handle }, &place("drop"))
                    .map(|()| None);
            }
        };
        let news = |swap: &mut Swap| (swap.progress(pool), std::mem::take(&mut swap.failures));
        let (progress, failures) = swaps.get_mut(&handle).map(news).unwrap_or_default();
        Ok(Some(Response::Kernel { handle, result, progress, failures }))
    }

    /// The caller asks only while it has a job outstanding.
    fn next(&mut self) -> Result<Response, JobAbort> {
        loop {
            self.pool.advance(&mut self.company)?;
            let ended =
                self.pool.done.iter().find_map(|(job, _)| self.jobs.remove_entry(&job.number));
            if let Some((theirs, (_, built))) =
                ended.and_then(|(ours, theirs)| Some((theirs, self.pool.take(ours)?)))
            {
                return Ok(Response::Built(theirs, built));
            }
            self.pool.wait(&mut self.company)?;
        }
    }
}
