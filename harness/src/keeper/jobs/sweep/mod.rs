//! One pass of a sweep: a second thread compiles, and at each lock site the first one forks a child
//! that compiles too. `docs/sweep.md` gives the method.

mod children;

use std::collections::HashSet;
use std::time::{Duration, Instant};

use nix::unistd::Pid;
use serde::{Deserialize, Serialize};

use crate::case::PARENT;
use crate::faults::locks::fork_stall::{self, ForkStall, Stall};
use crate::faults::locks::{Choice, LockTrap, TrapState};
use crate::keeper::abort::JobAbort;
use crate::keeper::agents::{AgentClient, AgentId, Limits};
use crate::keeper::context::Context;
use crate::keeper::process_limit;
use crate::model::{Finding, Kernel, Site, SiteProgress, Start, StepRef};
use crate::protocol::{Job, Request};
use crate::subject::Launch;
use crate::sys::proc;
use children::Child;

/// The warm-up compiles variant 0. Each child has a later one, so that no cache answers for it.
const PARENTS_VARIANT: u32 = 1;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SweepJob {
    pub launch: Launch,
    pub kernels: Vec<Kernel>,
    pub limits: Limits,
    /// The control's slowest compile.
    pub usual_compile: Duration,
    pub cold: bool,
    pub choice: Choice,
    /// Only in the first pass does the child of the unaimed fork compile.
    pub is_first: bool,
    /// A first compile runs hundreds of one-time initialisers. Only so many of each kind are tried.
    pub initialisers: usize,
    /// How many children compile at once.
    pub jobs: usize,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Swept {
    /// A fault that belongs to no site: a fork with no compile under way fails, or the compile does.
    pub unaimed: Option<Finding>,
    /// The pass ended early, as the parent failed at a site.
    pub is_cut_short: bool,
    /// The id of every site that was reached, in order.
    pub reached: Vec<String>,
}

struct Sweeper<'a> {
    job: &'a SweepJob,
    client: AgentClient<'a>,
    parent: AgentId,
    children: Vec<Child>,
    /// The children that have passed so far, and wait for the parent's compile to end.
    resting: Vec<Child>,
    /// How long the unaimed fork took.
    usual_fork: Duration,
    /// The site at which the parent is forking.
    forking_at: Option<usize>,
    /// The ids of the sites that the runner has been sent.
    sent: HashSet<String>,
}

impl Job for SweepJob {
    const NAME: &str = "sweep";
    /// A site, as soon as it is judged.
    type Update = Site;
    type Output = Swept;
}

pub fn perform(job: &SweepJob, context: &mut Context) -> Result<Swept, JobAbort> {
    context.tracer.reset(true);
    let (mut client, command) = AgentClient::new(context, &job.launch, Start::Fork, job.limits)?;
    let parent = client.open(command, false)?;
    if let Some(why) = &client.supervisor.tracer.table.untraced {
        return Err(JobAbort::Failed(format!("a sweep needs ptrace, and {why}")));
    }
    let mut sweeper = Sweeper {
        job,
        client,
        parent,
        children: Vec::new(),
        resting: Vec::new(),
        usual_fork: Duration::ZERO,
        forking_at: None,
        sent: HashSet::new(),
    };
    let mut swept = Swept::default();
    let performed = sweeper.perform();
    if let Err(JobAbort::Finding(finding) | JobAbort::Refused(finding)) = &performed {
        process_limit::rule_out(finding)?;
    }
    match (performed, sweeper.forking_at) {
        (Err(JobAbort::Finding(finding) | JobAbort::Refused(finding)), Some(site)) => {
            sweeper.site(site).finding = Some(*finding);
            sweeper.send(site)?;
            swept.is_cut_short = true;
        }
        (Err(JobAbort::Finding(finding) | JobAbort::Refused(finding)), None) => {
            swept.unaimed = Some(*finding)
        }
        (other, _) => other?,
    }
    let Sweeper { client: AgentClient { supervisor, .. }, sent, .. } = sweeper;
    let trap = supervisor.tracer.observer::<LockTrap>();
    let sites = trap.map_or_else(Vec::new, |trap| trap.index.sites.clone());
    for mut site in sites.into_iter().filter(|site| site.is_reached && job.choice.covers(&site.id))
    {
        swept.reached.push(site.id.clone());
        if !sent.contains(&site.id) {
            // The child of this site was not judged.
            if matches!(site.progress, SiteProgress::Tried | SiteProgress::Unsure) {
                site.progress = SiteProgress::Missed;
            }
            supervisor.runner.update(site)?;
        }
    }
    Ok(swept)
}

fn in_parent(text: &str) -> StepRef {
    StepRef::implicit(PARENT, text)
}

