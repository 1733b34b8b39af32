//! The one interpreter of steps.

mod background;
mod cache_steps;
mod check;
mod children;
mod cuda;
mod damage;
mod device;
mod ending;
mod growth;
mod hazards;
mod helpers;
mod hit;
mod state;
mod stored;
mod workers;

use crate::model::Observation;
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use super::conclusion::{self, Conclusion, Sighting};
use super::job::{CaseJob, Measured, Timing};
use crate::cache::Scheduler;
use crate::case::{Action, PARENT, Rule, Step};
use crate::checks::cuda::CudaWatch;
use crate::keeper::Perform;
use crate::keeper::{Context, JobAbort, process_limit};
use crate::model::{Hazard, KernelId, Start, StepRef};
use crate::proof::clues::History;
use crate::protocol::{Handle, Request};
use crate::supervise::policy;
use crate::sys::files;
use crate::targets::agents::{AgentClient, AgentId};
use state::{Interpreter, ProcessState, step_ref};

impl Perform for CaseJob {
    fn perform(&self, context: &mut Context) -> Result<(Conclusion, Measured), JobAbort> {
        context.tracer.reset(self.trace);
        let (mut client, mut command) =
            AgentClient::new(context, &self.launch, self.start, self.limits)?;
        if self.script.has(Rule::ExpectsHit) {
            // Fixed seeds give the same verdict in every run.
            command.env("PYTHONHASHSEED", "1").env("FORKCHECK_HASH_SEED", "1");
        }
        client.tree.supervisor.policy =
            if self.is_control { &policy::AGENTS } else { &policy::CASE };
        if let Some(history) = client.tree.tracer.observer::<History>() {
            history.follows_files = self.script.needs_cache;
        }
        // A process stops at its calls on files only if it was launched while a scheduler was there.
        if self.script.has(Rule::IsScheduled) {
            client.tree.tracer.observe(Scheduler::default());
        }
        if self.launch.may_use_cuda() {
            CudaWatch::add_to(client.tree.tracer);
        }
        let mut interpreter = Interpreter {
            job: self,
            client,
            processes: BTreeMap::new(),
            launcher: None,
            holders: Vec::new(),
            background_threads: Vec::new(),
            circumstance: None,
            observation: None,
            racers: Vec::new(),
            stored: BTreeMap::new(),
            measured: Measured::default(),
        };
        let mut ended = interpreter.perform(command);
        interpreter.note_cuda(match &mut ended {
            Err(JobAbort::Finding(finding) | JobAbort::Refused(finding)) => Some(finding),
            Ok(_) | Err(JobAbort::Abandoned | JobAbort::Failed(_)) => None,
        });
        let Interpreter {
            mut measured,
            client: AgentClient { tree, scratch, .. },
            circumstance,
            observation,
            ..
        } = interpreter;
        if let Err(JobAbort::Finding(finding) | JobAbort::Refused(finding)) = &mut ended {
            process_limit::rule_out(finding)?;
            // With no tracing, the subject's own message is all that shows the driver's refusal.
            let is_refusal = finding.detail.contains("CUDA_ERROR_NOT_INITIALIZED");
            finding.observation =
                observation.or(is_refusal.then_some(Observation::CudaNotInitialised));
            finding.detail.extend(circumstance.map(|circumstance| format!("\n{circumstance}")));
            if finding.timeline.processes.is_empty() {
                finding.timeline = tree.timeline();
            }
        }
        measured.gaps.extend(tree.tracer.take_gaps());
        measured.untraced = tree.tracer.table.untraced.clone();
        measured.hazards.extend(tree.agents.iter().filter_map(|process| {
            Some(Hazard::IgnoredFault {
                process: process.name.clone(),
                detail: process.ignored.clone()?,
            })
        }));
        if self.is_control && self.script.needs_cache {
            tree.tracer.end_all();
            let cache = scratch.path("cache")?;
            let sized = |file: &PathBuf| {
                Some((file.display().to_string(), cache.join(file).metadata().ok()?.len()))
            };
            measured.cache_entries = files::list(&cache).iter().filter_map(sized).collect();
            measured.wrote_cache |= !measured.cache_entries.is_empty();
        }
        let conclusion = match ended {
            Ok(sightings) => conclusion::conclude(sightings, self.script.steps.len()),
            Err(JobAbort::Finding(finding) | JobAbort::Refused(finding)) => {
                Conclusion::Finding(finding)
            }
            Err(other) => return Err(other),
        };
        Ok((conclusion, measured))
    }
}

