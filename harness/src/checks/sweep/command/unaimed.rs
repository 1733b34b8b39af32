//! The runs of a command that are aimed at no site, and the failures that no site is to blame for.

use super::job::{CommandRun, CommandSweepJob};
use crate::model::{Finding, Verdict};
use crate::protocol::SetupError;
use crate::runner::Slot;

/// How often a run with no aim is made until it passes, as its fork may meet a lock by chance.
pub const UNAIMED_TRIES: usize = 8;

pub fn broken(why: &str, finding: Option<&Finding>) -> SetupError {
    let failure = finding.map(|it| format!("\n{}: {}\n{}", it.process, it.detail, it.output));
    SetupError::Broken(format!("{why}{}", failure.unwrap_or_default().trim_end()), None)
}

/// Whether a finding is a fault however the run was timed. An error or a timeout may be the
/// command's own, or come of the delay.
pub fn stands_alone(finding: &Finding) -> bool {
    matches!(finding.verdict, Verdict::Deadlock | Verdict::Crash)
}

/// Runs a job until it passes. Returns the last run, with the first failure that stands alone in `by_chance`.
pub fn run_unaimed(
    job: &CommandSweepJob,
    slot: &mut Slot,
    by_chance: &mut Option<Finding>,
) -> Result<CommandRun, SetupError> {
    let mut tries = 0;
    loop {
        let run = slot.run(job, drop)?;
        tries += 1;
        *by_chance = by_chance.take().or(run.finding.clone().filter(stands_alone));
        let is_final = |finding: &Finding| {
            let has_listed = !job.aims.is_empty() && stands_alone(finding);
            has_listed || run.forkers.is_empty() || finding.verdict == Verdict::Timeout
        };
        if tries == UNAIMED_TRIES || run.finding.as_ref().is_none_or(is_final) {
            return Ok(run);
        }
    }
}
