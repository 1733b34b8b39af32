//! `check`: runs a command once, and then the checks that apply to it. `docs/check.md` has the rules.

mod file_trail;
mod first_run;
mod follow_ups;
mod options;
mod packages;
mod record;
mod trial_runs;
mod workers;

use super::check::{Check, CheckKind, Checked, Means};
use crate::config::Config;
use crate::keeper::JobKind;
use crate::model::{EXPLORE_PREFIX, LoadedSubject, Record, Run, WATCH};
use crate::protocol::SetupError;
use crate::runner::{ProgressListener, Settings};
use crate::targets::{Program, Target};
use follow_ups::FollowUps;
pub use options::ProgramCheck;
use trial_runs::TrialRuns;

pub const CHECK: CheckKind = CheckKind {
    name: "check",
    jobs: &[JobKind::of::<first_run::FirstRunJob>()],
    #[cfg(feature = "cli")]
    describe: options::describe,
    #[cfg(feature = "cli")]
    read: super::check::read::<ProgramCheck>,
};

impl Check for ProgramCheck {
    fn run(&self, target: &Target, means: &Means) -> Checked {
        let run = match target {
            Target::Command(program) => self.check(program, means),
            Target::Subject(_) => Err(SetupError::Broken(
                "that is a compiler, which `forkcheck run` checks".into(),
                None,
            )),
        };
        let run = run.unwrap_or_else(|error| Run {
            interrupted: matches!(error, SetupError::Interrupted),
            unfinished: Some(error.why().to_owned()),
            ..Run::default()
        });
        Checked { run, presentation: None }
    }

    fn blank_records(&self, target: &Target, _: &Means) -> Vec<Record> {
        vec![Record::new(&target.label(), WATCH, None)]
    }
}

/// Checks one of a project's commands, as a test does. The run has its known findings marked.
pub fn check_listed(program: &Program, config: &Config, progress: &dyn ProgressListener) -> Run {
    let settings = Settings::for_commands(config.defaults());
    let target = Target::Command(program.clone());
    let needs_every_finding = config.knows_of(&target.label());
    let means = Means { needs_every_finding, ..Means::new(&settings, progress) };
    let mut run = ProgramCheck::default().run(&target, &means).run;
    run.machine = crate::sys::this_machine();
    run.private_changes = settings.user_files.changed();
    run.denies_hazards = config.defaults().denies_hazards;
    config.mark_known(&mut run);
    run
}

impl ProgramCheck {
    fn check(&self, asked: &Program, means: &Means) -> Result<Run, SetupError> {
        let trial = TrialRuns::make(asked, means)?;
        let mut follow_ups = FollowUps::new(self, &trial, means);
        let mut records = follow_ups.run();

        let later = records.iter().flat_map(|record| record.outcome.failed_runs());
        let later = Vec::from_iter(later.map(|failed| failed.finding));
        let target = Target::Command(asked.clone());
        let flags = target.flags() + &means.settings.flags();
        let replay = format!("{}{flags} {}", target.invocation(CHECK.name), target.words());
        records.insert(0, trial.record(&later, &follow_ups.own_caches, replay));
        let own = trial.failures.iter().map(|failed| &failed.finding);
        let identity = trial.last.packages.identity(&Vec::from_iter(own.chain(&later)));
        Ok(Run {
            subjects: vec![LoadedSubject { subject: target.label(), identity }],
            cuda_inits: trial.last.watched.cuda_inits.clone(),
            is_exploration: records.iter().any(|it| it.case.starts_with(EXPLORE_PREFIX)),
            interrupted: follow_ups.is_interrupted,
            records,
            ..Run::default()
        })
    }
}
