//! Runs the file of `--kernel` once on a faked GPU, and takes its kernel's types and constants from its launches.

use std::collections::BTreeMap;
use std::process::Command;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::checks::cuda::CudaWatch;
use crate::keeper::helper::Helper;
use crate::keeper::{Context, JobAbort, Perform};
use crate::model::Kernel;
use crate::protocol::Job;
use crate::subject::Launch;
use crate::targets::Launcher;

/// A file that runs for longer is ended, and its launches so far count.
const LIMIT: Duration = Duration::from_secs(120);

#[derive(Serialize, Deserialize)]
pub struct KernelTrialJob {
    /// Triton.
    pub launch: Launch,
    pub kernel: Kernel,
}

/// All is empty if the file could not be run, or has no such kernel.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct KernelTrial {
    /// The kernels that the file launches, if there are several and none is named.
    pub choices: Vec<String>,
    pub entry: Option<String>,
    pub extracted: Option<String>,
    /// Otherwise the types are guesses.
    pub was_launched: bool,
    pub types: BTreeMap<String, String>,
    pub constants_in_turn: Vec<BTreeMap<String, Value>>,
    /// The last line that the run printed.
    pub last_words: String,
}

impl Job for KernelTrialJob {
    const NAME: &str = "kernel-trial";
    type Update = ();
    type Output = KernelTrial;
}

impl Perform for KernelTrialJob {
    fn perform(&self, context: &mut Context) -> Result<KernelTrial, JobAbort> {
        context.tracer.reset(true);
        // The observer makes true what an installed package asserts of made-up values.
        context.tracer.observe(CudaWatch::of_stand_in());
        let (launcher, answer) =
            (Launcher::in_scratch(&mut context.scratch)?, context.scratch.path("trial.json")?);
        let mut launch = self.launch.clone();
        launch.fake_gpu.get_or_insert_default();
        let (agent, _) = launcher.agent(&launch)?;
        let Kernel { path, entry, signature, constants_in_turn, .. } = &self.kernel;
        let given = Vec::from_iter(
            signature.keys().chain(constants_in_turn.iter().take(1).flat_map(BTreeMap::keys)),
        );
        let mut command = Command::new(agent.get_program());
        command.arg(launcher.support.join("forkcheck_triton_trial.py"));
        command
            .arg(json!({ "path": path, "entry": entry, "given": given }).to_string())
            .arg(&answer);
        for (name, value) in agent.get_envs() {
            match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
        let (mut helper, began) =
            (Helper::start(&mut context.tracer, &command, true)?, Instant::now());
        while helper.turn(context)?.1.is_none() && began.elapsed() < LIMIT {}
        let trial = serde_json::from_slice(&std::fs::read(answer).unwrap_or_default());
        let last_words = helper.output.tail().lines().last().unwrap_or_default().to_owned();
        Ok(KernelTrial { last_words, ..trial.unwrap_or_default() })
    }
}

impl KernelTrial {
    pub fn has_answer(&self) -> bool {
        !self.types.is_empty() || !self.choices.is_empty()
    }

    /// The kernel with what was found. What the user has given with `-D` and `-T` stays.
    pub fn applied_to(self, given: Kernel) -> Kernel {
        let Some(extracted) = self.extracted else { return given };
        let count = self.constants_in_turn.len().max(given.constants_in_turn.len());
        let turn = |index: usize| {
            let mut constants =
                self.constants_in_turn[index % self.constants_in_turn.len()].clone();
            constants.retain(|name, _| !given.signature.contains_key(name));
            constants
                .extend(given.constants_in_turn[index % given.constants_in_turn.len()].clone());
            constants
        };
        Kernel {
            constants_in_turn: (0..count).map(turn).collect(),
            signature: self.types.into_iter().chain(given.signature).collect(),
            entry: self.entry,
            extracted: Some(extracted),
            ..given
        }
    }
}
