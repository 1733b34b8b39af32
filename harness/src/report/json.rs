//! The JSON report, format 1. Fields may be added; none is removed or changes its meaning.

use std::io::{self, BufWriter, Write};

use std::path::{Path, PathBuf};

use serde::Serialize;

use super::machine::Machine;
use super::summary::Subjects;
use super::{Record, advice, rows};
use crate::diagnosis::{Hazard, LostThread, Stack};
use crate::input::Mistake;
use crate::output;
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

/// Where a report is to go. It is tried first, so that no run is lost to a slip in its name.
pub struct Destination(PathBuf);

impl Destination {
    pub fn new(path: &Path) -> Result<Destination, Mistake> {
        let destination = Destination(path.canonicalize().unwrap_or_else(|_| path.to_owned()));
        let tried = match () {
            () if path.is_dir() => Err(io::ErrorKind::IsADirectory.into()),
            () if destination.is_stream() => Ok(()),
            () => output::draft(&destination.0).map(drop),
        };
        tried.map_err(|error| destination.mistake(&error))?;
        Ok(destination)
    }

    pub fn is_stdout(&self) -> bool {
        self.0 == Path::new("-")
            || Path::new("/dev/stdout").canonicalize().is_ok_and(|out| out == self.0)
            || self.0 == Path::new("/dev/stdout")
    }

    fn is_stream(&self) -> bool {
        self.is_stdout() || self.0.exists() && !self.0.is_file()
    }

    fn mistake(&self, error: &io::Error) -> Mistake {
        Mistake::new(format!("cannot write {}: {}", self.0.display(), error.kind()))
    }

    /// Writes the report. A file is replaced whole or not at all.
    pub fn write(
        &self,
        records: &[Record],
        warnings: &[Record],
        subjects: &Subjects,
        interrupted: bool,
    ) -> Result<(), Mistake> {
        let subjects = subjects.iter().map(|&(subject, identity)| Subject {
            subject,
            identity: identity.cloned().unwrap_or_default(),
        });
        let report = Report {
            format: 1,
            forkcheck: env!("CARGO_PKG_VERSION"),
            interrupted,
            machine: Machine::here(),
            subjects: subjects.collect(),
            results: rows(records)
                .flat_map(|row| row.iter().map(|record| entry(record, row)))
                .collect(),
            warnings: warnings.iter().map(|record| entry(record, &[])).collect(),
        };
        let print = |to: &mut dyn Write| {
            let mut to = BufWriter::new(to);
            serde_json::to_writer_pretty(&mut to, &report)?;
            writeln!(to).and_then(|()| to.flush())
        };
        let written = match () {
            () if self.is_stdout() => print(&mut io::stdout()),
            () if self.is_stream() => {
                std::fs::File::create(&self.0).and_then(|mut to| print(&mut to))
            }
            () => output::replace(&self.0, |file| print(file)),
        };
        written.map_err(|error| self.mistake(&error))
    }
}
