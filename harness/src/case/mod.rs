//! Cases: lists of steps for named processes, read from TOML and checked before anything runs.

mod cast;
mod file;
mod find;
mod line;
mod upgrade;

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::gpu::Share;
use crate::model::{Kernel, KernelId, Start};

pub use find::{find, load_only, tagged};
pub use upgrade::{is_upgrade_case, upgrade_cases};

/// The process that every case begins with.
pub const PARENT: &str = "parent";

#[derive(Clone, Debug)]
pub struct Case {
    pub name: String,
    pub about: String,
    pub tags: Vec<String>,
    /// Its verdict is a matter of timing, so it repeats by itself.
    pub is_racy: bool,
    /// What names this case on a command line.
    pub argument: String,
    pub starts: Vec<Start>,
    pub script: Script,
    /// Why only `fork` can play the script, if that is so.
    pub needs_fork: Option<String>,
    pub needs_gpu: bool,
    /// Its kernels go to the driver as PTX, which only the built-in subjects can be told to do.
    pub needs_ptx: bool,
}

/// What the keeper plays.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Script {
    pub steps: Vec<Step>,
    /// The kernels that the steps name, each at variant 0.
    pub kernels: BTreeMap<String, Kernel>,
    /// It tests the subject's disk cache, and is nothing without one.
    pub needs_cache: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Step {
    /// Its place in the file, from 1. The steps of a range of variants share one.
    pub number: usize,
    pub process: String,
    pub action: Action,
    /// An error that the subject reports is a warning, and the case goes on.
    pub may_fail: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Action {
    Compile(KernelId),
    Run(KernelId),
    Release,
    CollectorOn,
    DeleteCache,
    Start(String),
    /// Starts a child by fork, whatever the case's start.
    Fork(String),
    StartPool(usize),
    Submit(KernelId),
    KillWorker,
    Collect,
    HotSwap(KernelId),
    Call(KernelId),
    AwaitSwap(KernelId),
    Save(KernelId),
    Load(KernelId),
    Rebuild(KernelId),
    /// Runs an artifact, and compares its binary too.
    Check(KernelId),
    KeepCompiling(KernelId),
    StopCompiling,
    Race(KernelId),
    KillWhileWriting(KernelId),
    DeleteWhileWriting(KernelId),
    DamageCache(KernelId),
    Cotenant(Share),
    Hold(Share),
    LetGo,
    /// Only in a control: compiles, runs and dumps a kernel, and with `true` each tier of it.
    Probe(KernelId, bool),
    /// Only in a control: a probe that also counts the writes to the cache.
    CountWrites(KernelId),
    /// Only in a control: compiles on a second thread, which not every subject can.
    CompileInBackground(KernelId),
    /// Only in a comparison: starts the old release, on the same cache.
    StartOldRelease(String),
    Exit,
    ExitNow,
    Kill,
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Action::Compile(kernel) => write!(f, "compile {kernel}"),
            Action::CompileInBackground(kernel) => write!(f, "compile {kernel} on a second thread"),
            Action::Run(kernel) => write!(f, "run {kernel}"),
            Action::Release => f.write_str("release"),
            Action::CollectorOn => f.write_str("collector-on"),
            Action::DeleteCache => f.write_str("delete-cache"),
            Action::Start(process) | Action::StartOldRelease(process) => {
                write!(f, "start {process}")
            }
            Action::Fork(process) => write!(f, "fork {process}"),
            Action::StartPool(size) => write!(f, "start-pool {size}"),
            Action::Submit(kernel) => write!(f, "submit {kernel}"),
            Action::KillWorker => f.write_str("kill-worker"),
            Action::Collect => f.write_str("collect"),
            Action::HotSwap(kernel) => write!(f, "hot-swap {kernel}"),
            Action::Call(kernel) => write!(f, "call {kernel}"),
            Action::AwaitSwap(kernel) => write!(f, "await-swap {kernel}"),
            Action::Save(kernel) => write!(f, "save {kernel}"),
            Action::Load(kernel) => write!(f, "load {kernel}"),
            Action::Rebuild(kernel) => write!(f, "rebuild {kernel}"),
            Action::Check(kernel) => write!(f, "check {kernel}"),
            Action::KeepCompiling(kernel) => write!(f, "keep-compiling {kernel}"),
            Action::StopCompiling => f.write_str("stop-compiling"),
            Action::Race(kernel) => write!(f, "race {kernel}"),
            Action::KillWhileWriting(kernel) => write!(f, "kill-while-writing {kernel}"),
            Action::DeleteWhileWriting(kernel) => write!(f, "delete-while-writing {kernel}"),
            Action::DamageCache(kernel) => write!(f, "damage-cache {kernel}"),
            Action::Cotenant(share) => write!(f, "cotenant {share}"),
            Action::Hold(share) => write!(f, "hold {share}"),
            Action::LetGo => f.write_str("let-go"),
            Action::Probe(kernel, _) | Action::CountWrites(kernel) => {
                write!(f, "compile, run and dump {kernel}")
            }
            Action::Exit => f.write_str("exit"),
            Action::ExitNow => f.write_str("exit-now"),
            Action::Kill => f.write_str("kill"),
        }
    }
}