impl<'a> Interpreter<'a> {
    fn perform(&mut self, command: std::process::Command) -> Result<Vec<Sighting>, JobAbort> {
        let (steps, began) = (&self.job.script.steps, Instant::now());
        let starts = |step: &Step| {
            use Action::*;
            matches!(step.action, Start(_) | StartPool(_) | DamageCache(_) | KillHelpers(_))
        };
        let parent = self.client.open(command, steps.iter().any(starts))?;
        if self.job.launch.fake_gpu.is_some()
            && let Some(why) = self.client.tree.tracer.why_untraceable()
        {
            return Err(JobAbort::Failed(format!("a faked GPU needs tracing, but {why}")));
        }
        let loading = &StepRef::implicit(PARENT, "load");
        let identity = self.client.load(parent, loading)?;
        (self.measured.identity, self.measured.times.load) = (Some(identity), began.elapsed());
        self.note_driver(parent, loading);
        if self.job.launch.runs_in_python() {
            self.client.preload_server()?;
            let server = self.client.origin_of_child(parent, Start::Forkserver);
            server.into_iter().for_each(|server| self.note_driver(server, loading));
        }
        self.processes.insert(PARENT, ProcessState { agent: parent, ..ProcessState::default() });
        let mut sightings = Vec::new();
        for written in steps {
            let step = &step_ref(written);
            if !matches!(written.action, Action::Race(_)) {
                self.race()?;
            }
            let mut state =
                self.processes.remove(&*written.process).expect("cases are checked beforehand");
            match self.step(&mut state, written, step) {
                Err(JobAbort::Refused(finding)) if written.may_fail => {
                    let (process, detail) = (
                        written.process.clone(),
                        format!("`try {}` gave {}", written.action, finding.detail),
                    );
                    self.measured.hazards.push(Hazard::IgnoredFault { process, detail });
                    sightings.push(Sighting::Happened);
                }
                other => sightings.push(other?),
            }
            match written.may_fail {
                true => drop(self.take_cuda_use()),
                false => self.judge_cuda_use(step)?,
            }
            self.note_driver(state.agent, step);
            if !written.action.rules().contains(&Rule::EndsProcess) {
                self.processes.insert(&written.process, state);
            }
        }
        self.race()?;
        self.end_case(parent)?;
        Ok(sightings)
    }

