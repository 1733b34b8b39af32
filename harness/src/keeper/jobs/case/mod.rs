//! The one interpreter of steps.

mod check;
mod damage;
mod device;
mod hazards;
mod races;
mod workers;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use crate::case::{Action, PARENT, Script, Step};
use crate::keeper::abort::JobAbort;
use crate::keeper::agents::{AgentClient, AgentId, Limits, Swap, WorkerPool};
use crate::keeper::context::Context;
use crate::model::{Finding, Hazard, Identity, KernelId, Start, StepRef};
use crate::protocol::{Handle, Job, Request};
use crate::subject::Launch;
use crate::sys::files;

pub use check::Expected;
pub use races::Timing;

/// One run of one script.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CaseJob {
    pub launch: Launch,
    /// The old release, for a case that starts it.
    pub old_release: Option<Launch>,
    pub script: Script,
    pub start: Start,
    pub limits: Limits,
    /// What each kernel should give, as far as that is known.
    pub expected: Vec<Expected>,
    /// The control's compiles, to aim at a moment within one.
    pub timings: Vec<Timing>,
    /// That moment, as a fraction from 0 to 1.
    pub moment: f64,
    /// A control is not judged for leaks, which are a finding and no fault of the set-up.
    pub is_control: bool,
    /// Kernels are launched by a clean process, and not by those of the case.
    pub launches_elsewhere: bool,
    /// The busy kernel, and how many multiprocessors the device has.
    pub busy: Option<(Vec<u8>, u32)>,
    pub trace: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Outcome {
    /// `None` for a pass.
    pub finding: Option<Finding>,
    pub hazards: Vec<Hazard>,
    pub identity: Option<Identity>,
    /// What a control's kernels gave, and whether it could dump them.
    pub results: Vec<Expected>,
    pub saves: bool,
    /// Whether every kernel that should have been run gave a result; `None` if there was none.
    pub checked: Option<bool>,
    /// Whether binaries were compared in place of results.
    pub compared: bool,
    /// The longest step of each kind.
    pub times: Limits,
    pub timings: Vec<Timing>,
    /// Whether a control had a file in the cache, before its exit or after.
    pub wrote_cache: bool,
    /// Why it showed nothing, though nothing failed.
    pub skipped: Option<String>,
    /// Why there are no stacks, if that is so.
    pub untraced: Option<String>,
}

impl Job for CaseJob {
    const NAME: &str = "case";
    type Update = ();
    type Output = Outcome;
}

pub fn perform(job: &CaseJob, context: &mut Context) -> Result<Outcome, JobAbort> {
    context.tracer.reset(job.trace);
    let (mut client, command) = AgentClient::new(context, &job.launch, job.start, job.limits)?;
    client.supervisor.judges_leaks = !job.is_control;
    let mut interpreter = Interpreter {
        job,
        client,
        processes: BTreeMap::new(),
        launcher: None,
        holders: Vec::new(),
        background_threads: Vec::new(),
        circumstance: None,
        racers: Vec::new(),
        outcome: Outcome::default(),
    };
    let mut ended = interpreter.perform(command);
    let Interpreter {
        mut outcome,
        client: AgentClient { supervisor, scratch, .. },
        circumstance,
        ..
    } = interpreter;
    if let Err(JobAbort::Finding(finding) | JobAbort::Refused(finding)) = &mut ended {
        finding.detail.extend(circumstance.map(|circumstance| format!("\n{circumstance}")));
        if finding.timeline.processes.is_empty() {
            finding.timeline = supervisor.timeline();
        }
    }
    outcome.untraced = supervisor.tracer.table.untraced.clone();
    outcome.hazards.extend(supervisor.agents.iter().filter_map(|process| {
        Some(Hazard::IgnoredFault {
            process: process.name.clone(),
            detail: process.ignored.clone()?,
        })
    }));
    if job.is_control && job.script.needs_cache {
        supervisor.tracer.end_all();
        outcome.wrote_cache |= !files::list(&scratch.path("cache")?).is_empty();
    }

    match ended {
        Err(JobAbort::Finding(finding) | JobAbort::Refused(finding)) => {
            outcome.finding = Some(*finding)
        }
        other => other?,
    }
    Ok(outcome)
}

fn step_ref(step: &Step) -> StepRef {
    StepRef {
        number: Some(step.number),
        ..StepRef::implicit(&step.process, &step.action.to_string())
    }
}

/// A named process of the case, and what it has.
#[derive(Default)]
struct ProcessState {
    agent: AgentId,
    /// What the process loaded, if it runs the old release.
    old_release: Option<Identity>,
    held: BTreeMap<KernelId, Handle>,
    swaps: BTreeMap<KernelId, Swap>,
    pool: Option<WorkerPool>,
    /// The uncollected jobs of the pool, and whether the case has killed each one's worker.
    jobs: BTreeMap<u64, (KernelId, bool)>,
}

struct Interpreter<'a> {
    job: &'a CaseJob,
    client: AgentClient<'a>,
    /// Every living process of the case, except the one that is running a step.
    processes: BTreeMap<&'a str, ProcessState>,
    launcher: Option<AgentId>,
    /// The agents whose busy kernels run.
    holders: Vec<AgentId>,
    /// The second threads that steps have started.
    background_threads: Vec<nix::unistd::Pid>,
    /// The processes whose `race` steps wait for the next step of another kind.
    racers: Vec<races::Racer<'a>>,
    /// What was done to the cache, for a finding to say.
    circumstance: Option<String>,
    outcome: Outcome,
}

