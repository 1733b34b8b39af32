//! The one interpreter of steps.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::lifeline::Lifeline;
use super::scratch::Scratch;
use super::stage::{Stage, Who};
use super::tree::Tree;
use super::{Answer, Halt};
use crate::case::{Action, PARENT, Script, Step};
use crate::diagnosis::{Finding, Hazard, Libraries, Place};
use crate::kernel::KernelId;
use crate::os::proc;
use crate::protocol::{Identity, Reply, Request};
use crate::result;
use crate::subject::Launch;
use crate::verdict::{Start, Verdict};

/// A process that holds one of these open has initialised NVIDIA's or AMD's driver.
const GPU_DEVICES: [&str; 2] = ["/dev/nvidiactl", "/dev/kfd"];

/// One run of one script.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Play {
    pub launch: Launch,
    pub script: Script,
    pub start: Start,
    pub limits: Limits,
    /// The right result of each `run`, as far as it is known; `None` for a subject that runs nothing.
    pub expected: Vec<(KernelId, Option<String>)>,
    /// A control is not judged for leaks, which are a finding and no fault of the set-up.
    pub is_control: bool,
    pub trace: bool,
}

/// A time for each kind of step.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Limits {
    pub load: Duration,
    pub compile: Duration,
    pub run: Duration,
    /// Also for `release`, which frees what an exit frees.
    pub exit: Duration,
}

impl Limits {
    pub fn map(self, change: impl Fn(Duration) -> Duration) -> Limits {
        let [load, compile, run, exit] = [self.load, self.compile, self.run, self.exit].map(change);
        Limits { load, compile, run, exit }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Outcome {
    /// `None` for a pass.
    pub finding: Option<Finding>,
    pub hazards: Vec<Hazard>,
    pub identity: Option<Identity>,
    /// What a control's `run` steps gave.
    pub results: Vec<(KernelId, Option<String>)>,
    /// The longest step of each kind.
    pub times: Limits,
    /// Why there are no stacks, if that is so.
    pub untraced: Option<String>,
}

pub fn play(
    play: &Play,
    lifeline: &mut Lifeline,
    scratch: &mut Scratch,
    libraries: &mut Libraries,
) -> Result<Answer, Halt> {
    let (cache, tmp) = (scratch.folder("cache")?, scratch.folder("tmp")?);
    let (command, load) = play.launch.prepare(&cache, &tmp, &scratch.path("support")?)?;
    let stage = Stage::new(Tree::new(play.trace, libraries), lifeline, !play.is_control);
    let (cast, server, outcome) = Default::default();
    let mut player = Player { play, stage, scratch, load, cast, server, outcome };
    let ended = player.perform(command);
    let Player { mut outcome, stage, scratch, .. } = player;
    outcome.untraced = stage.tree.untraced.clone();
    drop(stage);
    scratch.clear()?;
    match ended {
        Err(Halt::Finding(finding)) => outcome.finding = Some(*finding),
        other => other?,
    }
    Ok(Answer::Played(Box::new(outcome)))
}

struct Player<'a> {
    play: &'a Play,
    stage: Stage<'a>,
    scratch: &'a mut Scratch,
    load: Request,
    cast: BTreeMap<&'a str, Who>,
    server: Option<Who>,
    outcome: Outcome,
}

fn unasked(process: &str, text: &str) -> Place {
    Place { number: None, process: process.to_owned(), text: text.to_owned() }
}

impl<'a> Player<'a> {
    fn perform(&mut self, command: std::process::Command) -> Result<(), Halt> {
        let Play { script, start, limits, .. } = self.play;
        let (place, began) = (unasked(PARENT, "load"), Instant::now());
        let parent = self.stage.open(command, &place, limits.load)?;
        self.cast.insert(PARENT, parent);
        let has_children = script.steps.iter().any(|step| matches!(step.action, Action::Start(_)));
        if *start == Start::Forkserver && has_children {
            // In brackets, which no process of a case can be named with.
            self.server =
                Some(self.stage.start(parent, "(forkserver)", false, &place, limits.load)?);
        }
        self.outcome.identity = Some(self.load(parent, &place)?);
        self.outcome.times.load = began.elapsed();
        script.steps.iter().try_for_each(|step| self.step(step))?;
        // Whoever is left ends as in `multiprocessing`: children at once, the parent normally.
        for who in (0..self.stage.members.len()).rev() {
            if self.stage.members[who].ended.is_none() {
                let (now, began) = (who != parent, Instant::now());
                let action = if now { Action::ExitNow } else { Action::Exit };
                let place = unasked(&self.stage.members[who].name, &action.to_string());
                self.stage.exit(who, now, &place, limits.exit)?;
                self.outcome.times.exit = began.elapsed();
            }
        }
        self.stage.settle()
    }

