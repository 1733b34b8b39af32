//! Tells a fault of the subject from a machine that lets no more processes or threads start.

use super::abort::JobAbort;
use crate::model::{Finding, Verdict};
use crate::sys;

/// Fails the job if a limit on processes may explain a finding. Call this before the processes are ended.
pub fn rule_out(finding: &Finding) -> Result<(), JobAbort> {
    let may_be_explained = match finding.verdict {
        Verdict::Error | Verdict::Crash => true,
        Verdict::Deadlock | Verdict::Timeout => finding.lost_threads.is_empty(),
        Verdict::WrongResult
        | Verdict::Leak
        | Verdict::Pass
        | Verdict::Skipped
        | Verdict::Inconclusive
        | Verdict::CacheMiss
        | Verdict::Broken => false,
    };
    // A process that failed for want of a thread has given back those that it had, a pool's worth or two.
    let room = (8 + 2 * sys::cores()).min(256);
    match may_be_explained && !sys::can_start_threads(room) {
        true => Err(JobAbort::Failed(format!(
            "{}, which may be why {} failed: {}",
            sys::PROCESS_LIMIT,
            finding.process,
            finding.detail
        ))),
        false => Ok(()),
    }
}