impl Action {
    fn is_racy(&self) -> bool {
        matches!(self, Action::KeepCompiling(_)) || self.aims_at_writes()
    }

    fn aims_at_writes(&self) -> bool {
        matches!(
            self,
            Action::Race(_) | Action::KillWhileWriting(_) | Action::DeleteWhileWriting(_)
        )
    }
}

impl Script {
    /// One process does these things to built-in kernels.
    pub fn of(actions: impl IntoIterator<Item = Action>) -> Script {
        let names = forkcheck_kernels::ALL.iter().map(|kernel| kernel.name);
        let kernels = names.map(|name| (name.to_owned(), Kernel::named(name))).collect();
        Script { kernels, ..Script::default() }.with_steps(actions.into_iter().map(|a| (PARENT, a)))
    }

    /// The control: one process compiles and runs, once each, what this script does.
    ///
    /// It never loads a binary, so that a faulty `load` cannot become the reference.
    pub fn control(&self) -> Script {
        let mut actions = Vec::new();
        for step in &self.steps {
            let own = match step.action.clone() {
                action @ (Action::Compile(_) | Action::Run(_)) => vec![action],
                Action::Submit(id)
                | Action::Save(id)
                | Action::Check(id)
                | Action::DamageCache(id) => {
                    vec![Action::Probe(id, false)]
                }
                Action::HotSwap(id) => vec![Action::Probe(id, true)],
                Action::KeepCompiling(id) => {
                    vec![
                        Action::CompileInBackground(id.clone()),
                        Action::CompileInBackground(id.next()),
                    ]
                }
                Action::Race(id)
                | Action::KillWhileWriting(id)
                | Action::DeleteWhileWriting(id) => {
                    vec![Action::CountWrites(id)]
                }
                _ => continue,
            };
            for action in own {
                if !actions.contains(&action) {
                    actions.push(action);
                }
            }
        }
        self.with_steps(actions.into_iter().map(|action| (PARENT, action)))
    }

    /// A control's probes in another order and after another compile, as a worker may meet them.
    /// For a case about the cache, a fresh process then takes them from the cache.
    pub fn reshuffled(&self) -> Script {
        const READER: &str = "reader";
        let probes =
            Vec::from_iter(self.steps.iter().rev().filter_map(|step| match &step.action {
                probe @ Action::Probe(..) => Some(probe.clone()),
                Action::CountWrites(id) => Some(Action::Probe(id.clone(), false)),
                _ => None,
            }));
        let mut steps = Vec::from_iter(probes.iter().map(|probe| (PARENT, probe.clone())));
        if let Some(Action::Probe(id, _)) = probes.first() {
            steps.insert(
                0,
                (PARENT, Action::Compile(KernelId { variant: id.variant ^ 1, ..id.clone() })),
            );
        }
        if self.needs_cache {
            steps.push((PARENT, Action::Start(READER.to_owned())));
            steps.extend(probes.into_iter().map(|probe| (READER, probe)));
        }
        self.with_steps(steps)
    }

    /// A control without its second threads.
    pub fn on_main_thread(&self) -> Script {
        self.with_steps(self.steps.iter().map(|step| match &step.action {
            Action::CompileInBackground(id) => (PARENT, Action::Compile(id.clone())),
            action => (&*step.process, action.clone()),
        }))
    }

    fn with_steps<'a>(&self, steps: impl IntoIterator<Item = (&'a str, Action)>) -> Script {
        let step = |(number, (process, action)): (usize, (&str, Action))| Step {
            number,
            process: process.to_owned(),
            action,
            may_fail: false,
        };
        let steps = (1..).zip(steps).map(step).collect();
        Script { steps, kernels: self.kernels.clone(), needs_cache: self.needs_cache }
    }

    pub fn kernel(&self, id: &KernelId) -> Kernel {
        Kernel { variant: id.variant, tier: id.tier, ..self.kernels[&id.name].clone() }
    }

    /// The kernels that a control runs.
    pub fn runs(&self) -> impl Iterator<Item = &KernelId> {
        self.steps.iter().filter_map(|step| match &step.action {
            Action::Run(id) | Action::Probe(id, _) | Action::CountWrites(id) => Some(id),
            _ => None,
        })
    }

    pub fn always_forks(&self) -> bool {
        self.steps.iter().any(|step| matches!(step.action, Action::Fork(_)))
    }

    pub fn needs_busy_kernel(&self) -> bool {
        self.steps.iter().any(|step| matches!(step.action, Action::Cotenant(_) | Action::Hold(_)))
    }

    /// Whether it moves binaries between processes, and is nothing without that.
    pub fn needs_binaries(&self) -> bool {
        self.steps.iter().any(|step| matches!(step.action, Action::HotSwap(_) | Action::Save(_)))
    }
}
