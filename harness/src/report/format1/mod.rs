//! The JSON report, format 1. Fields may be added; none is removed or changes its meaning.
//!
//! Every field that has been added has a default, so that an older report still opens.

mod exploration;
mod stored;

use std::path::Path;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::advice;
use crate::input::{InputError, Source};
use crate::model::{
    Finding, OtherFailure, Racing, Record, Run, Shard, Standing, Start, StepRef, Timeline, Verdict,
};
pub use stored::InReport;
use stored::{
    StoredClue, StoredCoverage, StoredCudaInit, StoredDamage, StoredFakeGpu, StoredHazard,
    StoredKnown, StoredLink, StoredMachine, StoredSchedule, StoredShard, StoredStack,
    StoredSubject, StoredThread, StoredTimeline,
};

const FORMAT: u64 = 1;
const FILE_LIMIT: u64 = 256 << 20;

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Report {
    format: u64,
    forkcheck: String,
    interrupted: bool,
    denies_hazards: bool,
    shard: Option<StoredShard>,
    merged_shards: Vec<StoredShard>,
    missing_shards: Vec<String>,
    machine: StoredMachine,
    subjects: Vec<StoredSubject>,
    results: Vec<Entry>,
    warnings: Vec<Entry>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    fake_gpu: bool,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    cuda_inits: Vec<StoredCudaInit>,
    #[serde(flatten)]
    exploration: Option<exploration::Summary>,
}

#[derive(Serialize, Deserialize)]
struct Entry {
    pub subject: String,
    pub case: String,
    pub start: Option<Start>,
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
    known: Vec<StoredKnown>,
    other_verdicts: Vec<Verdict>,
    racy: bool,
    seed: Option<u64>,
    moments: Vec<f64>,
    failure_rate: Option<[f64; 2]>,
    results_checked: Option<bool>,
    binaries_compared: bool,
    always_forks: bool,
    output: String,
    stacks: Vec<StoredStack>,
    lost_threads: Vec<StoredThread>,
    lock_owner: Option<StoredThread>,
    damage: Vec<StoredDamage>,
    timeline: Option<StoredTimeline>,
    hazards: Vec<StoredHazard>,
    untraced: Option<String>,
    passes_with: Vec<Start>,
    remedy: Option<String>,
    replay: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    case_file: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    cause: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    other_failures: Vec<Entry>,
    #[serde(skip_serializing_if = "Option::is_none")]
    unfired: Option<usize>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    circle: Vec<StoredLink>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    clues: Vec<StoredClue>,
    #[serde(skip_serializing_if = "Option::is_none")]
    fake_gpu: Option<StoredFakeGpu>,
    #[serde(skip_serializing_if = "Option::is_none")]
    schedule: Option<StoredSchedule>,
    #[serde(skip_serializing_if = "Option::is_none")]
    coverage: Option<StoredCoverage>,
    #[serde(skip_serializing_if = "Option::is_none")]
    places: Option<usize>,
}

fn entry(record: &Record, row: &[Record]) -> Entry {
    let (standing, failure_rate, record) = (Some(record.standing()), record.rate(), record.clone());
    let other = |OtherFailure { cause, runs, finding }| {
        let alone = Record::new(&record.subject, &record.case, record.start).failed(finding, cause);
        entry(&Record { runs, failures: runs, ..alone }, &[])
    };
    let mut rest = Details {
        other_failures: record.other_failures.into_iter().map(other).collect(),
        cause: record.cause,
        unfired: Some(record.unfired).filter(|&count| count > 0),
        detail: record.detail,
        runs: record.runs,
        failures: record.failures,
        seconds: record.time.as_micros() as f64 / 1e6,
        standing,
        known: record.known.store(),
        other_verdicts: record.other_verdicts,
        racy: record.racing.is_some(),
        places: record.racing.as_ref().and_then(|racing| racing.places),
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
        hazards: record.hazards.store(),
        untraced: record.untraced,
        fake_gpu: record.fake_gpu.store(),
        coverage: record.coverage.store(),
        passes_with: advice::passing(row),
        remedy: record.remedy,
        replay: record.replay,
        case_file: record.case_file,
        ..Details::default()
    };
    if let Some(finding) = record.finding {
        if let Some(place) = finding.step {
            (rest.step, rest.step_number, rest.step_process) =
                (Some(place.text), place.number, Some(place.process));
        }
        (rest.process, rest.output, rest.stacks) =
            (Some(finding.process), finding.output, finding.stacks.store());
        (rest.lost_threads, rest.lock_owner, rest.damage) =
            (finding.lost_threads.store(), finding.lock_owner.store(), finding.damage.store());
        (rest.circle, rest.clues) = (finding.circle.store(), finding.clues.store());
        rest.schedule = finding.schedule.store();
        rest.timeline =
            Some(finding.timeline).filter(|timeline| !timeline.processes.is_empty()).store();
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
        step: rest.step.map(|text| StepRef {
            number: rest.step_number,
            process: rest.step_process.unwrap_or(process.clone()),
            text,
        }),
        output: rest.output,
        stacks: InReport::open(rest.stacks),
        circle: InReport::open(rest.circle),
        clues: InReport::open(rest.clues),
        lost_threads: InReport::open(rest.lost_threads),
        lock_owner: InReport::open(rest.lock_owner),
        damage: InReport::open(rest.damage),
        schedule: InReport::open(rest.schedule),
        timeline: rest.timeline.map(Timeline::open).unwrap_or_default(),
        ..Finding::new(verdict, &process, rest.detail.clone())
    });
    let other = |stored: Entry| {
        let Record { cause, failures, finding, .. } = record(stored);
        Some(OtherFailure { cause: cause?, runs: failures, finding: finding? })
    };
    let moments = rest.moments.into_iter().enumerate().collect();
    Record {
        finding,
        cause: rest.cause,
        other_failures: rest.other_failures.into_iter().filter_map(other).collect(),
        unfired: rest.unfired.unwrap_or(0),
        runs: rest.runs,
        failures: rest.failures,
        time: Duration::from_micros((rest.seconds * 1e6).round() as u64),
        known: InReport::open(rest.known),
        other_verdicts: rest.other_verdicts,
        racing: rest.racy.then(|| Racing {
            seed: rest.seed.unwrap_or(0),
            moments,
            places: rest.places,
        }),
        checked: rest.results_checked,
        compared: rest.binaries_compared,
        always_forks: rest.always_forks,
        hazards: InReport::open(rest.hazards),
        untraced: rest.untraced,
        fake_gpu: InReport::open(rest.fake_gpu),
        coverage: InReport::open(rest.coverage),
        remedy: rest.remedy,
        replay: rest.replay,
        case_file: rest.case_file,
        ..Record::new(&subject, &case, start).ended(verdict, rest.detail)
    }
}

