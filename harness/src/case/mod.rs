//! Cases: lists of steps for named processes, read from TOML and checked before anything runs.

mod file;
mod find;
mod line;
mod upgrade;
mod validator;
mod verbs;

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::model::{Kernel, KernelId, Start};

pub use find::{find, load_only, tagged};
pub use upgrade::{OLD_RELEASE, is_upgrade_case, upgrade_cases};
pub use verbs::{Action, Rule};

use verbs::Syntax;

/// The process that every case begins with.
pub const PARENT: &str = "parent";

#[derive(Clone, Debug)]
pub struct Case {
    pub name: String,
    pub about: String,
    pub tags: Vec<String>,
    /// The case's verdict is a matter of timing, so the case repeats by itself.
    pub is_racy: bool,
    /// Its runs differ by more than the plans of its steps on the cache.
    pub is_left_to_chance: bool,
    /// Its only race is between a compiling thread and the start of a child.
    pub races_only_with_start: bool,
    /// What names this case on a command line.
    pub argument: String,
    pub starts: Vec<Start>,
    pub script: Script,
    /// Why only `fork` can run the script, if that is so.
    pub needs_fork: Option<String>,
    pub needs_gpu: bool,
    /// The case shows nothing on a faked GPU.
    pub needs_launch: bool,
    /// The case's kernels go to the driver as PTX, which only built-in subjects can be told to emit.
    pub needs_ptx: bool,
}

impl Case {
    /// The files that the case was read from: its own, and those of its kernels.
    pub fn files(&self) -> Vec<PathBuf> {
        let own = (self.argument != self.name).then(|| PathBuf::from(&self.argument));
        let kernels = self.script.kernels.values().filter_map(|kernel| kernel.path.clone());
        own.into_iter().chain(kernels).collect()
    }
}

/// The steps and kernels of a case, as the keeper needs them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Script {
    pub steps: Vec<Step>,
    /// The kernels that the steps name, each at variant 0.
    pub kernels: BTreeMap<String, Kernel>,
    /// The script tests the subject's disk cache, and is skipped without one.
    pub needs_cache: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Step {
    /// The step's place in the file, from 1. The steps of a range of variants share one.
    pub number: usize,
    pub process: String,
    pub action: Action,
    /// An error that the subject reports is a warning, and the case goes on.
    pub may_fail: bool,
}

impl Script {
    /// One process does these things to these kernels.
    pub fn on(kernels: &[Kernel], actions: impl IntoIterator<Item = Action>) -> Script {
        let kernels = kernels.iter().map(|kernel| (kernel.name.clone(), kernel.clone())).collect();
        Script { kernels, ..Script::default() }.with_steps(actions.into_iter().map(|a| (PARENT, a)))
    }

    /// Puts a user's kernel in the place of each built-in one. Those stay apart by their variants.
    pub fn replace_builtin_kernels(&mut self, own: &Kernel) {
        let first_variant = |name: &str| match name {
            "sub" => 0,
            "empty" => 1000,
            _ => 2000,
        };
        let replaced = BTreeMap::from_iter(
            self.kernels.extract_if(.., |_, kernel| kernel.builtin().is_some()),
        );
        for step in &mut self.steps {
            if let Syntax::Kernel(id, make) = step.action.syntax()
                && let Some(old) = replaced.get(&id.name)
            {
                self.kernels.insert(
                    own.name.clone(),
                    Kernel { options: old.options.clone(), ..own.clone() },
                );
                let variant = first_variant(&id.name) + id.variant;
                step.action = make(KernelId { name: own.name.clone(), variant, tier: id.tier });
            }
        }
    }

    /// The control: one process compiles and runs, once each, what this script does.
    ///
    /// It never loads a binary, so that a faulty `load` cannot become the reference.
    pub fn control(&self) -> Script {
        let mut actions = Vec::new();
        for action in self.steps.iter().flat_map(|step| step.action.in_control()) {
            if !actions.contains(&action) {
                actions.push(action);
            }
        }
        // Operations are noted first, as a kernel that is in the cache makes no write.
        actions.sort_by_key(|action| !matches!(action, Action::NoteOperations(_)));
        self.with_steps(actions.into_iter().map(|action| (PARENT, action)))
    }

    /// A control's probes in another order and after another compile, as a worker may meet them.
    /// For a case about the cache, a fresh process then takes them from the cache.
    pub fn reshuffled(&self) -> Script {
        const READER: &str = "reader";
        let probes =
            Vec::from_iter(self.steps.iter().rev().filter_map(|step| match &step.action {
                probe @ Action::Probe(..) => Some(probe.clone()),
                Action::NoteOperations(id) => Some(Action::Probe(id.clone(), false)),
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
        Kernel { tier: id.tier, ..self.kernels[&id.name].clone().with_variant(id.variant) }
    }

    /// The kernels that a control runs.
    pub fn runs(&self) -> impl Iterator<Item = &KernelId> {
        self.steps.iter().filter_map(|step| match &step.action {
            Action::Run(id) | Action::Probe(id, _) | Action::NoteOperations(id) => Some(id),
            _ => None,
        })
    }

    /// Whether nothing but the start of a child comes while a second thread compiles, and no step
    /// is racy in another way.
    fn races_only_with_start(&self) -> bool {
        let mut is_compiling = false;
        let is_calm = |step: &Step| match &step.action {
            Action::KeepCompiling(_) => !std::mem::replace(&mut is_compiling, true),
            Action::StopCompiling => std::mem::take(&mut is_compiling),
            Action::Start(_) => true,
            other => !is_compiling && !other.rules().contains(&Rule::IsRacy),
        };
        self.steps.iter().all(is_calm)
    }

    /// Whether the verb of any step has this rule.
    pub fn has(&self, rule: Rule) -> bool {
        self.steps.iter().any(|step| step.action.rules().contains(&rule))
    }
}
