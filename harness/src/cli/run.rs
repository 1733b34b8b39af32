//! `forkcheck run`.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use clap::{Args, ValueEnum, value_parser};

use super::progress::Meter;
use super::{FINDINGS, INTERRUPTED, SUCCESS, TROUBLE, no_signals, parse_timeout, say, say_aside};
use crate::input::Mistake;
use crate::keeper::Interrupt;
use crate::report::{Destination, json};
use crate::report::{Record, Style, summary};
use crate::runner::{self, Prepared, Required, Settings, Slot, Unit};
use crate::subject::Registry;
use crate::verdict::{Start, Verdict};
use crate::{case, config, text};

#[derive(Args)]
pub struct Arguments {
    /// A built-in case, a .toml file or a folder of them [default: all built-in cases]
    #[arg(value_name = "CASE")]
    cases: Vec<PathBuf>,
    /// NAME[@VERSION][,key=value]... or an adapter's path; may repeat
    /// [default: those of ./forkcheck.toml, else wasmtime]
    #[arg(short, long = "subject", value_name = "SUBJECT")]
    subjects: Vec<String>,
    /// Only this start: fork, spawn or forkserver; may repeat
    #[arg(long = "start", value_name = "START", value_delimiter = ',', value_parser = Start::parse)]
    starts: Vec<Start>,
    /// Only the cases with this tag; may repeat
    #[arg(long = "tag", value_name = "TAG", value_delimiter = ',')]
    tags: Vec<String>,
    /// Run each case N times
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=1_000_000))]
    repeat: Option<u32>,
    /// Seed
    #[arg(long)]
    seed: Option<u64>,
    /// The bound on each step [default: 20 times the control's time, and at least 10s]
    #[arg(long, value_name = "TIME", value_parser = parse_timeout)]
    timeout: Option<Duration>,
    /// How many cases run at once [default: the number of cores]
    #[arg(short, long, value_name = "N", value_parser = value_parser!(u32).range(1..=256))]
    jobs: Option<u32>,
    /// Write the results as JSON; - is standard output
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// Fail, instead of skipping, if this subject or the `gpu` is absent; alone, every subject
    /// [env: FORKCHECK_REQUIRE]
    #[arg(long, value_name = "NAME", num_args = 0..=1, default_missing_value = "all")]
    require: Vec<String>,
    /// Let warnings of this kind fail the run
    #[arg(long, value_name = "KIND")]
    deny: Vec<Denied>,
    /// Do not use ptrace, as sanitizers need; there are then no stacks [env: FORKCHECK_NO_TRACE]
    #[arg(long)]
    no_trace: bool,
    /// Show every frame of every thread
    #[arg(short, long)]
    verbose: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Denied {
    /// Threads or an initialised GPU driver at a fork, and faults that failed no step
    Hazards,
}

pub fn run(arguments: &Arguments) -> Result<u8, Mistake> {
    let began = Instant::now();
    let cases = case::tagged(case::find(&arguments.cases)?, &arguments.tags)?;
    let specs = config::subjects(&arguments.subjects, &Registry::default())?;
    let required = Required::new(&arguments.require, &specs)?;
    let subjects: Vec<Prepared> =
        specs.into_iter().map(|spec| Prepared::new(spec, &required)).collect();
    let units = units(&subjects, &cases, &arguments.starts)?;
    let json = arguments.json.as_deref().map(Destination::new).transpose()?;

    let interrupt = Interrupt::on_signals().map_err(no_signals)?;
    let records = observe(arguments, &subjects, &units, &interrupt);
    let interrupted = interrupt.is_raised();

    let loaded: Vec<_> =
        subjects.iter().map(|s| (s.spec.label.as_str(), s.identity.get())).collect();
    let written =
        json.as_ref().map(|to| to.write(&json::render(&records, &[], &loaded, interrupted)));
    let (status, why) = match judge(&records, arguments.deny.contains(&Denied::Hazards)) {
        _ if interrupted => (INTERRUPTED, "; interrupted"),
        judged => judged,
    };
    let style = Style { colour: true, verbose: arguments.verbose };
    let counts =
        if records.is_empty() { "no result".to_owned() } else { summary::counts(&records, style) };
    let (report, time) =
        (summary::render(&records, &loaded, style), text::duration(began.elapsed()));
    let print = if json.is_some_and(|json| json.is_stdout()) { say_aside } else { say };
    print(&format!("{report}\n{counts} in {time}{why}\n"));
    written.transpose().map(|_| status)
}

fn units<'a>(
    subjects: &'a [Prepared],
    cases: &'a [case::Case],
    starts: &[Start],
) -> Result<Vec<Unit<'a>>, Mistake> {
    let mut units = Vec::new();
    for (subject, case) in subjects.iter().flat_map(|s| cases.iter().map(move |case| (s, case))) {
        let chosen = case.starts.iter().filter(|start| starts.is_empty() || starts.contains(start));
        units.extend(chosen.map(|&start| Unit::new(subject, case, start)));
    }
    match cases.first().filter(|_| units.is_empty()) {
        Some(case) => Err(Mistake::new("nothing to run: no case has the start that was asked for")
            .help(format!("`{}` starts only with {}", case.name, text::list(&case.starts, "and")))),
        None => Ok(units),
    }
}

fn observe(
    arguments: &Arguments,
    subjects: &[Prepared],
    units: &[Unit],
    interrupt: &Interrupt,
) -> Vec<Record> {
    let mut settings = Settings {
        repeat: arguments.repeat.map(|n| n as usize),
        timeout: arguments.timeout,
        ..Settings::default()
    };
    settings.trace &= !arguments.no_trace;
    settings.seed = arguments.seed.unwrap_or(settings.seed);
    let jobs = arguments.jobs.map_or_else(crate::os::cores, |jobs| jobs as usize);
    let meter = Meter::new(units.iter().map(|unit| unit.most_runs(&settings)).sum());
    for subject in subjects {
        subject.prepare(&mut Slot::new(&settings, interrupt), &meter);
    }
    runner::run_all(units, &settings, jobs, interrupt, &meter)
}

/// The exit status, and its reason where the counts do not show it.
fn judge(records: &[Record], deny_hazards: bool) -> (u8, &'static str) {
    let any = |test: fn(&Record) -> bool| records.iter().any(test);
    if any(|record| record.verdict == Verdict::Broken) {
        (TROUBLE, "")
    } else if any(|record| record.verdict.is_finding()) {
        (FINDINGS, "")
    } else if !any(|record| record.verdict == Verdict::Pass) {
        (TROUBLE, "; nothing ran")
    } else if deny_hazards && any(|record| !record.hazards.is_empty()) {
        (FINDINGS, "; hazards are denied")
    } else {
        (SUCCESS, "")
    }
}
