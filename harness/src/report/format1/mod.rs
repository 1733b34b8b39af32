//! The JSON report, format 1. Fields may be added; none is removed or changes its meaning.
//!
//! Every field that has been added has a default, so that an older report still opens.

mod exploration;
mod older;
mod stored;

use crate::model::Covered;
use crate::model::EXPLORE_PREFIX;
use crate::model::Outcome;
use std::path::Path;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::advice;
use crate::input::{InputError, Source};
use crate::model::{
    FailedRuns, Finding, Racing, Record, Run, Shard, Standing, Start, StepRef, Timeline, Verdict,
};
use serde_json::{Map, Value};
pub use stored::InReport;
use stored::{
    StoredClue, StoredCoverage, StoredCudaInit, StoredDamage, StoredFakeGpu, StoredGap,
    StoredHazard, StoredKnown, StoredLink, StoredLock, StoredMachine, StoredPosition,
    StoredSchedule, StoredShard, StoredStack, StoredStep, StoredSubject, StoredThread,
    StoredTimeline,
};

const FORMAT: u64 = 1;
const FILE_LIMIT: u64 = 256 << 20;

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Report {
    format: u64,
    forkcheck: String,
    interrupted: bool,
    unfinished: Option<String>,
    denies_hazards: bool,
    shard: Option<StoredShard>,
    merged_shards: Vec<StoredShard>,
    missing_shards: Vec<String>,
    machine: StoredMachine,
    subjects: Vec<StoredSubject>,
    results: Vec<Entry>,
    /// Those of all results. Each result has its own too.
    #[serde(skip_deserializing)]
    gaps: Vec<GapOfCheck>,
    warnings: Vec<Entry>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    fake_gpu: bool,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    cuda_inits: Vec<StoredCudaInit>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    private_changes: Vec<String>,
    #[serde(flatten)]
    exploration: Option<exploration::Summary>,
    #[serde(flatten)]
    own_fields: Map<String, Value>,
}

#[derive(Serialize)]
struct GapOfCheck {
    /// The `case` of its result.
    check: String,
    subject: String,
    start: Option<Start>,
    #[serde(flatten)]
    gap: StoredGap,
    is_known: bool,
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
    positions: Vec<StoredPosition>,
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
    #[serde(skip_serializing_if = "Option::is_none")]
    lock: Option<StoredLock>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    gaps: Vec<StoredGap>,
}

