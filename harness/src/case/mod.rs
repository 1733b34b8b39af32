//! Cases: lists of steps for named processes, read from TOML and checked before anything runs.

mod cast;
mod file;
mod find;
mod line;

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::gpu::Share;
use crate::kernel::{Kernel, KernelId};
use crate::verdict::Start;

pub use find::find;

/// The process that every case begins with.
pub const PARENT: &str = "parent";

#[derive(Clone, Debug)]
pub struct Case {
    pub name: String,
    pub about: String,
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
    Cotenant(Share),
    Hold(Share),
    LetGo,
    /// Only in a control: compiles, runs and dumps a kernel, and with `true` each tier of it.
    Probe(KernelId, bool),
    Exit,
    ExitNow,
    Kill,
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Action::Compile(kernel) => write!(f, "compile {kernel}"),
            Action::Run(kernel) => write!(f, "run {kernel}"),
            Action::Release => f.write_str("release"),
            Action::CollectorOn => f.write_str("collector-on"),
            Action::DeleteCache => f.write_str("delete-cache"),
            Action::Start(process) => write!(f, "start {process}"),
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
            Action::Cotenant(share) => write!(f, "cotenant {share}"),
            Action::Hold(share) => write!(f, "hold {share}"),
            Action::LetGo => f.write_str("let-go"),
            Action::Probe(kernel, _) => write!(f, "compile, run and dump {kernel}"),
            Action::Exit => f.write_str("exit"),
            Action::ExitNow => f.write_str("exit-now"),
            Action::Kill => f.write_str("kill"),
        }
    }
}

impl Script {
    /// The control: one process compiles and runs, once each, what this script does.
    ///
    /// It never loads a binary, so that a faulty `load` cannot become the reference.
    pub fn control(&self) -> Script {
        let mut actions = Vec::new();
        for step in &self.steps {
            let action = match &step.action {
                action @ (Action::Compile(_) | Action::Run(_)) => action.clone(),
                Action::Submit(id) | Action::Save(id) => Action::Probe(id.clone(), false),
                Action::HotSwap(id) => Action::Probe(id.clone(), true),
                _ => continue,
            };
            if !actions.contains(&action) {
                actions.push(action);
            }
        }
        self.with_actions(actions)
    }

    /// A control's probes in another order and after another compile, as a worker may meet them.
    pub fn reshuffled(&self) -> Script {
        let probes = self.steps.iter().rev().map(|step| step.action.clone());
        let mut actions: Vec<Action> = probes.filter(|a| matches!(a, Action::Probe(..))).collect();
        if let Some(Action::Probe(id, _)) = actions.first() {
            actions.insert(0, Action::Compile(KernelId { variant: id.variant ^ 1, ..id.clone() }));
        }
        self.with_actions(actions)
    }

    fn with_actions(&self, actions: Vec<Action>) -> Script {
        let step =
            |(number, action)| Step { number, process: PARENT.to_owned(), action, may_fail: false };
        Script { steps: (1..).zip(actions).map(step).collect(), kernels: self.kernels.clone() }
    }

    pub fn kernel(&self, id: &KernelId) -> Kernel {
        Kernel { variant: id.variant, tier: id.tier, ..self.kernels[&id.name].clone() }
    }

    /// The kernels that a control runs.
    pub fn runs(&self) -> impl Iterator<Item = &KernelId> {
        self.steps.iter().filter_map(|step| match &step.action {
            Action::Run(id) | Action::Probe(id, _) => Some(id),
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
