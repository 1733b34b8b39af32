//! A whole exploration: its controls, then trials on every core until none is left or the budget is.

mod board;
mod campaign;
mod chain;
mod confirm;
mod control;
mod coverage;
mod excerpt;
mod expected;
mod first_pass;
mod hazards;
mod hits;
mod injections;
mod job;
mod judge;
mod options;
mod orders;
mod output;
mod own_caches;
mod player;
mod random;
mod search;
mod shrink;
mod trial;
mod turns;
mod worker;

use std::path::PathBuf;

use super::cases::Controlled;
use super::check::{Check, CheckKind, Checked, Means};
use crate::case::{Action, Script};
use crate::keeper::JobKind;
use crate::model::{KernelId, LoadedSubject, Outcome, Record, Run};
use crate::protocol::SetupError;
use crate::runner::Slot;
use crate::targets::Target;
use job::RankProgram;
use options::Aim;
pub use options::Explore;
pub use own_caches::{CacheCandidates, confirm_caches, is_code};
use player::Setup;
use search::Exploration;

const KERNEL: &str = "sub";

pub const CHECK: CheckKind = CheckKind {
    name: "explore",
    jobs: &[JobKind::of::<job::ExploreJob>()],
    #[cfg(feature = "cli")]
    describe: options::describe,
    #[cfg(feature = "cli")]
    read: super::check::read::<Explore>,
};

impl Check for Explore {
    fn run(&self, target: &Target, means: &Means) -> Checked {
        let aim = self.aim(target, means);
        let mut run = Run {
            denies_hazards: !self.deny.is_empty(),
            shard: self.shard(&aim),
            is_exploration: true,
            options: if aim.ranks != 2 { format!("--ranks {}", aim.ranks) } else { String::new() },
            ..Run::default()
        };
        match explore(target, &self.own_caches, &aim, means) {
            Ok(Exploration { records, identity, error }) => {
                run.records = records.into_iter().map(|record| record.advised(&[])).collect();
                run.subjects.extend(
                    identity.map(|identity| LoadedSubject { subject: aim.label, identity }),
                );
                match error {
                    Some(SetupError::Interrupted) => run.interrupted = true,
                    Some(error) => {
                        run.unfinished =
                            Some(format!("the exploration ended early: {}", error.why()))
                    }
                    None => {}
                }
            }
            Err(SetupError::Interrupted) => run.interrupted = true,
            Err(SetupError::Broken(why, finding)) => {
                run.records = aim.records_of(Outcome::broken(&why, finding.map(|finding| *finding)))
            }
            Err(SetupError::Gap(gap)) => {
                run.records = aim.records_of(Outcome::skipped("").with_gaps([*gap]))
            }
        }
        Checked { run, presentation: None }
    }

    fn blank_records(&self, target: &Target, means: &Means) -> Vec<Record> {
        self.aim(target, means).records_of(Outcome::skipped(""))
    }
}

impl Aim {
    /// For an exploration that could not begin.
    fn records_of(&self, outcome: Outcome) -> Vec<Record> {
        self.faults.iter().map(|&kind| self.blank_record(kind).with(outcome.clone())).collect()
    }
}

fn explore(
    target: &Target,
    own_caches: &[PathBuf],
    aim: &Aim,
    means: &Means,
) -> Result<Exploration, SetupError> {
    let slot = &mut Slot::new(means.settings);
    let program = match target {
        Target::Command(program) => RankProgram::Command(program.clone()),
        Target::Subject(subject) => {
            let kernel = means.settings.kernels(&[KERNEL]).remove(0);
            RankProgram::Subject(subject.launch(slot, means.progress)?.clone(), Box::new(kernel))
        }
    };
    let setup = Setup {
        program,
        own_caches: own_caches.to_vec(),
        user_files: means.settings.user_files.clone(),
    };
    let control = control::learn(&setup, aim, means.progress)?;
    if let (Target::Subject(subject), RankProgram::Subject(launch, kernel)) =
        (target, &setup.program)
    {
        let identity = control.identity.clone().unwrap_or_default();
        subject.spec.check_loaded(&identity).map_err(|why| SetupError::Broken(why, None))?;
        // A second cache outside the folder could answer for the ranks. Any case's control looks for one.
        if control.writes_outside {
            let id = KernelId { name: kernel.name.clone(), variant: 0, tier: None };
            let actions = [Action::Compile(id.clone()), Action::Run(id)];
            let script = Script::on(std::slice::from_ref(kernel), actions);
            let subject = Controlled::of(subject.clone());
            subject.baseline(&subject.control_for(&script), launch, slot)?;
        }
    }
    Ok(search::search(&setup, control, aim, means.progress))
}
