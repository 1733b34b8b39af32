//! What the other starts say about a finding, and the remedy that the evidence supports.

use crate::model::{Hazard, Record, Start, Verdict};
use crate::text;

/// The starts with which the same case passed. `row` holds its records.
pub fn passing(row: &[Record]) -> Vec<Start> {
    row.iter()
        .filter(|other| other.verdict == Verdict::Pass)
        .filter_map(|other| other.start)
        .collect()
}

fn fails_without_fork(record: &Record, row: &[Record]) -> bool {
    let mut all = row.iter().chain([record]);
    !record.always_forks
        && all.any(|other| other.start == Some(Start::Spawn) && other.verdict == record.verdict)
}

pub fn comparison(record: &Record, row: &[Record]) -> Option<String> {
    let passing = passing(row);
    match record.start? {
        _ if !passing.is_empty() => {
            Some(format!("the same case passes with {}", text::list(passing, "and")))
        }
        Start::Fork if fails_without_fork(record, row) => {
            Some("the same case fails with spawn too, so the fork is not the cause".to_owned())
        }
        _ => None,
    }
}

impl Record {
    /// The record with the remedy that its evidence supports. `row` has the same case's other starts.
    pub fn advised(self, row: &[Record]) -> Record {
        Record { remedy: remedy(&self, row), ..self }
    }
}

fn remedy(record: &Record, row: &[Record]) -> Option<String> {
    let finding = record.finding.as_ref().filter(|_| record.verdict.is_finding())?;
    if record.verdict == Verdict::Leak {
        return Some("have the helper leave when a pipe from its owner closes".to_owned());
    }
    if crate::case::is_upgrade_case(&record.case) {
        return Some("give each release its own version string and cache keys; or clear what the old one left".to_owned());
    }
    if !finding.damage.is_empty() {
        return Some(
            "store a checksum with each entry, and compile again when it does not match".to_owned(),
        );
    }
    if record.tests_cache
        && !row
            .iter()
            .any(|other| other.start == Some(Start::Spawn) && other.verdict == Verdict::Pass)
    {
        let ways = "write each entry under a private name and rename it, and take a failed read or write for a miss; or give each process a cache of its own";
        return Some(ways.to_owned());
    }
    let mut ways = Vec::new();
    let safe: Vec<Start> = passing(row).into_iter().filter(|&start| start != Start::Fork).collect();
    let blames_fork =
        record.start.is_none_or(|start| start == Start::Fork) && !fails_without_fork(record, row);
    let hangs = matches!(record.verdict, Verdict::Deadlock | Verdict::Timeout);
    if blames_fork && !safe.is_empty() {
        ways.push(format!("start the child with {}", text::list(&safe, "or")));
    } else if blames_fork
        && !record.always_forks
        && row.len() <= 1
        && (record.start.is_some() || !finding.lost_threads.is_empty())
    {
        ways.push("try spawn, which copies nothing from the parent".to_owned());
    }
    if finding.lock_owner.is_some() {
        ways.push(
            "take that lock in a `pthread_atfork` handler, and release it on both sides".to_owned(),
        );
    } else if blames_fork && hangs && !finding.lost_threads.is_empty() {
        ways.push("fork before those threads start, or after they have ended".to_owned());
    }
    let driver = record.hazards.iter().find_map(|hazard| match hazard {
        Hazard::GpuDriver { initialised_in, .. } => initialised_in.as_ref(),
        _ => None,
    });
    if let Some(step) =
        driver.filter(|_| blames_fork && finding.detail.contains("CUDA_ERROR_NOT_INITIALIZED"))
    {
        ways.push(format!("fork before {step}, as CUDA cannot be used in a fork of a process that has initialised it"));
    }
    if let Some(step) = record.after_exit.filter(|_| blames_fork) {
        ways.push(format!("leave the child through `_exit`, as step {step} ran the exit handlers that it inherited"));
    }
    if record.verdict == Verdict::Timeout && !blames_fork {
        ways.push("if the step is only slow, raise `--timeout`".to_owned());
    }
    (!ways.is_empty()).then(|| ways.join("; or "))
}
