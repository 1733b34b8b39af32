//! `forkcheck explore`.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use clap::{ArgGroup, Args, value_parser};
use sha2::{Digest, Sha256};
use strum::IntoEnumIterator;

use super::console::{INTERRUPTED, listen_for_interrupt};
use super::outputs::{self, Outputs};
use super::progress::ProgressMeter;
use super::run::{Denied, accept, parse_shard};
use crate::checks::cases::Controlled;
use crate::checks::explore::options::Aim;
use crate::checks::explore::search::Exploration;
use crate::checks::explore::{self, Explored, MOST_RANKS, Trial};
use crate::config::Config;
use crate::input::{InputError, parse_timeout};
use crate::model::{FaultKind, LoadedSubject, NfsBehaviour, Record, Run, Shard, Verdict};
use crate::protocol::SetupError;
use crate::report::Style;
use crate::runner::{Settings, Slot};
use crate::subject::{Registry, Spec};
use crate::targets::Required;
use crate::text;

#[derive(Args)]
#[command(group = ArgGroup::new("explored").required(true))]
pub struct Arguments {
    /// NAME[@VERSION][,key=value]... or an adapter's path
    #[arg(short, long, value_name = "SUBJECT", group = "explored")]
    subject: Option<String>,
    #[command(flatten)]
    kernel: super::kernel::Options,
    /// What to try: race, kill or errors; may repeat [default: all three]
    #[arg(long, value_name = "FAULT", value_delimiter = ',', value_parser = parse_fault)]
    faults: Vec<FaultKind>,
    /// How the cache folder behaves: local, nfs or nfs,nolock
    #[arg(long, value_name = "KIND", default_value = "local", value_parser = parse_file_system)]
    fs: FileSystem,
    /// How many ranks race
    #[arg(long, value_name = "N", default_value_t = 2, value_parser = value_parser!(u32).range(2..=MOST_RANKS as i64))]
    ranks: u32,
    /// Begin no run after this time, counted from the end of the clean runs
    #[arg(long, value_name = "TIME", default_value = "60s", value_parser = parse_timeout)]
    budget: Duration,
    /// Make only this run again. The id holds its fault, its file system and its ranks
    #[arg(long, value_name = "ID", value_parser = Trial::parse, conflicts_with_all = ["shard", "accept"])]
    replay: Option<Trial>,
    /// The bound on a rank, and on its polling [default: 20 times a clean run, and at least 10s]
    #[arg(long, value_name = "TIME", value_parser = parse_timeout)]
    timeout: Option<Duration>,
    /// How many runs are made at once [default: the number of cores]
    #[arg(short, long, value_name = "N", value_parser = value_parser!(u32).range(1..=256))]
    jobs: Option<u32>,
    /// Try only the Kth of N parts; `forkcheck report` merges their JSON reports
    #[arg(long, value_name = "K/N", value_parser = parse_shard)]
    shard: Option<(usize, usize)>,
    /// Let warnings of this kind fail the run
    #[arg(long, value_name = "KIND")]
    deny: Vec<Denied>,
    /// Record the findings in forkcheck.toml as known, and remove those that are gone
    #[arg(long)]
    accept: bool,
    /// The project's file, for its known findings [default: ./forkcheck.toml]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Show every frame of every thread, and known findings in full
    #[arg(short, long)]
    verbose: bool,
    #[command(flatten)]
    outputs: outputs::Options,
    /// What each rank runs, in place of a subject. `{cache}` stands for the cache folder
    #[arg(last = true, value_name = "COMMAND", group = "explored", conflicts_with = "kernel")]
    command: Vec<OsString>,
}

#[derive(Clone, Copy, PartialEq)]
enum FileSystem {
    Local,
    Nfs,
    NfsWithoutLocks,
}

impl FileSystem {
    fn behaviours(self) -> Vec<NfsBehaviour> {
        let has = |behaviour: &NfsBehaviour| match self {
            FileSystem::Local => false,
            FileSystem::Nfs => *behaviour != NfsBehaviour::LocalLocks,
            FileSystem::NfsWithoutLocks => true,
        };
        NfsBehaviour::iter().filter(has).collect()
    }
}

fn parse_fault(word: &str) -> Result<FaultKind, String> {
    let word = word.trim().to_lowercase();
    let found = FaultKind::iter().find(|kind| kind.to_string() == word);
    found.ok_or_else(|| text::suggest(&word, FaultKind::iter().map(|kind| kind.to_string())))
}

fn parse_file_system(words: &str) -> Result<FileSystem, String> {
    match &*words.to_lowercase().replace(' ', "") {
        "local" => Ok(FileSystem::Local),
        "nfs" => Ok(FileSystem::Nfs),
        "nfs,nolock" => Ok(FileSystem::NfsWithoutLocks),
        _ => Err("write `local`, `nfs` or `nfs,nolock`".to_owned()),
    }
}