/// What names a stored record's case on a command line. Reports from before `case_file` have
/// that only as the third word of their replay command.
pub fn case_argument(record: &Record) -> String {
    let in_replay = || shlex::split(record.replay.as_ref()?)?.into_iter().nth(2);
    record.case_file.clone().or_else(in_replay).unwrap_or_else(|| record.case.clone())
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
        shard: run.shard.clone().store(),
        merged_shards: run.merged_shards.clone().store(),
        missing_shards: run.missing_shards(),
        machine: run.machine.clone().store(),
        subjects: run.subjects.clone().store(),
        results: run.with_rows().map(|(record, row)| entry(record, row)).collect(),
        warnings: run.warnings.iter().map(|record| entry(record, &[])).collect(),
        fake_gpu: run.has_fake_gpu(),
        cuda_inits: run.cuda_inits.clone().store(),
        exploration: run.is_exploration.then(|| exploration::Summary::of(run)),
    })
}

pub fn read(path: &Path) -> Result<Run, InputError> {
    #[derive(Deserialize)]
    struct Head {
        format: u64,
        results: Option<serde::de::IgnoredAny>,
    }
    let Source { name, text } = Source::read_up_to(path, FILE_LIMIT)?;
    let refuse =
        |why: String| InputError::new(format!("{name} is not the JSON report of a run: {why}"));
    let unreadable = |error: serde_json::Error| refuse(error.to_string());
    match serde_json::from_str(&text).map_err(unreadable)? {
        Head { format: FORMAT, results: Some(_) } => {}
        Head { format: FORMAT, .. } => return Err(refuse("it has no `results`".to_owned())),
        Head { format, .. } => {
            return Err(InputError::new(format!(
                "{name} has format {format}, which this forkcheck cannot read"
            ))
            .help("upgrade forkcheck"));
        }
    }
    let report: Report = serde_json::from_str(&text).map_err(unreadable)?;
    let is_wrong = |shard: &StoredShard| {
        !(1..=shard.count).contains(&shard.index) || shard.count > Shard::LIMIT
    };
    let miscounts = |Entry { rest, .. }: &Entry| {
        let others = rest
            .other_failures
            .iter()
            .map(|other| other.rest.failures)
            .fold(0, usize::saturating_add);
        others > rest.failures || rest.failures > rest.runs || rest.runs > 1 << 24
    };
    if report.shard.iter().chain(&report.merged_shards).any(is_wrong)
        || report.results.iter().any(miscounts)
    {
        return Err(refuse("its counts of shards or runs cannot be".to_owned()));
    }
    Ok(Run {
        records: report.results.into_iter().map(record).collect(),
        warnings: report.warnings.into_iter().map(record).collect(),
        cuda_inits: InReport::open(report.cuda_inits),
        subjects: InReport::open(report.subjects),
        machine: InReport::open(report.machine),
        is_exploration: report.exploration.is_some(),
        interrupted: report.interrupted,
        denies_hazards: report.denies_hazards,
        shard: InReport::open(report.shard),
        merged_shards: InReport::open(report.merged_shards),
    })
}
