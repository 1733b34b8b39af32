//! One pass of a sweep: a second thread compiles, and at each lock site the first one forks a child
//! that compiles too. `docs/sweep.md` gives the method.

mod children;
mod state;

use std::collections::HashSet;
use std::time::{Duration, Instant};

use nix::unistd::Pid;

use super::job::{SweepJob, Swept};
use crate::checks::sweep::locks::fork_stall::{self, ForkStall, Stall};
use crate::checks::sweep::locks::{LockTrap, TrapState};
use crate::checks::sweep::site::{Site, SiteProgress};
use crate::keeper::Perform;
use crate::keeper::{Context, JobAbort, process_limit};
use crate::model::{Kernel, Start};
use crate::protocol::Request;
use crate::sys::proc;
use crate::targets::agents::{AgentClient, AgentName};
use state::{PARENTS_VARIANT, Sweeper, in_parent};

impl Perform for SweepJob {
    fn perform(&self, context: &mut Context) -> Result<Swept, JobAbort> {
        context.tracer.reset(true);
        let (mut client, command) =
            AgentClient::new(context, &self.launch, Start::Fork, self.limits)?;
        let parent = client.open(command, false)?;
        if let Some(why) = &client.tree.tracer.table.untraced {
            return Err(JobAbort::Failed(format!("a sweep needs ptrace, and {why}")));
        }
        let mut sweeper = Sweeper {
            job: self,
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
        let Sweeper { client: AgentClient { tree, .. }, sent, .. } = sweeper;
        swept.gaps = tree.tracer.take_gaps();
        let trap = tree.tracer.observer::<LockTrap>();
        let sites = trap.map_or_else(Vec::new, |trap| trap.index.sites.clone());
        for mut site in
            sites.into_iter().filter(|site| site.is_reached && self.choice.covers(&site.id))
        {
            swept.reached.push(site.id.clone());
            if !sent.contains(&site.id) {
                // The child of this site was not judged.
                if matches!(site.progress, SiteProgress::Tried | SiteProgress::Unsure) {
                    site.progress = SiteProgress::Missed;
                }
                tree.runner.update(site)?;
            }
        }
        Ok(swept)
    }
}

impl Sweeper<'_> {
    fn trap(&mut self) -> &mut LockTrap {
        self.client.tree.tracer.observer().expect("the trap is set before any site is reached")
    }

    fn site(&mut self, index: usize) -> &mut Site {
        &mut self.trap().index.sites[index]
    }

    fn pid(&self) -> Pid {
        self.client.tree.agents[self.parent].pid.expect("the parent has started")
    }

    fn send(&mut self, site: usize) -> Result<(), JobAbort> {
        let site = self.site(site).clone();
        self.sent.insert(site.id.clone());
        Ok(self.client.tree.runner.update(site)?)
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
            self.client.tree.turn()?;
            self.tend()?;
        }
        Ok(())
    }

    fn set_trap(&mut self) -> Result<(), JobAbort> {
        let (pid, tracer) = (self.pid(), &mut *self.client.tree.tracer);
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
        self.client.tree.post(self.parent, &Request::ResumeBackground, step, limit)?;
        self.await_parent(None)?;
        self.client.tree.reply(self.parent)?;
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
            self.client.tree.turn()?;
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
        let agent = self.client.tree.post_start(
            self.parent,
            AgentName::numbered("child", site),
            true,
            step,
            limit,
        )?;
        if let Some(stall) = self.await_parent(Some(site))? {
            let is_held = self.trap().is_held_by_forker();
            fork_stall::judge(self.site(site), stall, is_held);
        }
        self.client.tree.admit(self.parent, agent, true, step, limit)?;
        self.adopt(agent, site, kernel);
        self.forking_at = None;
        self.trap().release();
        Ok(())
    }

    /// Waits for the main thread's answer. Returns why the parked thread first made way for it, if it did.
    fn await_parent(&mut self, site: Option<usize>) -> Result<Option<Stall>, JobAbort> {
        let lock = site.and_then(|site| self.site(site).address);
        let (mut watch, mut first) = (ForkStall::new(self.pid(), lock, self.usual_fork), None);
        while self.client.tree.agents[self.parent].reply.is_none() {
            if matches!(self.trap().state, TrapState::Parked(..))
                && let Some(stall) = watch.stall()
            {
                first.get_or_insert(stall);
                self.trap().let_yield(stall);
            }
            self.client.tree.turn()?;
        }
        if first.is_some() && site.is_none() {
            self.trap().abandon();
        }
        Ok(first)
    }
}
