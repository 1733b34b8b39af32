//! Watches an unmodified command: ends it when a deadlock blocks it, and notes what else went wrong.

mod job;
mod kept_cache;
mod records;
mod watched;

use crate::keeper::JobKind;

pub use job::WatchJob;
pub use records::Recorder;
pub use watched::Watched;

pub const JOBS: &[JobKind] = &[JobKind::of::<WatchJob>()];
