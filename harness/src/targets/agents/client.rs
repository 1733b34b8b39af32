//! The agents of one subject, and what can be asked of them, with each reply in its own type.

use std::process::Command;
use std::time::Duration;

use nix::unistd::Pid;
use serde::{Deserialize, Serialize};

use super::process::AgentName;
use super::tree::{AgentId, AgentTree};
use crate::artifact::Artifact;
use crate::case::PARENT;
use crate::keeper::{Context, JobAbort, Scratch};
use crate::model::{Identity, Kernel, Start, StepRef, Traits};
use crate::protocol::{Handle, Reply, Request};
use crate::subject::Launch;
use crate::supervise::policy;
use crate::targets::launcher::{Launcher, PrivateFolders};

/// In brackets, which no process of a case can be named with.
const SERVER: &str = "(forkserver)";

/// A time for each kind of step.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Limits {
    pub load: Duration,
    /// For compiling, dumping and restoring.
    pub compile: Duration,
    pub run: Duration,
    /// For exits, and for `release`, which frees what an exit frees.
    pub exit: Duration,
}

impl Limits {
    pub fn map(self, change: impl Fn(Duration) -> Duration) -> Limits {
        let [load, compile, run, exit] = [self.load, self.compile, self.run, self.exit].map(change);
        Limits { load, compile, run, exit }
    }
}

pub struct AgentClient<'a> {
    pub tree: AgentTree<'a>,
    pub scratch: &'a mut Scratch,
    pub start: Start,
    pub limits: Limits,
    /// The request that loads the subject.
    pub load: Request,
    server: Option<AgentId>,
    server_has_loaded: bool,
    numbers: u64,
}

/// Asks, and takes the reply apart.
macro_rules! ask {
    ($client:expr, $agent:expr, $request:expr, $step:expr, $limit:ident, $reply:pat => $value:expr) => {
        match $client.tree.ask($agent, $request, $step, $client.limits.$limit)? {
            $reply => Ok($value),
            _ => Err($client.tree.out_of_turn($agent)),
        }
    };
}

impl<'a> AgentClient<'a> {
    /// Returns the client, and the command of the first agent for [`Self::open`].
    pub fn new(
        Context { tracer, runner, scratch }: &'a mut Context,
        launch: &Launch,
        start: Start,
        limits: Limits,
    ) -> Result<(Self, Command), JobAbort> {
        let tree = AgentTree::new(&policy::AGENTS, tracer, runner);
        let (command, load) = Launcher::in_scratch(scratch)?.agent(launch)?;
        Ok((
            AgentClient {
                tree,
                scratch,
                start,
                limits,
                load,
                server: None,
                server_has_loaded: false,
                numbers: 0,
            },
            command,
        ))
    }

    /// Starts the parent, which has yet to load the subject.
    pub fn open(&mut self, command: Command, has_children: bool) -> Result<AgentId, JobAbort> {
        let step = &StepRef::implicit(PARENT, "load");
        let parent = self.tree.open(command, step, self.limits.load)?;
        if self.start == Start::Forkserver && has_children {
            self.server = Some(self.tree.start(parent, SERVER, false, step, self.limits.load)?);
        }
        Ok(parent)
    }

    /// Has the forkserver load the subject, as Python's does when it imports the main module.
    pub fn preload_server(&mut self) -> Result<(), JobAbort> {
        if let Some(server) = self.server {
            self.load(server, &StepRef::implicit(SERVER, "load"))?;
            self.server_has_loaded = true;
        }
        Ok(())
    }

    /// The process whose loaded subject a new child of `parent` gets by its fork, if there is one.
    pub fn origin_of_child(&self, parent: AgentId, start: Start) -> Option<AgentId> {
        match start {
            Start::Fork => Some(parent),
            Start::Forkserver => self.server.filter(|_| self.server_has_loaded),
            Start::Spawn => None,
        }
    }

    /// Starts and loads an agent that is no child of another. `cache` names its scratch folder for that.
    pub fn open_apart(
        &mut self,
        launch: &Launch,
        cache: &str,
        step: &StepRef,
    ) -> Result<(AgentId, Identity), JobAbort> {
        let number = self.number();
        let (cache, tmp) =
            (self.scratch.path(cache)?, self.scratch.folder(&format!("tmp-{number}"))?);
        std::fs::create_dir_all(&cache)?;
        // A cache may go by the path of the adapter, as Numba's does.
        let support = if launch.shares_support() {
            "support".to_owned()
        } else {
            format!("support-{number}")
        };
        let support = self.scratch.path(&support)?;
        let private = Some(PrivateFolders { cache, tmp });
        let (command, load) = Launcher { private, support }.agent(launch)?;
        let agent = self.tree.open(command, step, self.limits.load)?;
        ask!(self, agent, &load, step, load, Reply::Loaded(identity) => (agent, identity))
    }