fn entry(record: &Record, row: &[Record]) -> Entry {
    let (standing, failure_rate, record) = (Some(record.standing()), record.rate(), record.clone());
    // Format 1 says that the ranks of an exploration are spawned.
    let start = record.start.or((!record.is_of_users_process()).then_some(Start::Spawn));
    let (verdict, gaps) = (record.verdict(), record.outcome.gaps().to_vec());
    let other = |failed: FailedRuns| {
        let outcome = Outcome::of(Covered { runs: failed.runs, gaps: Vec::new() }, [failed]);
        entry(&Record::new(&record.subject, &record.case, start).with(outcome), &[])
    };
    let mut rest = Details {
        gaps: gaps.store(),
        other_failures: record.outcome.other_failures.into_iter().map(other).collect(),
        cause: record.outcome.cause,
        unfired: Some(record.unfired).filter(|&count| count > 0),
        detail: record.outcome.detail,
        runs: record.outcome.runs,
        failures: record.outcome.failures,
        seconds: record.time.as_micros() as f64 / 1e6,
        standing,
        known: record.known.store(),
        other_verdicts: record.outcome.other_verdicts,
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
    if let Some(finding) = record.outcome.finding {
        if let Some(place) = finding.step {
            (rest.step, rest.step_number, rest.step_process) =
                (Some(place.text), place.number, Some(place.process));
        }
        (rest.process, rest.output, rest.stacks) =
            (Some(finding.process), finding.output, finding.stacks.store());
        (rest.lost_threads, rest.lock_owner, rest.damage) =
            (finding.lost_threads.store(), finding.lock_owner.store(), finding.damage.store());
        (rest.circle, rest.clues) = (finding.circle.store(), finding.clues.store());
        rest.positions = finding.positions.store();
        (rest.schedule, rest.lock) = (finding.schedule.store(), finding.lock.store());
        rest.timeline =
            Some(finding.timeline).filter(|timeline| !timeline.processes.is_empty()).store();
    }
    Entry { subject: record.subject, case: record.case, start, verdict, rest }
}

fn record(Entry { subject, case, start, verdict, rest }: Entry, is_exploration: bool) -> Record {
    let is_explored = is_exploration && case.starts_with(EXPLORE_PREFIX);
    let start = start.filter(|_| !is_explored);
    let finding = rest.process.map(|process| Finding {
        step: rest.step.map(|text| {
            StepRef::open(StoredStep {
                number: rest.step_number,
                process: rest.step_process.unwrap_or(process.clone()),
                text,
            })
        }),
        output: rest.output,
        stacks: InReport::open(rest.stacks),
        circle: InReport::open(rest.circle),
        positions: InReport::open(rest.positions),
        clues: InReport::open(rest.clues),
        lost_threads: InReport::open(rest.lost_threads),
        lock_owner: InReport::open(rest.lock_owner),
        damage: InReport::open(rest.damage),
        schedule: InReport::open(rest.schedule),
        lock: InReport::open(rest.lock),
        timeline: rest.timeline.map(Timeline::open).unwrap_or_default(),
        ..Finding::new(verdict, &process, rest.detail.clone())
    });
    let other = |stored: Entry| record(stored, false).outcome.failed_runs().into_iter().next();
    let mut outcome = Outcome::stored(verdict, &rest.detail, InReport::open(rest.gaps));
    (outcome.finding, outcome.cause) = (finding, rest.cause);
    (outcome.runs, outcome.failures) = (rest.runs, rest.failures);
    outcome.other_verdicts = rest.other_verdicts;
    outcome.other_failures = rest.other_failures.into_iter().filter_map(other).collect();
    let moments = rest.moments.into_iter().enumerate().collect();
    Record {
        outcome,
        unfired: rest.unfired.unwrap_or(0),

        time: Duration::from_micros((rest.seconds * 1e6).round() as u64),
        known: InReport::open(rest.known),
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
        ..Record::new(&subject, &case, start)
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

/// The fields that one command's report has beside those of every report. `object` is a JSON object.
pub fn fields(object: Value) -> Map<String, Value> {
    serde_json::from_value(object).expect("the fields are an object")
}

fn gaps(record: &Record) -> impl Iterator<Item = GapOfCheck> {
    record.outcome.gaps().iter().map(|gap| GapOfCheck {
        check: record.case.clone(),
        subject: record.subject.clone(),
        start: record.start,
        gap: gap.clone().store(),
        is_known: record.known_as(Verdict::Inconclusive, &gap.kind).is_some(),
    })
}

pub fn render(run: &Run) -> String {
    text(&Report {
        format: FORMAT,
        forkcheck: env!("CARGO_PKG_VERSION").to_owned(),
        interrupted: run.interrupted,
        unfinished: run.unfinished.clone(),
        gaps: run.records.iter().flat_map(gaps).collect(),
        private_changes: run.private_changes.clone(),
        own_fields: run.own_fields.clone(),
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
    let mut report: Report = match serde_json::from_str(&text).map_err(unreadable)? {
        Head { format: FORMAT, results: Some(_) } => serde_json::from_str(&text),
        Head { format: FORMAT, .. } => {
            let fields = serde_json::from_str(&text).map_err(unreadable)?;
            let whole = older::with_results(fields)
                .ok_or_else(|| refuse("it has no `results`".to_owned()))?;
            serde_json::from_value(whole.into())
        }
        Head { format, .. } => {
            return Err(InputError::new(format!(
                "{name} has format {format}, which this forkcheck cannot read"
            ))
            .help("upgrade forkcheck"));
        }
    }
    .map_err(unreadable)?;
    // These are made anew from the results.
    report.own_fields.retain(|name, _| !["gaps", "findings", "hazards"].contains(&name.as_str()));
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
    let is_exploration = report.exploration.is_some();
    let record = |entry| record(entry, is_exploration);
    Ok(Run {
        records: report.results.into_iter().map(record).collect(),
        warnings: report.warnings.into_iter().map(record).collect(),
        private_changes: report.private_changes,
        options: String::new(),
        own_fields: report.own_fields,
        unfinished: report.unfinished,
        cuda_inits: InReport::open(report.cuda_inits),
        subjects: InReport::open(report.subjects),
        machine: InReport::open(report.machine),
        is_exploration,
        interrupted: report.interrupted,
        denies_hazards: report.denies_hazards,
        shard: InReport::open(report.shard),
        merged_shards: InReport::open(report.merged_shards),
    })
}
