//! The steps that order, kill or undo a compile's operations on the cache, each by the run's plan.

use std::time::Duration;

use super::state::{Interpreter, ProcessState, Racer, step_ref};
use crate::cache::roots::Roots;
use crate::cache::{FaultPlan, Names, Operation, Scheduler};
use crate::case::Step;
use crate::checks::cases::conclusion::Sighting;
use crate::checks::cases::job::StepPlan;
use crate::keeper::JobAbort;
use crate::model::{KernelId, Observation, StepRef};
use crate::protocol::{Handle, Request};
use crate::sys::calls::Verb;
use crate::sys::files;
use crate::targets::agents::AgentId;

impl<'a> Interpreter<'a> {
    fn scheduler(&mut self) -> &mut Scheduler {
        self.client.tree.tracer.observer().expect("a case with these steps has a scheduler")
    }

    fn plan_of(&self, step: &StepRef, id: &KernelId) -> Option<FaultPlan> {
        let is_ours = |it: &&StepPlan| Some(it.step) == step.number && it.id == *id;
        self.job.plans.iter().find(is_ours).map(|it| it.plan.clone())
    }

    /// Makes these agents the ranks of a new scheduler.
    fn schedule(&mut self, agents: &[AgentId], plan: FaultPlan) -> Result<(), JobAbort> {
        // One control cannot show which names are random, so no name counts.
        let mut scheduler =
            Scheduler::new(Roots::of(&self.client.scratch.path("cache")?)?, plan, Names::none());
        let tree = &mut self.client.tree;
        for &agent in agents {
            scheduler.add_rank(tree.agents[agent].pid.expect("the agent has started"));
        }
        tree.tracer.remove_observer::<Scheduler>();
        tree.tracer.observe(scheduler);
        Ok(())
    }

    /// Compiles, and also returns the operations on the cache that this took.
    pub(super) fn compile_in_view(
        &mut self,
        agent: AgentId,
        id: &KernelId,
        step: &StepRef,
    ) -> Result<(Handle, Vec<Operation>), JobAbort> {
        self.schedule(&[agent], FaultPlan::default())?;
        let handle = self.compile(agent, id, step)?;
        self.scheduler().end_ranks();
        let log = self.scheduler().take_log();
        self.measured.lacks_operations |= log.unrecorded > 0;
        Ok((handle, log.operations))
    }

    /// A control's compile, whose operations the plans are made from.
    pub(super) fn note_operations(
        &mut self,
        agent: AgentId,
        id: &KernelId,
        step: &StepRef,
    ) -> Result<(), JobAbort> {
        let (handle, operations) = self.compile_in_view(agent, id, step)?;
        self.measured.operations.push((id.clone(), operations));
        self.check(agent, id, handle, true, step)
    }

    /// Notes, for a finding to say, what was done when a compile had made these operations.
    fn note_circumstance(&mut self, what: &str, earlier: &[Operation]) {
        let changes = Vec::from_iter(earlier.iter().filter(|it| it.is_change));
        let Some(last) = changes.last() else {
            self.circumstance = Some(format!("{what} before its first write to the cache"));
            return;
        };
        let doing = match last.verb {
            Verb::Write | Verb::Truncate => "writing to",
            Verb::Rename => "renaming to",
            Verb::Unlink | Verb::Rmdir => "removing",
            _ => "creating",
        };
        let (count, file) = (changes.len(), &last.path);
        self.circumstance =
            Some(format!("{what} at write {count} to the cache, after {doing} `{file}`"));
        let size: u64 = changes.iter().filter(|it| it.path == *file).map(|it| it.bytes).sum();
        let is_partial = matches!(last.verb, Verb::Open | Verb::Write)
            && self.job.cache_entries.iter().any(|(entry, whole)| entry == file && size < *whole);
        self.observation = is_partial.then(|| Observation::WrittenInPlace(file.clone()));
    }

    fn post_compile(
        &mut self,
        agent: AgentId,
        id: &KernelId,
        step: &StepRef,
        grace: Duration,
    ) -> Result<Handle, JobAbort> {
        let (kernel, handle) = (self.job.script.kernel(id), self.client.number());
        let (request, limit) =
            (Request::Compile { kernel, handle }, self.job.limits.compile + grace);
        self.client.tree.post(agent, &request, step, limit)?;
        Ok(handle)
    }

    /// Begins a compile, and returns while it is held where the plan says, or once it is done.
    fn compile_to_write(
        &mut self,
        agent: AgentId,
        id: &KernelId,
        what: &str,
        step: &StepRef,
    ) -> Result<(Handle, Sighting), JobAbort> {
        if self.client.tree.tracer.why_untraceable().is_some() {
            return self.compile_to_new_file(agent, id, what, step);
        }
        let plan = self.plan_of(step, id);
        let has_plan = plan.is_some();
        self.schedule(&[agent], plan.unwrap_or_default())?;
        let handle = self.post_compile(agent, id, step, Duration::ZERO)?;
        while self.scheduler().stopped_rank().is_none() {
            if self.client.tree.agents[agent].reply.is_some() {
                let why = format!(
                    "the fault of {step} never fired: the compile ended before that write to the cache"
                );
                return Ok((handle, if has_plan { Sighting::Unfired(why) } else { no_write() }));
            }
            self.client.tree.turn()?;
        }
        let earlier = self.scheduler().take_log().operations;
        self.note_circumstance(what, &earlier);
        Ok((handle, Sighting::Happened))
    }

