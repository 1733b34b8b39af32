//! A whole run: what every form of report is made from.

use super::cuda::CudaInit;
use super::identity::Identity;
use super::record::{Record, Standing, rows};
use super::verdict::Verdict;
use crate::text::{self, grouped};

#[derive(Clone, Default)]
pub struct Run {
    /// The records of one subject are side by side, and within that the records of one case.
    pub records: Vec<Record>,
    /// For a watched command: processes that could not wake, but did not block it.
    pub warnings: Vec<Record>,
    /// For a watched command: each place at which CUDA was initialised.
    pub cuda_inits: Vec<CudaInit>,
    pub subjects: Vec<LoadedSubject>,
    pub machine: Machine,
    /// The records are those of `explore`.
    pub is_exploration: bool,
    /// The fields that one check's JSON has beside those of every report.
    pub own_fields: serde_json::Map<String, serde_json::Value>,
    /// The user's files that the runs changed in their private views.
    pub private_changes: Vec<String>,
    /// The options that decide what was tried, such as `--ranks 3`. A finding is gone only if a run
    /// with the same ones lacks it.
    pub options: String,
    pub interrupted: bool,
    /// Why a check did not get to its end, if that is so.
    pub unfinished: Option<String>,
    pub denies_hazards: bool,
    pub shard: Option<Shard>,
    /// The shards that it was merged from.
    pub merged_shards: Vec<Shard>,
}

/// The machine that a run was made on.
#[derive(Clone, Default)]
pub struct Machine {
    pub kernel: Option<String>,
    pub libc: Option<String>,
    /// Each card's model.
    pub gpus: Vec<String>,
    pub driver: Option<String>,
}

/// A subject, and what was loaded for it.
#[derive(Clone)]
pub struct LoadedSubject {
    pub subject: String,
    pub identity: Identity,
}

/// Of the pairs of a subject and a case, every `count`th, beginning with the `index`th.
#[derive(Clone, Debug)]
pub struct Shard {
    pub index: usize,
    pub count: usize,
    /// A digest of all that the shards share out, by which those of one run know each other.
    pub plan: String,
}

impl Shard {
    pub const LIMIT: usize = 1000;
}

impl Run {
    pub fn identity(&self, subject: &str) -> Option<&Identity> {
        self.subjects.iter().find(|loaded| loaded.subject == subject).map(|loaded| &loaded.identity)
    }

    pub fn version(&self, subject: &str) -> &str {
        self.identity(subject).and_then(|identity| identity.version.as_deref()).unwrap_or_default()
    }

    /// The releases of a subject and of all that it ran on, as far as they are known.
    pub fn versions(&self, subject: &str) -> Vec<String> {
        let Identity { version, python, .. } = self.identity(subject).cloned().unwrap_or_default();
        let Machine { libc, kernel, .. } = self.machine.clone();
        [version, python.map(|it| format!("Python {it}")), libc, kernel]
            .into_iter()
            .flatten()
            .collect()
    }

    /// Adds the run of another command.
    pub fn append(&mut self, other: Run) {
        self.records.extend(other.records);
        self.subjects.extend(other.subjects);
        self.cuda_inits.extend(other.cuda_inits);
        self.is_exploration |= other.is_exploration;
        self.interrupted |= other.interrupted;
        self.unfinished = self.unfinished.take().or(other.unfinished);
    }

    /// Whether a subject is a command that `check` has run.
    pub fn is_checked(&self, subject: &str) -> bool {
        self.records.iter().any(|record| record.opens_check() && record.subject == subject)
    }

    pub fn has_fake_gpu(&self) -> bool {
        self.records.iter().any(|record| record.fake_gpu.is_some())
    }

    /// Each record, with the same case's other starts.
    pub fn with_rows(&self) -> impl Iterator<Item = (&Record, &[Record])> {
        rows(&self.records).flat_map(|row| row.iter().map(move |record| (record, row)))
    }

    pub fn by_subject(&self) -> impl Iterator<Item = &[Record]> {
        self.records.chunk_by(|a, b| a.subject == b.subject)
    }

    /// The shards that a merge did not get, as `K/N`.
    pub fn missing_shards(&self) -> Vec<String> {
        let plans = grouped(self.merged_shards.iter(), |shard| (&shard.plan, shard.count));
        let missing = plans.iter().flat_map(|present| {
            let Shard { plan, count, .. } = present[0];
            // Shards that were given other subjects or cases are of another run.
            let run = if plans.len() > 1 { format!(" of the run {plan}") } else { String::new() };
            let absent =
                (1..=*count).filter(|index| present.iter().all(|shard| shard.index != *index));
            absent.map(move |index| format!("{index}/{count}{run}"))
        });
        missing.collect()
    }

    /// Why results are missing, if they are.
    pub fn why_incomplete(&self) -> Option<String> {
        let ran =
            |record: &Record| record.standing() != Standing::Skipped || record.outcome.runs > 0;
        match &self.missing_shards()[..] {
            [] if self.interrupted => Some("interrupted".to_owned()),
            [] if self.unfinished.is_some() => self.unfinished.clone(),
            // One shard may well get only the cases that need a GPU.
            [] if self.shard.is_none() && !self.records.iter().any(ran) => {
                Some("nothing ran".to_owned())
            }
            [] => None,
            [one] => Some(format!("the shard {one} is missing")),
            many => Some(format!(
                "the shards {} are missing",
                text::shorten(&text::list(many, "and"), 200)
            )),
        }
    }

    /// Whether a record has no finding, but a hazard that is not allowed.
    pub fn denies(&self, record: &Record) -> bool {
        let has_no_finding = matches!(record.verdict(), Verdict::Pass | Verdict::Inconclusive);
        self.denies_hazards && has_no_finding && !record.hazards.is_empty()
    }
}
