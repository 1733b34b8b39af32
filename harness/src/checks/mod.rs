//! The checks. Each folder holds one, with its observers, its keeper's job, its search and its text.

pub mod attach;
pub mod cases;
pub mod check;
pub mod cuda;
pub mod explore;
pub mod options;
pub mod program;
#[cfg(feature = "cli")]
pub mod repro;
pub mod sweep;
pub mod watch;

use crate::keeper::JobKind;
use check::CheckKind;

/// The checks that run a subject or a command many times. Each gets a subcommand with every report.
pub const CHECKS: &[CheckKind] = &[program::CHECK, sweep::CHECK, explore::CHECK];

/// What a keeper can do for any check.
pub fn jobs() -> impl Iterator<Item = JobKind> {
    let of_checks = CHECKS.iter().flat_map(|check| check.jobs);
    #[cfg(feature = "cli")]
    let of_checks = of_checks.chain(repro::JOBS);
    cases::JOBS.iter().chain(watch::JOBS).chain(of_checks).copied()
}