    /// With no tracer nothing can be held, and a new file is the only sign of a write.
    fn compile_to_new_file(
        &mut self,
        agent: AgentId,
        id: &KernelId,
        what: &str,
        step: &StepRef,
    ) -> Result<(Handle, Sighting), JobAbort> {
        let cache = self.client.scratch.path("cache")?;
        let before = files::list(&cache);
        let handle = self.post_compile(agent, id, step, Duration::ZERO)?;
        loop {
            let is_done = self.client.tree.agents[agent].reply.is_some();
            if let Some(file) = files::list(&cache).iter().find(|file| !before.contains(file)) {
                self.circumstance = Some(format!("{what} after creating `{}`", file.display()));
                return Ok((handle, Sighting::Happened));
            } else if is_done {
                return Ok((handle, no_write()));
            }
            self.client.tree.turn()?;
        }
    }

    fn end_plan(&mut self) {
        self.scheduler().release();
        self.scheduler().end_ranks();
    }

    pub(super) fn kill_while_writing(
        &mut self,
        state: &mut ProcessState,
        id: &KernelId,
        step: &StepRef,
    ) -> Result<Sighting, JobAbort> {
        // A worker's writes would count as those of its owner.
        self.await_workers(state)?;
        let what = &format!("{} was killed", step.process);
        let (_, sighting) = self.compile_to_write(state.agent, id, what, step)?;
        let tree = &mut self.client.tree;
        tree.kill(state.agent, true, step, self.job.limits.exit)?;
        tree.take_reply(state.agent).transpose().map_err(JobAbort::Refused)?;
        self.end_plan();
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
        self.observation =
            matches!(sighting, Sighting::Happened).then_some(Observation::DeletedInCompile);
        self.client.scratch.folder("cache")?;
        self.end_plan();
        self.client.tree.reply(state.agent)?;
        self.observation = None;
        state.held.insert(id.clone(), handle);
        Ok(sighting)
    }

    pub(super) fn enter_race(&mut self, agent: AgentId, step: &'a Step, id: &'a KernelId) {
        match self.racers.iter_mut().find(|racer| racer.agent == agent) {
            Some(racer) => racer.steps.push_back((step, id)),
            None => self.racers.push(Racer { agent, steps: [(step, id)].into(), under_way: None }),
        }
    }

    /// Performs the `race` steps that were entered, side by side, and then checks what each gave.
    pub(super) fn race(&mut self) -> Result<(), JobAbort> {
        let mut racers = std::mem::take(&mut self.racers);
        let Some((first, id)) = racers.first().map(|racer| racer.steps[0]) else { return Ok(()) };
        let plan = self.plan_of(&step_ref(first), id).filter(|_| racers.len() > 1);
        let ranks = racers.iter().map(|racer| racer.agent).filter(|_| plan.is_some());
        self.schedule(&Vec::from_iter(ranks), plan.unwrap_or_default())?;
        let done = self.await_race(&mut racers);
        let log = self.scheduler().take_log();
        if let Some(&at) = log.switched_at.first() {
            let what = format!("the others were released while {} was held", first.process);
            self.note_circumstance(&what, &log.operations[..at]);
        }
        done?.into_iter().try_for_each(|(step, id, handle)| {
            let state =
                self.processes.get_mut(&*step.process).expect("cases are checked beforehand");
            state.held.insert(id.clone(), handle);
            let agent = state.agent;
            self.check(agent, id, handle, true, &step_ref(step))
        })
    }

    /// Posts each racer's compiles in turn. Returns them all, in the order in which they ended.
    fn await_race(
        &mut self,
        racers: &mut [Racer<'a>],
    ) -> Result<Vec<(&'a Step, &'a KernelId, Handle)>, JobAbort> {
        let steps = || racers.iter().flat_map(|racer| &racer.steps);
        // A racer may be held, or stand in line, until all the others are done.
        let (count, mut done) = (steps().count(), Vec::new());
        let grace = 4 * steps().map(|(_, id)| self.usual_time(id)).sum::<Duration>();
        loop {
            for (rank, racer) in racers.iter_mut().enumerate() {
                if let Some(reply) = self.client.tree.take_reply(racer.agent) {
                    reply.map_err(JobAbort::Refused)?;
                    let finished = racer.steps.pop_front().zip(racer.under_way.take());
                    done.extend(finished.map(|((step, id), handle)| (step, id, handle)));
                    if racer.steps.is_empty() {
                        self.scheduler().end_rank(rank);
                    }
                }
                if let (Some(&(step, id)), None) = (racer.steps.front(), racer.under_way) {
                    let handle = self.post_compile(racer.agent, id, &step_ref(step), grace)?;
                    racer.under_way = Some(handle);
                }
            }
            if done.len() == count {
                return Ok(done);
            }
            self.client.tree.turn()?;
        }
    }
}

fn no_write() -> Sighting {
    Sighting::Impossible("the subject does not write its cache while it compiles".to_owned())
}