fn aim(arguments: &Arguments, spec: Option<&Spec>, settings: &Settings) -> Aim {
    let label =
        spec.map_or_else(|| text::command_line(&arguments.command), |spec| spec.label.clone());
    let explored = match spec {
        Some(_) => format!("-s {}", text::operand(&label)),
        None => format!("-- {label}"),
    };
    let is_wanted = |kind: &FaultKind| match &arguments.replay {
        Some(trial) => trial.kind() == *kind,
        None => arguments.faults.is_empty() || arguments.faults.contains(kind),
    };
    let replay = arguments.replay.as_ref();
    let nfs = replay.map_or_else(|| arguments.fs.behaviours(), |trial| trial.plan.nfs.clone());
    Aim {
        faults: FaultKind::iter().filter(is_wanted).collect(),
        case_suffix: match &nfs[..] {
            [] => "",
            [.., NfsBehaviour::LocalLocks] => "-nfs-nolock",
            _ => "-nfs",
        },
        nfs,
        ranks: replay.map_or(arguments.ranks as usize, |trial| trial.world_size),
        budget: arguments.budget,
        replay: replay.cloned(),
        jobs: arguments.jobs.map_or_else(crate::sys::cores, |jobs| jobs as usize),
        shard: arguments.shard.unwrap_or((1, 1)),
        replay_words: format!("{} {explored}", settings.flags()).trim_start().to_owned(),
        label,
    }
}

/// The records of an exploration that could not begin.
fn broken(aim: &Aim, error: SetupError) -> Exploration {
    let records = match &error {
        SetupError::Interrupted => Vec::new(),
        SetupError::Broken(why, finding) => {
            let record = |&kind: &FaultKind| Record {
                finding: finding.as_deref().cloned(),
                ..aim.blank_record(kind).ended(Verdict::Broken, why.clone())
            };
            aim.faults.iter().map(record).collect()
        }
    };
    Exploration { records, identity: None, error: Some(error) }
}

pub fn explore(arguments: &Arguments) -> Result<u8, InputError> {
    let began = Instant::now();
    let spec = arguments
        .subject
        .as_ref()
        .map(|text| Spec::parse(text, &Registry::default()))
        .transpose()?;
    let mut config = Config::load(arguments.config.as_deref())?;
    let inputs = arguments.kernel.inputs(spec.as_ref(), &arguments.command, &config);
    let outputs = Outputs::new(&arguments.outputs, &inputs)?;
    if arguments.accept {
        config.check_acceptable()?;
    }
    let own_kernel = arguments.kernel.read(&Vec::from_iter(&spec))?;
    let settings = Settings { timeout: arguments.timeout, own_kernel, ..Settings::default() };
    if !settings.trace {
        return Err(InputError::new("`explore` needs ptrace, and FORKCHECK_NO_TRACE is set"));
    }
    let aim = aim(arguments, spec.as_ref(), &settings);
    listen_for_interrupt()?;
    let subject = spec.map(|spec| Controlled::new(spec, &Required::default()));
    let explored =
        subject.as_ref().map_or(Explored::Command(&arguments.command), Explored::Subject);
    let done = explore::explore(
        explored,
        &aim,
        &mut Slot::new(&settings),
        &ProgressMeter::budgeted(aim.budget),
    );
    let has_begun = done.is_ok();
    let Exploration { records, identity, error } = done.unwrap_or_else(|error| broken(&aim, error));

    let plan = format!("explore {} {:?} {} {}", aim.label, aim.faults, aim.case_suffix, aim.ranks);
    let plan = format!("{:x}", Sha256::digest(plan))[..12].to_owned();
    let loaded = |identity| LoadedSubject { subject: aim.label.clone(), identity };
    let mut run = Run {
        records: records.into_iter().map(|record| record.advised(&[])).collect(),
        subjects: Vec::from_iter(identity.map(loaded)),
        machine: crate::sys::this_machine(),
        interrupted: matches!(error, Some(SetupError::Interrupted)),
        denies_hazards: !arguments.deny.is_empty() || config.defaults().denies_hazards,
        shard: arguments.shard.map(|(index, count)| Shard { index, count, plan }),
        is_exploration: true,
        ..Run::default()
    };
    let accepted = match arguments.accept && error.is_none() {
        true => accept(&config, &run).map(|now| config = now),
        false => Ok(()),
    };
    let identity = run.identity(&aim.label).cloned();
    for record in &mut run.records {
        record.known = config.known(record, identity.as_ref());
        // Each shard has a part of every kind of fault, and a merged report has them all.
        record.case.extend(arguments.shard.map(|(index, count)| format!(" {index}/{count}")));
    }
    let style = Style { colour: true, verbose: arguments.verbose };
    outputs.tell(&run, style, &format!(" in {}", text::duration(began.elapsed())))?;
    accepted?;
    match error {
        Some(SetupError::Interrupted) => Ok(INTERRUPTED),
        Some(SetupError::Broken(why, _)) if has_begun => {
            Err(InputError::new(format!("the exploration ended early: {why}")))
        }
        Some(_) | None => Ok(outputs::status(&run)),
    }
}
