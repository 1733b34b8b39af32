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

use super::company::{Company, Limits};
use super::lifeline::Lifeline;
use super::pool::WorkerPool;
use super::scratch::{self, Scratch};
use super::stage::{Stage, Who};
use super::swap::Swap;
use super::tree::Tree;
use super::{Answer, JobAbort};
use crate::case::{Action, PARENT, Script, Step};
use crate::diagnosis::Libraries;
use crate::model::{Finding, Hazard, Identity, KernelId, Start, StepRef};
use crate::protocol::{Handle, Request};
use crate::subject::Launch;

pub use check::Expected;
pub use races::Timing;

/// One run of one script.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Play {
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

pub fn play(
    play: &Play,
    lifeline: &mut Lifeline,
    scratch: &mut Scratch,
    libraries: &mut Libraries,
) -> Result<Answer, JobAbort> {
    let stage = Stage::new(Tree::new(play.trace, libraries), lifeline, !play.is_control);
    let (company, command) = Company::new(stage, scratch, &play.launch, play.start, play.limits)?;
    let mut player = Player {
        play,
        company,
        cast: BTreeMap::new(),
        launcher: None,
        holders: Vec::new(),
        asides: Vec::new(),
        circumstance: None,
        outcome: Outcome::default(),
    };
    let mut ended = player.perform(command);
    let Player { mut outcome, company: Company { stage, scratch, .. }, circumstance, .. } = player;
    if let Err(JobAbort::Finding(finding) | JobAbort::Refused(finding)) = &mut ended {
        finding.detail.extend(circumstance.map(|circumstance| format!("\n{circumstance}")));
        if finding.timeline.processes.is_empty() {
            finding.timeline = stage.timeline();
        }
    }
    outcome.untraced = stage.tree.untraced.clone();
    outcome.hazards.extend(stage.members.iter().filter_map(|member| {
        Some(Hazard::IgnoredFault { process: member.name.clone(), detail: member.ignored.clone()? })
    }));
    drop(stage);
    if play.is_control && play.script.needs_cache {
        outcome.wrote_cache |= !scratch::files(&scratch.path("cache")?).is_empty();
    }
    scratch.clear()?;
    match ended {
        Err(JobAbort::Finding(finding) | JobAbort::Refused(finding)) => {
            outcome.finding = Some(*finding)
        }
        other => other?,
    }
    Ok(Answer::Played(Box::new(outcome)))
}

fn place_of(step: &Step) -> StepRef {
    StepRef {
        number: Some(step.number),
        ..StepRef::implicit(&step.process, &step.action.to_string())
    }
}

/// A named process of the case, and what it has.
#[derive(Default)]
struct Role {
    who: Who,
    /// What it loaded, if it runs the old release.
    old_release: Option<Identity>,
    held: BTreeMap<KernelId, Handle>,
    swaps: BTreeMap<KernelId, Swap>,
    pool: Option<WorkerPool>,
    /// Its uncollected jobs, and whether the case has killed each one's worker.
    jobs: BTreeMap<u64, (KernelId, bool)>,
}

struct Player<'a> {
    play: &'a Play,
    company: Company<'a>,
    /// The living, but for the one whose step is under way.
    cast: BTreeMap<&'a str, Role>,
    launcher: Option<Who>,
    /// The agents whose busy kernels run.
    holders: Vec<Who>,
    /// The second threads that steps have started.
    asides: Vec<nix::unistd::Pid>,
    /// What was done to the cache, for a finding to say.
    circumstance: Option<String>,
    outcome: Outcome,
}

impl<'a> Player<'a> {
    fn perform(&mut self, command: std::process::Command) -> Result<(), JobAbort> {
        let (steps, began) = (&self.play.script.steps, Instant::now());
        let starts = |step: &Step| matches!(step.action, Action::Start(_) | Action::StartPool(_));
        let parent = self.company.open(command, steps.iter().any(starts))?;
        let loading = &StepRef::implicit(PARENT, "load");
        let identity = self.company.load(parent, loading)?;
        (self.outcome.identity, self.outcome.times.load) = (Some(identity), began.elapsed());
        self.note_driver(parent, loading);
        self.cast.insert(PARENT, Role { who: parent, ..Role::default() });
        let races = |step: &Step| matches!(step.action, Action::Race(_));
        for together in steps.chunk_by(|a, b| races(a) && races(b)) {
            let (step, place) = (&together[0], &place_of(&together[0]));
            if races(step) {
                self.race(together)?;
                continue;
            }
            let mut role = self.cast.remove(&*step.process).expect("cases are checked beforehand");
            match self.step(&mut role, &step.action, place) {
                Err(JobAbort::Refused(finding)) if step.may_fail => {
                    let (process, detail) = (
                        step.process.clone(),
                        format!("`try {}` gave {}", step.action, finding.detail),
                    );
                    self.outcome.hazards.push(Hazard::IgnoredFault { process, detail });
                }
                other => other?,
            }
            self.note_driver(role.who, place);
            self.cast.insert(&step.process, role);
        }
        for mut role in std::mem::take(&mut self.cast).into_values() {
            self.close_pool(&mut role, true)?;
        }
        for who in self.holders.clone() {
            self.let_go(who, &StepRef::implicit(&self.company.stage.members[who].name, "let-go"))?;
        }
        // Whoever is left ends as in `multiprocessing`: children at once, the parent normally.
        let stage = &mut self.company.stage;
        for who in (0..stage.members.len()).rev() {
            if stage.members[who].ended.is_none() && !stage.members[who].retired {
                let (now, began) = (who != parent, Instant::now());
                let action = if now { Action::ExitNow } else { Action::Exit };
                let place = StepRef::implicit(&stage.members[who].name, &action.to_string());
                stage.exit(who, now, &place, self.play.limits.exit)?;
                self.outcome.times.exit = began.elapsed();
            }
        }
        stage.settle()
    }

