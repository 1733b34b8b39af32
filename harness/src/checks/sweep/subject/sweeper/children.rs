//! The children of a sweep, which compile while the parent goes on to the next site.

use std::time::{Duration, Instant};

use super::state::{Child, PARENTS_VARIANT, Sweeper, in_parent};
use crate::keeper::{JobAbort, process_limit};
use crate::model::{Finding, KernelId, Start, StepRef, result};
use crate::protocol::{Handle, Reply, Request};
use crate::sys::proc;
use crate::targets::agents::AgentId;

const UNAIMED_VARIANT: u32 = PARENTS_VARIANT + 1;
const CHILD_LIMIT: usize = 64;
/// How many usual compiles of processor time a child may use.
const SPIN_SLACK: u32 = 10;
const CHILD: &str = "child";
/// None that a child inherits.
const HANDLE: Handle = Handle::MAX;

impl Sweeper<'_> {
    /// Forks with no compile under way. If that fails, every site would, and none is to blame.
    pub(super) fn fork_unaimed(&mut self) -> Result<(), JobAbort> {
        let began = Instant::now();
        let agent = self.client.start_child(self.parent, CHILD, Start::Fork, &in_parent("fork"))?;
        self.usual_fork = began.elapsed();
        for kernel in self.job.kernels.iter().filter(|_| self.job.is_first) {
            let step = |verb| StepRef::implicit(CHILD, &format!("{verb} {}", kernel.name));
            let handle = self.client.compile(
                agent,
                kernel.clone().with_variant(UNAIMED_VARIANT),
                &step("compile"),
            )?;
            if !self.job.launch.launches() {
                self.client.run(agent, handle, &step("run"))?;
            }
        }
        self.client.tree.retire(agent);
        // A first compile also finds the cache empty.
        if self.job.cold {
            self.client.scratch.folder("cache")?;
        }
        Ok(())
    }

    pub(super) fn adopt(&mut self, agent: AgentId, site: usize, kernel: &str) {
        self.client.tree.agents[agent].expendable = true;
        let id = KernelId {
            name: kernel.to_owned(),
            variant: UNAIMED_VARIANT + 1 + site as u32,
            tier: None,
        };
        self.children.push(Child {
            agent,
            site,
            id,
            born: Instant::now(),
            spins: false,
            has_compiled: false,
        });
    }

    /// Whether a core is free. A child that is long overdue may be waiting for the parent.
    pub(super) fn has_room(&self) -> bool {
        let overdue = self.job.usual_compile * 2 + Duration::from_millis(50);
        let busy = self.children.iter().filter(|child| child.born.elapsed() < overdue);
        busy.count() < self.job.jobs && !self.is_crowded()
    }

    pub(super) fn is_crowded(&self) -> bool {
        self.children.len() >= CHILD_LIMIT
    }

    /// Has children compile the very kernel that was under way at their fork, as a lock may belong to
    /// one kernel. Any earlier, and their entry in the cache could cut the parent's compile short.
    pub(super) fn wake_resting(&mut self) -> Result<(), JobAbort> {
        while self.has_room()
            && let Some(mut child) = self.resting.pop()
        {
            (child.id.variant, child.born) = (PARENTS_VARIANT, Instant::now());
            self.post(&child, "compile", &self.compile(&child.id))?;
            self.children.push(child);
        }
        Ok(())
    }

    fn post(&mut self, child: &Child, verb: &str, request: &Request) -> Result<(), JobAbort> {
        let step = &StepRef::implicit(CHILD, &format!("{verb} {}", child.id.name));
        self.client.tree.post(child.agent, request, step, self.job.limits.compile)
    }

    /// Starts their deadlines anew, except for those that spin.
    pub(super) fn restart_deadlines(&mut self) {
        for child in &self.children {
            let task = self.client.tree.agents[child.agent].task.as_mut();
            if let Some(task) = task.filter(|_| !child.spins) {
                task.clock.began = Instant::now();
            }
        }
    }

    /// A child that has computed for far longer than any compile spins on a lock, and takes a core
    /// from the others. Its deadline is cut short.
    fn cut_short_if_spinning(&mut self, child: &mut Child) {
        let most = (self.job.usual_compile * SPIN_SLACK).max(self.job.limits.compile / 10);
        let process = &mut self.client.tree.agents[child.agent];
        if !child.spins
            && child.born.elapsed() > most
            && let Some((pid, task)) = process.pid.zip(process.task.as_mut())
            && !child.has_compiled
            && proc::main_thread_time(pid) > most
        {
            (task.clock.limit, child.spins) = (task.clock.limit.min(most), true);
        }
    }

    /// Gives each child its next request, and reports the sites of those that are done.
    pub(super) fn tend(&mut self) -> Result<(), JobAbort> {
        for mut child in std::mem::take(&mut self.children) {
            self.cut_short_if_spinning(&mut child);
            let finding = match self.advance(&mut child) {
                Ok(false) => {
                    self.children.push(child);
                    continue;
                }
                Ok(true)
                    if child.id.variant != PARENTS_VARIANT && self.resting.len() < CHILD_LIMIT =>
                {
                    self.resting.push(child);
                    continue;
                }
                Ok(true) => None,
                Err(JobAbort::Refused(finding)) => Some(as_child(*finding)),
                Err(other) => return Err(other),
            };
            finding.iter().try_for_each(process_limit::rule_out)?;
            self.client.tree.retire(child.agent);
            self.site(child.site).finding = finding;
            self.send(child.site)?;
        }
        Ok(())
    }

    /// Gives a child its next request. Returns whether the child has passed.
    fn advance(&mut self, child: &mut Child) -> Result<bool, JobAbort> {
        let tree = &mut self.client.tree;
        child.has_compiled |= matches!(tree.agents[child.agent].reply, Some(Reply::Done));
        let Child { agent, id, .. } = &*child;
        if let Some(finding) = tree.agents[*agent].failure.take() {
            return Err(JobAbort::Refused(finding));
        }
        match tree.take_reply(*agent).transpose().map_err(JobAbort::Refused)? {
            None => return Ok(false),
            Some(Reply::Ready) => self.post(child, "compile", &self.compile(id))?,
            // A forked child cannot launch on the GPU, at any site.
            Some(Reply::Done) if id.variant != PARENTS_VARIANT && !self.job.launch.launches() => {
                self.post(child, "run", &Request::Run { handle: HANDLE })?;
            }
            Some(Reply::Ran { result: Some(result) }) => {
                self.site(child.site).result = Some((id.clone(), result::condense(result)));
                return Ok(true);
            }
            Some(_) => return Ok(true),
        }
        Ok(false)
    }

    fn compile(&self, id: &KernelId) -> Request {
        let kernel = self.job.kernels.iter().find(|kernel| kernel.name == id.name);
        let kernel = kernel.expect("a child compiles a kernel of the job").clone();
        Request::Compile { kernel: kernel.with_variant(id.variant), handle: HANDLE }
    }
}

fn as_child(finding: Finding) -> Finding {
    Finding { process: CHILD.to_owned(), ..finding }
}