    fn step(
        &mut self,
        state: &mut ProcessState,
        written: &'a Step,
        step: &StepRef,
    ) -> Result<Sighting, JobAbort> {
        let (agent, action) = (state.agent, &written.action);
        if action.rules().contains(&Rule::EndsProcess) {
            self.finish_work(state, step)?;
        }
        match action {
            Action::Compile(id)
                if self.job.script.has(Rule::ExpectsHit) && !self.stored.contains_key(id) =>
            {
                let (handle, operations) = self.compile_in_view(agent, id, step)?;
                let cache = self.client.scratch.path("cache")?;
                self.stored
                    .insert(id.clone(), stored::Stored::new(&step.process, &cache, &operations));
                state.held.insert(id.clone(), handle);
            }
            Action::CompileFromCache(id) => return self.compile_from_cache(state, id, step),
            Action::MeasureGrowth(id) => self.measure_growth(agent, id, step)?,
            Action::KillHelpers(id) => return self.kill_helpers(agent, id, step),
            Action::NoteHelpers => {
                self.measured.has_helpers = !self.lasting_helpers(agent)?.is_empty()
            }
            Action::StartProcess(name) => {
                self.start_in_multiprocessing(state, name, false, step)?
            }
            Action::StartDaemon(name) => self.start_in_multiprocessing(state, name, true, step)?,
            Action::Compile(id) => {
                _ = state.held.insert(id.clone(), self.compile(agent, id, step)?)
            }
            Action::Run(id) => self.check(agent, id, state.held[id], false, step)?,
            Action::Probe(id, each_tier) => self.probe(agent, id, *each_tier, step)?,
            Action::Release => {
                self.drop_swaps(state);
                self.client.order(agent, &Request::Release, step)?;
            }
            Action::CollectorOn => self.client.order(agent, &Request::CollectorOn, step)?,
            Action::DeleteCache => drop(self.client.scratch.folder("cache")?),
            Action::Start(name) => self.start(state, name, self.job.start, step)?,
            Action::Fork(name) => self.start(state, name, Start::Fork, step)?,
            Action::StartOldRelease(name) => {
                let launch =
                    self.job.old_release.as_ref().expect("a comparison names the old release");
                let (agent, identity) = self.client.open_apart(
                    launch,
                    "cache",
                    &StepRef { process: name.clone(), ..step.clone() },
                )?;
                self.processes.insert(
                    name,
                    ProcessState { agent, old_release: Some(identity), ..ProcessState::default() },
                );
            }
            Action::Cotenant(share) => self.cotenant(*share, step)?,
            Action::Hold(share) => self.hold(agent, *share, step)?,
            Action::LetGo => self.let_go(agent, step)?,
            Action::Exit | Action::ExitNow => {
                self.let_go(agent, step)?;
                self.close_pool(state, true)?;
                self.client.tree.exit(
                    agent,
                    *action == Action::ExitNow,
                    step,
                    self.job.limits.exit,
                )?;
            }
            Action::Kill => {
                self.client.tree.kill(agent, false, step, self.job.limits.exit)?;
                self.close_pool(state, false)?;
            }
            Action::StartPool(size) => self.start_pool(state, *size, step)?,
            Action::Submit(id) => self.submit(state, id, step)?,
            Action::KillWorker => self.kill_worker(state, step)?,
            Action::Collect => self.collect(state, step)?,
            Action::HotSwap(id) => self.hot_swap(state, id, step)?,
            Action::Call(id) => self.call(state, id, step)?,
            Action::AwaitSwap(id) => self.await_swap(state, id, step)?,
            Action::Save(id) => self.save(state, id, step)?,
            Action::Load(id) => self.revive(state, id, true, step)?,
            Action::Rebuild(id) => self.revive(state, id, false, step)?,
            Action::Check(id) => self.check(agent, id, state.held[id], true, step)?,
            Action::KeepCompiling(id) => {
                state.has_second_thread = true;
                self.keep_compiling(agent, id, step)?
            }
            Action::StopCompiling => {
                state.has_second_thread = false;
                self.client.direct_background(agent, &Request::JoinBackground, step)?
            }
            Action::KillWhileWriting(id) => return self.kill_while_writing(state, id, step),
            Action::DeleteWhileWriting(id) => return self.delete_while_writing(state, id, step),
            Action::DamageCache(id) => return self.damage_cache(state, id, step),
            Action::NoteOperations(id) => self.note_operations(agent, id, step)?,
            Action::CompileInBackground(id) => self.compile_in_background(agent, id, step)?,
            Action::Race(id) => self.enter_race(agent, written, id),
        }
        Ok(Sighting::Happened)
    }

    fn compile(
        &mut self,
        agent: AgentId,
        id: &KernelId,
        step: &StepRef,
    ) -> Result<Handle, JobAbort> {
        let began = Instant::now();
        let handle = self.client.compile(agent, self.job.script.kernel(id), step)?;
        self.note_time(id, began.elapsed());
        Ok(handle)
    }

    /// Whether a second thread of any process compiles. `state` is that of the step's process.
    fn has_second_threads(&self, state: &ProcessState) -> bool {
        self.processes.values().chain([state]).any(|process| process.has_second_thread)
    }

    fn note_time(&mut self, id: &KernelId, time: Duration) {
        self.measured.times.compile = self.measured.times.compile.max(time);
        if self.job.is_control {
            self.measured.timings.push(Timing { id: id.clone(), time });
        }
    }
}
