//! The agents of one subject, and what can be asked of them, with each reply in its own type.

use std::process::Command;
use std::time::Duration;

use nix::unistd::Pid;
use serde::{Deserialize, Serialize};

use super::JobAbort;
use super::scratch::Scratch;
use super::stage::{Stage, Who};
use crate::artifact::Artifact;
use crate::case::PARENT;
use crate::model::{Identity, Kernel, Start, StepRef, Traits};
use crate::protocol::{Handle, Reply, Request};
use crate::subject::Launch;

/// A time for each kind of step.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Limits {
    pub load: Duration,
    /// Also for dumping and restoring.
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

pub struct Company<'a> {
    pub stage: Stage<'a>,
    pub scratch: &'a mut Scratch,
    pub start: Start,
    pub limits: Limits,
    /// The request that loads the subject.
    pub load: Request,
    server: Option<Who>,
    numbers: u64,
}

/// Asks, and takes the reply apart.
macro_rules! ask {
    ($company:expr, $who:expr, $request:expr, $place:expr, $limit:ident, $reply:pat => $value:expr) => {
        match $company.stage.ask($who, $request, $place, $company.limits.$limit)? {
            $reply => Ok($value),
            _ => Err($company.stage.out_of_turn($who)),
        }
    };
}

impl<'a> Company<'a> {
    /// Also returns the command of the first agent, for [`Self::open`].
    pub fn new(
        stage: Stage<'a>,
        scratch: &'a mut Scratch,
        launch: &Launch,
        start: Start,
        limits: Limits,
    ) -> Result<(Self, Command), JobAbort> {
        let (cache, tmp) = (scratch.folder("cache")?, scratch.folder("tmp")?);
        let (command, load) = launch.prepare(&cache, &tmp, &scratch.path("support")?)?;
        Ok((Company { stage, scratch, start, limits, load, server: None, numbers: 0 }, command))
    }

    /// Starts the parent, which has yet to load the subject.
    pub fn open(&mut self, command: Command, has_children: bool) -> Result<Who, JobAbort> {
        let place = &StepRef::implicit(PARENT, "load");
        let parent = self.stage.open(command, place, self.limits.load)?;
        if self.start == Start::Forkserver && has_children {
            // In brackets, which no process of a case can be named with.
            self.server =
                Some(self.stage.start(parent, "(forkserver)", false, place, self.limits.load)?);
        }
        Ok(parent)
    }

    /// Starts and loads an agent that is no child of another. `cache` names its scratch folder for that.
    pub fn open_apart(
        &mut self,
        launch: &Launch,
        cache: &str,
        place: &StepRef,
    ) -> Result<(Who, Identity), JobAbort> {
        let number = self.number();
        let (cache, tmp) =
            (self.scratch.path(cache)?, self.scratch.folder(&format!("tmp-{number}"))?);
        std::fs::create_dir_all(&cache)?;
        // A cache may go by the path of the adapter, as Numba's does.
        let support =
            if launch.is_packaged() { "support".to_owned() } else { format!("support-{number}") };
        let support = self.scratch.path(&support)?;
        let (command, load) = launch.prepare(&cache, &tmp, &support)?;
        let who = self.stage.open(command, place, self.limits.load)?;
        ask!(self, who, &load, place, load, Reply::Loaded(identity) => (who, identity))
    }

    /// Starts a child. Unless it is a fork of its parent, it has yet to load the subject.
    pub fn beget(
        &mut self,
        parent: Who,
        name: &str,
        start: Start,
        place: &StepRef,
    ) -> Result<Who, JobAbort> {
        let starter = self.server.filter(|_| start == Start::Forkserver).unwrap_or(parent);
        self.stage.start(starter, name, start != Start::Spawn, place, self.limits.load)
    }

    /// A number that no other handle, job or worker has.
    pub fn number(&mut self) -> u64 {
        self.numbers += 1;
        self.numbers
    }

    pub fn load(&mut self, who: Who, place: &StepRef) -> Result<Identity, JobAbort> {
        ask!(self, who, &self.load, place, load, Reply::Loaded(identity) => identity)
    }

    pub fn describe(&mut self, who: Who, place: &StepRef) -> Result<Traits, JobAbort> {
        ask!(self, who, &Request::Describe, place, load, Reply::Described(traits) => traits)
    }

    /// For the requests that only free things or set them up.
    pub fn order(&mut self, who: Who, request: &Request, place: &StepRef) -> Result<(), JobAbort> {
        ask!(self, who, request, place, exit, Reply::Done => ())
    }

    pub fn compile(
        &mut self,
        who: Who,
        kernel: Kernel,
        place: &StepRef,
    ) -> Result<Handle, JobAbort> {
        let handle = self.number();
        ask!(self, who, &Request::Compile { kernel, handle }, place, compile, Reply::Done => handle)
    }

    /// Gives an agent a second thread, which compiles after `Request::ResumeBackground`. Returns its id.
    pub fn aside(
        &mut self,
        who: Who,
        kernel: Kernel,
        endless: bool,
        place: &StepRef,
    ) -> Result<Pid, JobAbort> {
        let request = &Request::StartBackground { kernel, endless };
        ask!(self, who, request, place, load, Reply::Started { pid } => Pid::from_raw(pid))
    }

    /// Lets that thread begin, or waits for it. In Python, either may take as long as a compile.
    pub fn direct_aside(
        &mut self,
        who: Who,
        request: &Request,
        place: &StepRef,
    ) -> Result<(), JobAbort> {
        ask!(self, who, request, place, compile, Reply::Done => ())
    }

    pub fn run(
        &mut self,
        who: Who,
        handle: Handle,
        place: &StepRef,
    ) -> Result<Option<String>, JobAbort> {
        ask!(self, who, &Request::Run { handle }, place, run, Reply::Ran { result } => result)
    }

    pub fn dump(
        &mut self,
        who: Who,
        handle: Handle,
        place: &StepRef,
    ) -> Result<Option<String>, JobAbort> {
        ask!(self, who, &Request::Dump { handle }, place, compile, Reply::Dumped { binary } => binary)
    }

    pub fn restore(
        &mut self,
        who: Who,
        kernel: Kernel,
        binary: String,
        place: &StepRef,
    ) -> Result<Handle, JobAbort> {
        let handle = self.number();
        ask!(self, who, &Request::Restore { kernel, binary, handle }, place, compile, Reply::Done => handle)
    }

    /// Makes a saved artifact ready to call: from its binary if `trust_binary`, else from its recipe.
    pub fn revive(
        &mut self,
        who: Who,
        artifact: &Artifact,
        trust_binary: bool,
        place: &StepRef,
    ) -> Result<Handle, JobAbort> {
        let number = self.number();
        let kernel = artifact.unpack(&self.scratch.path(&format!("recipe-{number}"))?)?;
        match artifact.encoded_binary().filter(|_| trust_binary) {
            Some(binary) => self.restore(who, kernel, binary, place),
            None => self.compile(who, kernel, place),
        }
    }
}
