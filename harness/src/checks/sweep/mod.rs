//! Forks at each place where another thread holds a lock. `docs/sweep.md` gives the method.

mod command;
mod locks;
mod options;
mod report;
mod site;
mod subject;

use super::cases::Controlled;
use super::check::{Check, CheckKind, Checked, Means};
use crate::keeper::JobKind;
use crate::model::{Record, SWEEP, Start};
use crate::runner::Slot;
use crate::targets::Target;

pub use command::NO_CLEAN_RUN;
pub use options::Sweep;

pub const CHECK: CheckKind = CheckKind {
    name: "sweep",
    jobs: &[
        JobKind::of::<subject::job::SweepJob>(),
        JobKind::of::<command::job::CommandSweepJob>(),
    ],
    #[cfg(feature = "cli")]
    describe: options::describe,
    #[cfg(feature = "cli")]
    read: super::check::read::<Sweep>,
};

impl Check for Sweep {
    fn run(&self, target: &Target, means: &Means) -> Checked {
        let slot = &mut Slot::new(means.settings);
        let mut report = site::SweepReport::new(target, self, means);
        let done = match target {
            Target::Subject(subject) => {
                subject::sweep(&Controlled::of(subject.clone()), self, means, slot, &mut report)
            }
            Target::Command(program) => command::sweep(program, self, means, slot, &mut report),
        };
        report.time = report.began.elapsed();
        Checked { run: report.run(self, done), presentation: Some(Box::new(report)) }
    }

    fn blank_records(&self, target: &Target, _: &Means) -> Vec<Record> {
        vec![Record::new(&target.label(), SWEEP, Some(Start::Fork))]
    }
}