    fn step(
        &mut self,
        role: &mut Role,
        action: &'a Action,
        place: &StepRef,
    ) -> Result<(), JobAbort> {
        let (who, limit) = (role.who, self.play.limits.exit);
        match action {
            Action::Compile(id) => _ = role.held.insert(id.clone(), self.compile(who, id, place)?),
            Action::Run(id) => self.check(who, id, role.held[id], false, place)?,
            Action::Probe(id, each_tier) => self.probe(who, id, *each_tier, place)?,
            Action::Release => {
                self.drop_swaps(role);
                self.company.order(who, &Request::Release, place)?;
            }
            Action::CollectorOn => self.company.order(who, &Request::CollectorOn, place)?,
            Action::DeleteCache => drop(self.company.scratch.folder("cache")?),
            Action::Start(name) => self.start(role, name, self.play.start, place)?,
            Action::Fork(name) => self.start(role, name, Start::Fork, place)?,
            Action::StartOldRelease(name) => {
                let launch =
                    self.play.old_release.as_ref().expect("a comparison names the old release");
                let (who, identity) = self.company.open_apart(
                    launch,
                    "cache",
                    &StepRef { process: name.clone(), ..place.clone() },
                )?;
                self.cast
                    .insert(name, Role { who, old_release: Some(identity), ..Role::default() });
            }
            Action::Cotenant(share) => self.cotenant(*share, place)?,
            Action::Hold(share) => self.hold(who, *share, place)?,
            Action::LetGo => self.let_go(who, place)?,
            Action::Exit | Action::ExitNow => {
                self.let_go(who, place)?;
                self.close_pool(role, true)?;
                self.company.stage.exit(who, *action == Action::ExitNow, place, limit)?;
            }
            Action::Kill => {
                self.company.stage.kill(who, place, limit)?;
                self.close_pool(role, false)?;
            }
            Action::StartPool(size) => self.start_pool(role, *size, place)?,
            Action::Submit(id) => self.submit(role, id, place)?,
            Action::KillWorker => self.kill_worker(role)?,
            Action::Collect => self.collect(role, place)?,
            Action::HotSwap(id) => self.hot_swap(role, id, place)?,
            Action::Call(id) => self.call(role, id, place)?,
            Action::AwaitSwap(id) => self.await_swap(role, id, place)?,
            Action::Save(id) => self.save(role, id, place)?,
            Action::Load(id) => self.revive(role, id, true, place)?,
            Action::Rebuild(id) => self.revive(role, id, false, place)?,
            Action::Check(id) => self.check(who, id, role.held[id], true, place)?,
            Action::KeepCompiling(id) => self.keep_compiling(who, id, place)?,
            Action::StopCompiling => {
                self.company.direct_aside(who, &Request::JoinBackground, place)?
            }
            Action::KillWhileWriting(id) => {
                self.kill_while_writing(who, id, place)?;
                self.close_pool(role, false)?;
            }
            Action::DeleteWhileWriting(id) => {
                _ = role.held.insert(id.clone(), self.delete_while_writing(who, id, place)?)
            }
            Action::DamageCache(id) => self.damage_cache(who, id, place)?,
            Action::CountWrites(id) => self.rehearse(who, id, place)?,
            Action::CompileInBackground(id) => self.compile_aside(who, id, place)?,
            Action::Race(_) => unreachable!("racing steps are played together"),
        }
        Ok(())
    }

    fn compile(&mut self, who: Who, id: &KernelId, place: &StepRef) -> Result<Handle, JobAbort> {
        let began = Instant::now();
        let handle = self.company.compile(who, self.play.script.kernel(id), place)?;
        self.note_time(id, began.elapsed());
        Ok(handle)
    }

    fn note_time(&mut self, id: &KernelId, time: Duration) {
        self.outcome.times.compile = self.outcome.times.compile.max(time);
        if self.play.is_control {
            self.outcome.timings.push(Timing { id: id.clone(), time, writes: 0 });
        }
    }

    fn start(
        &mut self,
        parent: &Role,
        name: &'a str,
        start: Start,
        place: &StepRef,
    ) -> Result<(), JobAbort> {
        let who = self.company.beget(parent.who, name, start, place)?;
        let mut child = Role { who, ..Role::default() };
        if start == Start::Fork {
            self.note_hazards(parent.who, who);
            child.held = parent.held.clone();
            child.swaps =
                parent.swaps.iter().map(|(id, swap)| (id.clone(), swap.inherited())).collect();
        } else {
            self.company.load(who, place)?;
            self.note_driver(who, place);
        }
        self.cast.insert(name, child);
        Ok(())
    }
}
