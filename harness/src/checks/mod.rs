//! The checks. Each folder holds one, with its observers, its keeper's job, its search and its text.

pub mod attach;
pub mod cases;
pub mod cuda;
pub mod explore;
pub mod sweep;
pub mod watch;

use crate::keeper::JobKind;

/// What a keeper does for each check.
pub const JOBS: &[&[JobKind]] = &[cases::JOBS, explore::JOBS, sweep::JOBS, watch::JOBS];
