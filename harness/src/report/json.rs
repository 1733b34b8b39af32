//! The JSON report, format 1. Fields may be added; none is removed or changes its meaning.
//!
//! Every field that has been added has a default, so that an older report still opens.

use std::path::Path;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::machine::Machine;
use super::{Known, Loaded, Racing, Record, Run, Shard, Standing, advice};
use crate::diagnosis::{Damage, Finding, Hazard, LostThread, Place, Stack, Timeline};
use crate::input::{Mistake, Source};
use crate::verdict::{Start, Verdict};

const FORMAT: u64 = 1;
const FILE_LIMIT: u64 = 256 << 20;

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Report {
    format: u64,
    forkcheck: String,
    interrupted: bool,
    denies_hazards: bool,
    shard: Option<Shard>,
    merged_shards: Vec<Shard>,
    missing_shards: Vec<String>,
    machine: Machine,
    subjects: Vec<Loaded>,
    results: Vec<Entry>,
    warnings: Vec<Entry>,
}

#[derive(Serialize, Deserialize)]
struct Entry {
    subject: String,
    case: String,
    start: Option<Start>,
    verdict: Verdict,
    #[serde(flatten)]
    rest: Details,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Details {
    process: Option<String>,
    step: Option<String>,
    step_number: Option<usize>,
    step_process: Option<String>,
    detail: String,
    runs: usize,
    failures: usize,
    seconds: f64,
    #[serde(skip_deserializing)]
    standing: Option<Standing>,
    known: Vec<Known>,
    other_verdicts: Vec<Verdict>,
    racy: bool,
    seed: Option<u64>,
    moments: Vec<f64>,
    failure_rate: Option<[f64; 2]>,
    results_checked: Option<bool>,
    binaries_compared: bool,
    always_forks: bool,
    output: String,
    stacks: Vec<Stack>,
    lost_threads: Vec<LostThread>,
    lock_owner: Option<LostThread>,
    damage: Vec<Damage>,
    timeline: Option<Timeline>,
    hazards: Vec<Hazard>,
    untraced: Option<String>,
    passes_with: Vec<Start>,
    remedy: Option<String>,
    replay: Option<String>,
}

fn entry(record: &Record, row: &[Record]) -> Entry {
    let (standing, failure_rate, record) = (Some(record.standing()), record.rate(), record.clone());
    let mut rest = Details {
        detail: record.detail,
        runs: record.runs,
        failures: record.failures,
        seconds: record.time.as_micros() as f64 / 1e6,
        standing,
        known: record.known,
        other_verdicts: record.other_verdicts,
        racy: record.racing.is_some(),
        seed: record.racing.as_ref().map(|racing| racing.seed),
        moments: record
            .racing
            .into_iter()
            .flat_map(|racing| racing.moments.into_values())
            .collect(),
        failure_rate,
        results_checked: record.checked,
        binaries_compared: record.compared,
        always_forks: record.always_forks,
        hazards: record.hazards,
        untraced: record.untraced,
        passes_with: advice::passing(row),
        remedy: record.remedy,
        replay: record.replay,
        ..Details::default()
    };
    if let Some(finding) = record.finding {
        if let Some(place) = finding.place {
            (rest.step, rest.step_number, rest.step_process) =
                (Some(place.text), place.number, Some(place.process));
        }
        (rest.process, rest.output, rest.stacks) =
            (Some(finding.process), finding.output, finding.stacks);
        (rest.lost_threads, rest.lock_owner, rest.damage) =
            (finding.lost_threads, finding.lock_owner, finding.damage);
        rest.timeline = Some(finding.timeline).filter(|timeline| !timeline.processes.is_empty());
    }
    Entry {
        subject: record.subject,
        case: record.case,
        start: record.start,
        verdict: record.verdict,
        rest,
    }
}

fn record(Entry { subject, case, start, verdict, rest }: Entry) -> Record {
    let finding = rest.process.map(|process| Finding {
        place: rest.step.map(|text| Place {
            number: rest.step_number,
            process: rest.step_process.unwrap_or(process.clone()),
            text,
        }),
        output: rest.output,
        stacks: rest.stacks,
        lost_threads: rest.lost_threads,
        lock_owner: rest.lock_owner,
        damage: rest.damage,
        timeline: rest.timeline.unwrap_or_default(),
        ..Finding::new(verdict, &process, rest.detail.clone())
    });
    let moments = rest.moments.into_iter().enumerate().collect();
    Record {
        finding,
        runs: rest.runs,
        failures: rest.failures,
        time: Duration::from_micros((rest.seconds * 1e6).round() as u64),
        known: rest.known,
        other_verdicts: rest.other_verdicts,
        racing: rest.racy.then(|| Racing { seed: rest.seed.unwrap_or(0), moments }),
        checked: rest.results_checked,
        compared: rest.binaries_compared,
        always_forks: rest.always_forks,
        hazards: rest.hazards,
        untraced: rest.untraced,
        remedy: rest.remedy,
        replay: rest.replay,
        ..Record::new(&subject, &case, start).ended(verdict, rest.detail)
    }
}

/// JSON that is safe to print in a workflow's log, whose runner obeys `##[` anywhere.
pub fn text(value: &impl Serialize) -> String {
    let json = serde_json::to_string_pretty(value).expect("reports have only text for keys");
    json.replace("##[", "##\\u005b") + "\n"
}

/// One record, for another report to hold.
pub fn result(record: &Record) -> impl Serialize + use<> {
    entry(record, &[])
}

pub fn render(run: &Run) -> String {
    text(&Report {
        format: FORMAT,
        forkcheck: env!("CARGO_PKG_VERSION").to_owned(),
        interrupted: run.interrupted,
        denies_hazards: run.denies_hazards,
        shard: run.shard.clone(),
        merged_shards: run.merged_shards.clone(),
        missing_shards: run.missing_shards(),
        machine: run.machine.clone(),
        subjects: run.subjects.clone(),
        results: run.with_rows().map(|(record, row)| entry(record, row)).collect(),
        warnings: run.warnings.iter().map(|record| entry(record, &[])).collect(),
    })
}

pub fn read(path: &Path) -> Result<Run, Mistake> {
    #[derive(Deserialize)]
    struct Head {
        format: u64,
        results: Option<serde::de::IgnoredAny>,
    }
    let Source { name, text } = Source::read_up_to(path, FILE_LIMIT)?;
    let refuse =
        |why: String| Mistake::new(format!("{name} is not the JSON report of a run: {why}"));
    let unreadable = |error: serde_json::Error| refuse(error.to_string());
    match serde_json::from_str(&text).map_err(unreadable)? {
        Head { format: FORMAT, results: Some(_) } => {}
        Head { format: FORMAT, .. } => return Err(refuse("it has no `results`".to_owned())),
        Head { format, .. } => {
            return Err(Mistake::new(format!(
                "{name} has format {format}, which this forkcheck cannot read"
            ))
            .help("upgrade forkcheck"));
        }
    }
    let report: Report = serde_json::from_str(&text).map_err(unreadable)?;
    let is_wrong =
        |shard: &Shard| !(1..=shard.count).contains(&shard.index) || shard.count > Shard::LIMIT;
    let miscounts =
        |entry: &Entry| entry.rest.failures > entry.rest.runs || entry.rest.runs > 1 << 24;
    if report.shard.iter().chain(&report.merged_shards).any(is_wrong)
        || report.results.iter().any(miscounts)
    {
        return Err(refuse("its counts of shards or runs cannot be".to_owned()));
    }
    Ok(Run {
        records: report.results.into_iter().map(record).collect(),
        warnings: report.warnings.into_iter().map(record).collect(),
        subjects: report.subjects,
        machine: report.machine,
        interrupted: report.interrupted,
        denies_hazards: report.denies_hazards,
        shard: report.shard,
        merged_shards: report.merged_shards,
    })
}