    fn load(&mut self, who: Who, place: &Place) -> Result<Identity, Halt> {
        let Reply::Loaded(identity) =
            self.stage.ask(who, &self.load, place, self.play.limits.load)?
        else {
            return Err(self.stage.out_of_turn(who));
        };
        self.note_driver(who, place);
        Ok(identity)
    }

    fn step(&mut self, step: &'a Step) -> Result<(), Halt> {
        let (who, limits, began) = (self.cast[&*step.process], self.play.limits, Instant::now());
        let place = &Place {
            number: Some(step.number),
            ..unasked(&step.process, &step.action.to_string())
        };
        match &step.action {
            Action::Compile(id) => {
                let request = Request::Compile { kernel: self.play.script.kernel(id) };
                self.order(who, &request, place, limits.compile)?;
                self.outcome.times.compile = self.outcome.times.compile.max(began.elapsed());
            }
            Action::Run(id) => {
                self.run(who, id, place)?;
                self.outcome.times.run = self.outcome.times.run.max(began.elapsed());
            }
            Action::Release => self.order(who, &Request::Release, place, limits.exit)?,
            Action::CollectorOn => self.order(who, &Request::CollectorOn, place, limits.exit)?,
            Action::DeleteCache => drop(self.scratch.folder("cache")?),
            Action::Start(name) => self.start(who, name, place)?,
            Action::Exit => self.stage.exit(who, false, place, limits.exit)?,
            Action::ExitNow => self.stage.exit(who, true, place, limits.exit)?,
            Action::Kill => self.stage.kill(who, place, limits.exit)?,
        }
        self.note_driver(who, place);
        Ok(())
    }

    fn order(
        &mut self,
        who: Who,
        request: &Request,
        place: &Place,
        limit: Duration,
    ) -> Result<(), Halt> {
        match self.stage.ask(who, request, place, limit)? {
            Reply::Done => Ok(()),
            _ => Err(self.stage.out_of_turn(who)),
        }
    }

    fn run(&mut self, who: Who, id: &KernelId, place: &Place) -> Result<(), Halt> {
        let request = Request::Run(id.clone());
        let Reply::Ran { result } = self.stage.ask(who, &request, place, self.play.limits.run)?
        else {
            return Err(self.stage.out_of_turn(who));
        };
        let result = result.map(result::condense);
        let expected = self.play.expected.iter().find(|(known, _)| known == id);
        if let Some((_, expected)) = expected.filter(|(_, expected)| *expected != result) {
            let detail = result::difference(result.as_deref(), expected.as_deref());
            return Err(self.stage.finding(who, Verdict::WrongResult, detail).into());
        }
        if self.play.is_control {
            self.outcome.results.push((id.clone(), result));
        }
        Ok(())
    }

    fn start(&mut self, parent: Who, name: &'a str, place: &Place) -> Result<(), Halt> {
        let (starter, fork) = (self.server.unwrap_or(parent), self.play.start != Start::Spawn);
        let started = self.stage.start(starter, name, fork, place, self.play.limits.load);
        if self.play.start == Start::Fork {
            self.note_hazards(parent, self.stage.members.len() - 1);
        }
        let child = started?;
        self.cast.insert(name, child);
        if self.play.start != Start::Fork {
            self.load(child, place)?;
        }
        Ok(())
    }

    fn note_hazards(&mut self, parent: Who, child: Who) {
        let members = &mut self.stage.members;
        members[child].driver = members[parent].driver.clone();
        let (Some(parent_pid), Some(child_pid)) = (members[parent].pid, members[child].pid) else {
            return;
        };
        let process = members[parent].name.clone();
        let inherited = self.stage.tree.processes.get(&parent_pid).map_or(0, |p| p.lost.len());
        let mut threads = self.stage.tree.lost_threads(child_pid, parent_pid);
        threads.drain(..inherited.min(threads.len()));
        let driver = members[parent].driver.clone().map(|(initialised_in, device)| {
            Hazard::GpuDriver { process: process.clone(), device, initialised_in }
        });
        let threads = (!threads.is_empty()).then_some(Hazard::Threads { process, threads });
        for hazard in threads.into_iter().chain(driver) {
            if !self.outcome.hazards.contains(&hazard) {
                self.outcome.hazards.push(hazard);
            }
        }
    }

    fn note_driver(&mut self, who: Who, place: &Place) {
        static HAS_GPU: LazyLock<bool> =
            LazyLock::new(|| GPU_DEVICES.iter().any(|device| Path::new(device).exists()));
        let member = &mut self.stage.members[who];
        if let Some(pid) = member.living().filter(|_| *HAS_GPU && member.driver.is_none()) {
            let device = proc::targets(pid).find(|target| GPU_DEVICES.contains(&target.as_str()));
            member.driver = device.map(|device| (Some(place.clone()), device));
        }
    }
}
