//! Cases: lists of steps for named processes, read from TOML and checked before anything runs.

mod cast;
mod file;
mod find;
mod line;

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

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
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Action {
    Compile(KernelId),
    Run(KernelId),
    Release,
    CollectorOn,
    DeleteCache,
    Start(String),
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
            Action::Exit => f.write_str("exit"),
            Action::ExitNow => f.write_str("exit-now"),
            Action::Kill => f.write_str("kill"),
        }
    }
}

impl Script {
    /// The control: one process compiles and runs, once each, what this script does.
    pub fn control(&self) -> Script {
        let mut steps: Vec<Step> = Vec::new();
        for Step { action, .. } in &self.steps {
            let wanted = matches!(action, Action::Compile(_) | Action::Run(_));
            if wanted && !steps.iter().any(|step| step.action == *action) {
                steps.push(Step {
                    number: steps.len() + 1,
                    process: PARENT.to_owned(),
                    action: action.clone(),
                });
            }
        }
        Script { steps, kernels: self.kernels.clone() }
    }

    pub fn kernel(&self, id: &KernelId) -> Kernel {
        Kernel { variant: id.variant, ..self.kernels[&id.name].clone() }
    }

    /// The kernels that the script runs.
    pub fn runs(&self) -> impl Iterator<Item = &KernelId> {
        self.steps.iter().filter_map(|step| match &step.action {
            Action::Run(id) => Some(id),
            _ => None,
        })
    }
}
