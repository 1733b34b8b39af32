//! Forks at each place where another thread holds a lock. `docs/sweep.md` gives the method.

pub mod command;
mod locks;
pub mod options;
mod report;
pub mod site;
pub mod subject;

use crate::keeper::JobKind;

pub const JOBS: &[JobKind] =
    &[JobKind::of::<subject::job::SweepJob>(), JobKind::of::<command::job::CommandSweepJob>()];
