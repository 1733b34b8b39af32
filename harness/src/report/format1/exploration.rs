//! The fields that the report of `explore` has beside those of any run. All follow from its results.

use crate::report::format1::FailedRuns;
use serde::{Deserialize, Serialize};

use super::stored::{InReport, StoredHazard, StoredSchedule};
use crate::model::{Record, Run, Verdict};

#[derive(Serialize, Deserialize)]
pub struct Summary {
    runs: usize,
    complete: bool,
    #[serde(skip_deserializing)]
    findings: Vec<Found>,
    #[serde(skip_deserializing)]
    hazards: Vec<StoredHazard>,
}

#[derive(Serialize)]
struct Found {
    #[serde(flatten)]
    schedule: StoredSchedule,
    verdict: Verdict,
    process: String,
    detail: String,
    cause: String,
    is_known: bool,
    remedy: Option<String>,
}

fn found(record: &Record, FailedRuns { finding, cause, .. }: FailedRuns) -> Option<Found> {
    let clues = finding.clues.iter().map(|clue| &*clue.detail);
    Some(Found {
        schedule: finding.schedule.clone()?.store(),
        verdict: finding.verdict,
        process: finding.process.clone(),
        detail: Vec::from_iter([&*finding.detail].into_iter().chain(clues)).join("\n"),

        is_known: record.known_as(finding.verdict, &cause).is_some(),
        cause,
        remedy: Record::of(&finding).advised(&[]).remedy,
    })
}

impl Summary {
    pub fn of(run: &Run) -> Summary {
        let is_complete =
            |record: &Record| record.coverage.as_ref().is_some_and(|it| it.is_complete);
        let findings = run.records.iter().flat_map(|record| {
            record.outcome.failed_runs().into_iter().filter_map(|failed| found(record, failed))
        });
        Summary {
            runs: run.records.iter().map(|record| record.outcome.runs).sum(),
            complete: run.why_incomplete().is_none() && run.records.iter().all(is_complete),
            findings: findings.collect(),
            hazards: run.records.iter().flat_map(|record| record.hazards.clone().store()).collect(),
        }
    }
}
