//! The JSON report, format 1. Fields may be added; none is removed or changes its meaning.

use serde::Serialize;

use super::machine::Machine;
use super::summary::Subjects;
use super::{Record, advice, rows};
use crate::diagnosis::{Damage, Hazard, LostThread, Stack};

use crate::protocol::Identity;
use crate::verdict::{Start, Verdict};

#[derive(Serialize)]
struct Report<'a> {
    format: u32,
    forkcheck: &'static str,
    interrupted: bool,
    machine: Machine,
    subjects: Vec<Subject<'a>>,
    results: Vec<Entry<'a>>,
    warnings: Vec<Entry<'a>>,
}

#[derive(Serialize)]
struct Subject<'a> {
    subject: &'a str,
    #[serde(flatten)]
    identity: Identity,
}

#[derive(Serialize)]
struct Entry<'a> {
    subject: &'a str,
    case: &'a str,
    start: Option<Start>,
    verdict: Verdict,
    process: Option<&'a str>,
    step: Option<&'a str>,
    step_number: Option<usize>,
    detail: &'a str,
    runs: usize,
    failures: usize,
    racy: bool,
    seed: Option<u64>,
    moments: Vec<f64>,
    failure_rate: Option<[f64; 2]>,
    damage: &'a [Damage],
    seconds: f64,
    results_checked: Option<bool>,
    binaries_compared: bool,
    output: &'a str,
    stacks: &'a [Stack],
    lost_threads: &'a [LostThread],
    lock_owner: Option<&'a LostThread>,
    hazards: &'a [Hazard],
    untraced: Option<&'a str>,
    passes_with: Vec<Start>,
    remedy: Option<String>,
    replay: Option<&'a str>,
}

fn entry<'a>(record: &'a Record, row: &[Record]) -> Entry<'a> {
    let finding = record.finding.as_ref();
    let place = finding.and_then(|finding| finding.place.as_ref());
    Entry {
        subject: &record.subject,
        case: &record.case,
        start: record.start,
        verdict: record.verdict,
        process: finding.map(|finding| finding.process.as_str()),
        step: place.map(|place| place.text.as_str()),
        step_number: place.and_then(|place| place.number),
        detail: &record.detail,
        runs: record.runs,
        failures: record.failures,
        racy: record.racing.is_some(),
        seed: record.racing.as_ref().map(|r| r.seed),
        moments: record.racing.iter().flat_map(|r| r.moments.values().copied()).collect(),
        failure_rate: record.rate(),
        damage: finding.map_or(&[], |finding| &finding.damage),
        seconds: record.time.as_micros() as f64 / 1e6,
        results_checked: record.checked,
        binaries_compared: record.compared,
        output: finding.map_or("", |finding| &finding.output),
        stacks: finding.map_or(&[], |finding| &finding.stacks),
        lost_threads: finding.map_or(&[], |finding| &finding.lost_threads),
        lock_owner: finding.and_then(|finding| finding.lock_owner.as_ref()),
        hazards: &record.hazards,
        untraced: record.untraced.as_deref(),
        passes_with: advice::passing(row),
        remedy: advice::remedy(record, if record.start.is_some() { row } else { &[] }),
        replay: record.replay.as_deref(),
    }
}

pub fn text(value: &impl Serialize) -> String {
    serde_json::to_string_pretty(value).expect("reports have only text for keys") + "\n"
}

pub fn render(
    records: &[Record],
    warnings: &[Record],
    subjects: &Subjects,
    interrupted: bool,
) -> String {
    let subjects = subjects.iter().map(|&(subject, identity)| Subject {
        subject,
        identity: identity.cloned().unwrap_or_default(),
    });
    text(&Report {
        format: 1,
        forkcheck: env!("CARGO_PKG_VERSION"),
        interrupted,
        machine: Machine::here(),
        subjects: subjects.collect(),
        results: rows(records)
            .flat_map(|row| row.iter().map(|record| entry(record, row)))
            .collect(),
        warnings: warnings.iter().map(|record| entry(record, &[])).collect(),
    })
}