impl Sweeper<'_> {
    fn trap(&mut self) -> &mut LockTrap {
        self.client
            .supervisor
            .tracer
            .observer()
            .expect("the trap is set before any site is reached")
    }

    fn site(&mut self, index: usize) -> &mut Site {
        &mut self.trap().index.sites[index]
    }

    fn pid(&self) -> Pid {
        self.client.supervisor.agents[self.parent].pid.expect("the parent has started")
    }

    fn send(&mut self, site: usize) -> Result<(), JobAbort> {
        let site = self.site(site).clone();
        self.sent.insert(site.id.clone());
        Ok(self.client.supervisor.runner.update(site)?)
    }

    fn perform(&mut self) -> Result<(), JobAbort> {
        self.client.direct_background(self.parent, &Request::ExposeLocks, &in_parent("load"))?;
        self.client.load(self.parent, &in_parent("load"))?;
        for kernel in self.job.kernels.iter().filter(|_| !self.job.cold) {
            let step = &in_parent(&format!("compile {}", kernel.name));
            self.client.compile(self.parent, kernel.clone().with_variant(0), step)?;
        }
        self.fork_unaimed()?;
        self.set_trap()?;
        self.job.kernels.iter().try_for_each(|kernel| self.sweep_kernel(kernel))?;
        while !(self.children.is_empty() && self.resting.is_empty()) {
            self.wake_resting()?;
            self.client.supervisor.turn()?;
            self.tend()?;
        }
        Ok(())
    }

    fn set_trap(&mut self) -> Result<(), JobAbort> {
        let (pid, tracer) = (self.pid(), &mut *self.client.supervisor.tracer);
        let trap = tracer.halt(pid).and_then(|main| {
            let trap = LockTrap::new(pid, &main, self.job.choice.clone(), self.job.initialisers);
            tracer.resume(main);
            trap
        });
        let why = "cannot set a breakpoint on `pthread_mutex_lock` in the subject's process";
        tracer.observe(trap.ok_or(JobAbort::Failed(why.to_owned()))?);
        Ok(())
    }

    /// Has the second thread compile a kernel, and forks at each new site on its way.
    fn sweep_kernel(&mut self, kernel: &Kernel) -> Result<(), JobAbort> {
        // A compile is far slower under breakpoints, so it is silence that is bounded first.
        const SLOWDOWN: u32 = 100;
        let name = &kernel.name;
        let (step, limit) =
            (&in_parent(&format!("compile {name} on a second thread")), self.job.limits.compile);
        let tid = self.client.start_background(
            self.parent,
            kernel.clone().with_variant(PARENTS_VARIANT),
            false,
            step,
        )?;
        self.trap().release();
        self.client.supervisor.post(self.parent, &Request::ResumeBackground, step, limit)?;
        self.await_parent(None)?;
        self.client.supervisor.reply(self.parent)?;
        let mut resumed = Instant::now();
        let is_done = loop {
            self.tend()?;
            let LockTrap { state, last_hit, .. } = *self.trap();
            let silence = if matches!(state, TrapState::Parked(..)) {
                Duration::ZERO
            } else {
                resumed.max(last_hit).elapsed()
            };
            // A child may wait for a file that the parent has locked, and be healthy. A parent that is
            // silent may be waiting for one that a child has inherited.
            if silence < limit / 2 {
                self.restart_deadlines();
            } else {
                self.wake_resting()?;
            }
            match state {
                TrapState::Parked(site) if self.has_room() => {
                    self.fork_at(site, name)?;
                    resumed = Instant::now();
                }
                // The children may all be waiting for this thread, so the site is left for another pass.
                TrapState::Parked(..) if self.is_crowded() => self.trap().abandon(),
                TrapState::Parked(..) => {}
                _ if proc::living_name(tid).is_none() => break true,
                _ if silence > limit * 3 || resumed.elapsed() > limit * SLOWDOWN => {
                    break false;
                }
                _ => {}
            }
            self.client.supervisor.turn()?;
        };
        self.trap().state = TrapState::Off;
        self.client.direct_background(self.parent, &Request::JoinBackground, step)?;
        let why = "its compile is too slow under breakpoints; raise `--timeout`";
        if is_done { Ok(()) } else { Err(JobAbort::Failed(why.to_owned())) }
    }

    fn fork_at(&mut self, site: usize, kernel: &str) -> Result<(), JobAbort> {
        let (step, limit) =
            (&in_parent("fork"), self.job.limits.load + fork_stall::patience(self.usual_fork) * 2);
        let stack = self.trap().parked_stack();
        (self.site(site).holder, self.forking_at) = (stack, Some(site));
        let agent = self.client.supervisor.post_start(
            self.parent,
            &format!("child {site}"),
            true,
            step,
            limit,
        )?;
        if let Some(stall) = self.await_parent(Some(site))? {
            let is_held = self.trap().is_held_by_forker();
            fork_stall::judge(self.site(site), stall, is_held);
        }
        self.client.supervisor.admit(self.parent, agent, true, step, limit)?;
        self.adopt(agent, site, kernel);
        self.forking_at = None;
        self.trap().release();
        Ok(())
    }

    /// Waits for the main thread's answer. Returns why the parked thread first made way for it, if it did.
    fn await_parent(&mut self, site: Option<usize>) -> Result<Option<Stall>, JobAbort> {
        let lock = site.and_then(|site| self.site(site).address);
        let (mut watch, mut first) = (ForkStall::new(self.pid(), lock, self.usual_fork), None);
        while self.client.supervisor.agents[self.parent].reply.is_none() {
            if matches!(self.trap().state, TrapState::Parked(..))
                && let Some(stall) = watch.stall()
            {
                first.get_or_insert(stall);
                self.trap().let_yield(stall);
            }
            self.client.supervisor.turn()?;
        }
        if first.is_some() && site.is_none() {
            self.trap().abandon();
        }
        Ok(first)
    }
}