    /// Starts a child. Unless it has [an origin](Self::origin_of_child), it has yet to load the subject.
    pub fn start_child(
        &mut self,
        parent: AgentId,
        name: impl Into<AgentName>,
        start: Start,
        step: &StepRef,
    ) -> Result<AgentId, JobAbort> {
        let starter = self.server.filter(|_| start == Start::Forkserver).unwrap_or(parent);
        self.tree.start(starter, name, start != Start::Spawn, step, self.limits.load)
    }

    /// A number that no other handle, job or worker has.
    pub fn number(&mut self) -> u64 {
        self.numbers += 1;
        self.numbers
    }

    pub fn load(&mut self, agent: AgentId, step: &StepRef) -> Result<Identity, JobAbort> {
        ask!(self, agent, &self.load, step, load, Reply::Loaded(identity) => identity)
    }

    pub fn describe(&mut self, agent: AgentId, step: &StepRef) -> Result<Traits, JobAbort> {
        ask!(self, agent, &Request::Describe, step, load, Reply::Described(traits) => traits)
    }

    /// For the requests that only free things or set them up.
    pub fn order(
        &mut self,
        agent: AgentId,
        request: &Request,
        step: &StepRef,
    ) -> Result<(), JobAbort> {
        ask!(self, agent, request, step, exit, Reply::Done => ())
    }

    pub fn compile(
        &mut self,
        agent: AgentId,
        kernel: Kernel,
        step: &StepRef,
    ) -> Result<Handle, JobAbort> {
        let handle = self.number();
        ask!(self, agent, &Request::Compile { kernel, handle }, step, compile, Reply::Done => handle)
    }

    /// Gives an agent a second thread, which compiles after `Request::ResumeBackground`. Returns its id.
    pub fn start_background(
        &mut self,
        agent: AgentId,
        kernel: Kernel,
        endless: bool,
        step: &StepRef,
    ) -> Result<Pid, JobAbort> {
        let request = &Request::StartBackground { kernel, endless };
        ask!(self, agent, request, step, load, Reply::Started { pid } => Pid::from_raw(pid))
    }

    /// Lets that thread begin, or waits for it. In Python, either may take as long as a compile.
    pub fn direct_background(
        &mut self,
        agent: AgentId,
        request: &Request,
        step: &StepRef,
    ) -> Result<(), JobAbort> {
        ask!(self, agent, request, step, compile, Reply::Done => ())
    }

    pub fn run(
        &mut self,
        agent: AgentId,
        handle: Handle,
        step: &StepRef,
    ) -> Result<Option<String>, JobAbort> {
        ask!(self, agent, &Request::Run { handle }, step, run, Reply::Ran { result } => result)
    }

    pub fn dump(
        &mut self,
        agent: AgentId,
        handle: Handle,
        step: &StepRef,
    ) -> Result<Option<String>, JobAbort> {
        ask!(self, agent, &Request::Dump { handle }, step, compile, Reply::Dumped { binary } => binary)
    }

    pub fn restore(
        &mut self,
        agent: AgentId,
        kernel: Kernel,
        binary: String,
        step: &StepRef,
    ) -> Result<Handle, JobAbort> {
        let handle = self.number();
        ask!(self, agent, &Request::Restore { kernel, binary, handle }, step, compile, Reply::Done => handle)
    }

    /// Makes a saved artifact ready to call: from its binary if `trust_binary`, else from its recipe.
    pub fn revive(
        &mut self,
        agent: AgentId,
        artifact: &Artifact,
        trust_binary: bool,
        step: &StepRef,
    ) -> Result<Handle, JobAbort> {
        let number = self.number();
        let kernel = artifact.unpack(&self.scratch.path(&format!("recipe-{number}"))?)?;
        match artifact.encoded_binary().filter(|_| trust_binary) {
            Some(binary) => self.restore(agent, kernel, binary, step),
            None => self.compile(agent, kernel, step),
        }
    }
}
