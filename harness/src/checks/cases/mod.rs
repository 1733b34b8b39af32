//! Runs cases on subjects: each against a control, as often as it takes.

mod cache_plans;
mod conclusion;
pub mod control;
mod controls;
pub mod job;
pub mod kernel_trial;
pub mod outside_cache;
pub mod outside_cache_job;
mod schedule;
pub mod steps;
mod turns;
mod unit;

pub use controls::Controlled;
pub use schedule::run_all;
pub use unit::Unit;

use crate::keeper::JobKind;

pub const JOBS: &[JobKind] = &[
    JobKind::of::<job::CaseJob>(),
    JobKind::of::<kernel_trial::KernelTrialJob>(),
    JobKind::of::<outside_cache_job::OutsideCacheJob>(),
];