impl<'a> Interpreter<'a> {
    fn perform(&mut self, command: std::process::Command) -> Result<(), JobAbort> {
        let (steps, began) = (&self.job.script.steps, Instant::now());
        let starts = |step: &Step| matches!(step.action, Action::Start(_) | Action::StartPool(_));
        let parent = self.client.open(command, steps.iter().any(starts))?;
        let loading = &StepRef::implicit(PARENT, "load");
        let identity = self.client.load(parent, loading)?;
        (self.outcome.identity, self.outcome.times.load) = (Some(identity), began.elapsed());
        self.note_driver(parent, loading);
        self.processes.insert(PARENT, ProcessState { agent: parent, ..ProcessState::default() });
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
                    self.outcome.hazards.push(Hazard::IgnoredFault { process, detail });
                }
                other => other?,
            }
            self.note_driver(state.agent, step);
            self.processes.insert(&written.process, state);
        }
        self.race()?;
        for mut state in std::mem::take(&mut self.processes).into_values() {
            self.close_pool(&mut state, true)?;
        }
        for agent in self.holders.clone() {
            self.let_go(
                agent,
                &StepRef::implicit(&self.client.supervisor.agents[agent].name, "let-go"),
            )?;
        }
        // Whoever is left ends as in `multiprocessing`: children at once, the parent normally.
        let supervisor = &mut self.client.supervisor;
        for agent in (0..supervisor.agents.len()).rev() {
            if supervisor.agents[agent].ended.is_none() && !supervisor.agents[agent].retired {
                let (now, began) = (agent != parent, Instant::now());
                let action = if now { Action::ExitNow } else { Action::Exit };
                let step = StepRef::implicit(&supervisor.agents[agent].name, &action.to_string());
                supervisor.exit(agent, now, &step, self.job.limits.exit)?;
                self.outcome.times.exit = began.elapsed();
            }
        }
        supervisor.settle()
    }

    fn step(
        &mut self,
        state: &mut ProcessState,
        written: &'a Step,
        step: &StepRef,
    ) -> Result<(), JobAbort> {
        let (agent, action, limit) = (state.agent, &written.action, self.job.limits.exit);
        match action {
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
                self.client.supervisor.exit(agent, *action == Action::ExitNow, step, limit)?;
            }
            Action::Kill => {
                self.client.supervisor.kill(agent, step, limit)?;
                self.close_pool(state, false)?;
            }
            Action::StartPool(size) => self.start_pool(state, *size, step)?,
            Action::Submit(id) => self.submit(state, id, step)?,
            Action::KillWorker => self.kill_worker(state)?,
            Action::Collect => self.collect(state, step)?,
            Action::HotSwap(id) => self.hot_swap(state, id, step)?,
            Action::Call(id) => self.call(state, id, step)?,
            Action::AwaitSwap(id) => self.await_swap(state, id, step)?,
            Action::Save(id) => self.save(state, id, step)?,
            Action::Load(id) => self.revive(state, id, true, step)?,
            Action::Rebuild(id) => self.revive(state, id, false, step)?,
            Action::Check(id) => self.check(agent, id, state.held[id], true, step)?,
            Action::KeepCompiling(id) => self.keep_compiling(agent, id, step)?,
            Action::StopCompiling => {
                self.client.direct_background(agent, &Request::JoinBackground, step)?
            }
            Action::KillWhileWriting(id) => {
                self.kill_while_writing(agent, id, step)?;
                self.close_pool(state, false)?;
            }
            Action::DeleteWhileWriting(id) => {
                _ = state.held.insert(id.clone(), self.delete_while_writing(agent, id, step)?)
            }
            Action::DamageCache(id) => self.damage_cache(agent, id, step)?,
            Action::CountWrites(id) => self.count_writes(agent, id, step)?,
            Action::CompileInBackground(id) => self.compile_in_background(agent, id, step)?,
            Action::Race(id) => self.enter_race(agent, written, id),
        }
        Ok(())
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

    fn note_time(&mut self, id: &KernelId, time: Duration) {
        self.outcome.times.compile = self.outcome.times.compile.max(time);
        if self.job.is_control {
            self.outcome.timings.push(Timing { id: id.clone(), time, writes: 0 });
        }
    }

    fn start(
        &mut self,
        parent: &ProcessState,
        name: &'a str,
        start: Start,
        step: &StepRef,
    ) -> Result<(), JobAbort> {
        let agent = self.client.start_child(parent.agent, name, start, step)?;
        let mut child = ProcessState { agent, ..ProcessState::default() };
        if start == Start::Fork {
            self.note_hazards(parent.agent, agent);
            child.held = parent.held.clone();
            child.swaps =
                parent.swaps.iter().map(|(id, swap)| (id.clone(), swap.inherited())).collect();
        } else {
            self.client.load(agent, step)?;
            self.note_driver(agent, step);
        }
        self.processes.insert(name, child);
        Ok(())
    }
}
