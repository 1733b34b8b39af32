//! What an exploration is asked to try.

use std::path::{Path, PathBuf};
use std::time::Duration;

use sha2::{Digest, Sha256};
use strum::IntoEnumIterator;

use super::job::Team;
use super::trial::Trial;
use crate::cache::MOST_RANKS;
use crate::checks::check::Means;
use crate::checks::options::{Denied, parse_shard};
use crate::input::parse_timeout;
use crate::model::{EXPLORE_PREFIX, FakeGpu, FaultKind, FileSystem, NfsBehaviour, Record, Shard};
use crate::sys::files::real_path;
use crate::targets::Target;
use crate::text;

/// The options as they were typed.
#[cfg_attr(feature = "cli", derive(clap::Args))]
pub struct Explore {
    /// What to try: race, kill or errors; may repeat [default: all three]
    #[cfg_attr(feature = "cli", arg(long, value_name = "FAULT", value_delimiter = ',', value_parser = parse_fault))]
    faults: Vec<FaultKind>,
    /// How the cache folder behaves: local, nfs or nfs,nolock
    #[cfg_attr(feature = "cli", arg(long, value_name = "KIND", default_value = "local", value_parser = FileSystem::parse))]
    fs: FileSystem,
    /// A file or folder in which the command keeps a cache that no variable moves; may repeat. Runs begin without what you have in it
    #[cfg_attr(feature = "cli", arg(long = "cache", value_name = "PATH", conflicts_with_all = ["in_place", "subject"], value_parser = parse_cache))]
    pub own_caches: Vec<PathBuf>,
    /// How many times the command is started, as ranks that race. With 1, its own ranks, processes and threads race [default: 2, or 1 if it starts ranks]
    #[cfg_attr(feature = "cli", arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=MOST_RANKS as i64)))]
    ranks: Option<u32>,
    /// How far to go, as time allows
    #[cfg_attr(feature = "cli", arg(long, value_enum, default_value = "random"))]
    depth: Depth,
    /// Begin no run after this time, counted from the end of the clean runs [default: 60s, or as long as the first pass takes]
    #[cfg_attr(feature = "cli", arg(long, value_name = "TIME", value_parser = parse_timeout))]
    budget: Option<Duration>,
    /// Make only this run again. The id holds its fault, its file system and its ranks
    #[cfg_attr(feature = "cli", arg(long, value_name = "ID", value_parser = Trial::parse, conflicts_with_all = ["shard", "accept"]))]
    replay: Option<Trial>,
    /// Try only the Kth of N parts; `forkcheck report` merges their JSON reports
    #[cfg_attr(feature = "cli", arg(long, value_name = "K/N", value_parser = parse_shard))]
    shard: Option<(usize, usize)>,
    /// Let warnings of this kind fail the run
    #[cfg_attr(feature = "cli", arg(long, value_name = "KIND"))]
    pub deny: Vec<Denied>,
    /// With no budget, the runs past the first pass get less time, and none after a finding.
    #[cfg_attr(feature = "cli", arg(skip))]
    is_brief: bool,
}

#[cfg(feature = "cli")]
pub fn describe(command: clap::Command) -> clap::Command {
    <Explore as clap::Args>::augment_args(command)
        .about("Try every race, kill and error on a compile cache that ranks share")
        .mut_arg("timeout", |it| it.help("The bound on a rank, and on its polling [default: 20 times a clean run, and at least 10s]"))
        .mut_arg("command", |it| it.help("What each rank runs, in place of a subject. `{cache}` stands for the cache folder"))
}

/// Each has all of those before it.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
#[cfg_attr(not(feature = "cli"), allow(dead_code))]
pub enum Depth {
    /// Each class of fault once
    FirstPass,
    /// Then every kill, every error, and every order with up to 2 preemptions
    Bounded,
    /// Then random orders with more preemptions and more ranks
    Random,
}

fn parse_fault(word: &str) -> Result<FaultKind, String> {
    let word = word.trim().to_lowercase();
    let found = FaultKind::iter().find(|kind| kind.to_string() == word);
    found.ok_or_else(|| text::suggest(&word, FaultKind::iter().map(|kind| kind.to_string())))
}

fn parse_cache(text: &str) -> Result<PathBuf, String> {
    let (path, here) =
        (PathBuf::from_iter(Path::new(text).components()), real_path(Path::new(".")));
    match text.is_empty() || here.starts_with(real_path(&path)) {
        true => {
            Err("that holds the working directory; name the cache's own files in it".to_owned())
        }
        false => Ok(path.strip_prefix(".").unwrap_or(&path).to_owned()),
    }
}

/// The options as they apply to one target.
pub struct Aim {
    pub began: std::time::Instant,
    pub faults: Vec<FaultKind>,
    pub nfs: Vec<NfsBehaviour>,
    /// How many times the program is started for one run, unless its own ranks are used.
    pub ranks: usize,
    pub may_use_own_ranks: bool,
    pub may_add_ranks: bool,
    pub depth: Depth,
    pub is_brief: bool,
    pub needs_every_finding: bool,
    pub timeout: Option<Duration>,
    pub budget: Option<Duration>,
    pub replay: Option<Trial>,
    pub jobs: usize,
    chosen_jobs: Option<usize>,
    pub shard: (usize, usize),
    /// What reports call the subject or the command, and the end of the names of their cases.
    pub label: String,
    case_suffix: &'static str,
    has_fake_gpu: bool,
    /// The bound on a clean run.
    pub first_limit: Duration,
    /// The words of a replay's command up to its options, and those that follow its id.
    pub invocation: String,
    pub replay_words: String,
}

impl Explore {
    /// The exploration that `check` makes.
    pub fn brief(fs: FileSystem, budget: Option<Duration>, own_caches: Vec<PathBuf>) -> Explore {
        let (faults, ranks, replay, shard, deny) = Default::default();
        let (depth, is_brief) = (Depth::Random, true);
        Explore { faults, fs, own_caches, ranks, depth, budget, replay, shard, deny, is_brief }
    }

    pub fn aim(&self, target: &Target, means: &Means) -> Aim {
        let (label, replay) = (target.label(), self.replay.as_ref());
        let is_wanted = |kind: &FaultKind| match replay {
            Some(trial) => trial.kind() == *kind,
            None => self.faults.is_empty() || self.faults.contains(kind),
        };
        let nfs = replay.map_or_else(|| self.fs.behaviours(), |trial| trial.plan.nfs.clone());
        let flag = |path: &PathBuf| format!(" --cache {}", text::operand(&path.to_string_lossy()));
        let caches = String::from_iter(self.own_caches.iter().map(flag));
        let replay_words =
            format!("{caches}{}{} {}", target.flags(), means.settings.flags(), target.words());
        let ranks = replay.map(|trial| trial.world_size).or(self.ranks.map(|it| it as usize));
        Aim {
            began: std::time::Instant::now(),
            faults: FaultKind::iter().filter(is_wanted).collect(),
            case_suffix: match &nfs[..] {
                [] => "",
                all if all.contains(&NfsBehaviour::LocalLocks) => "-nfs-nolock",
                _ => "-nfs",
            },
            nfs,
            ranks: ranks.unwrap_or(2),
            may_use_own_ranks: ranks.is_none_or(|ranks| ranks == 1),
            may_add_ranks: ranks.is_none(),
            depth: self.depth,
            is_brief: self.is_brief,
            needs_every_finding: means.needs_every_finding,
            timeout: means.settings.timeout,
            chosen_jobs: means.jobs,
            budget: self.budget,
            replay: replay.cloned(),
            jobs: means.jobs.unwrap_or_else(crate::sys::cores),
            shard: self.shard.unwrap_or((1, 1)),
            has_fake_gpu: target.fake_gpu().is_some(),
            first_limit: means.first_limit(target),
            invocation: target.invocation("explore"),
            replay_words: replay_words.trim_start().to_owned(),
            label,
        }
    }

    pub fn shard(&self, aim: &Aim) -> Option<Shard> {
        // Shards from different releases must agree on the plan, so this text never changes.
        let plan =
            format!("explore {} {:?} {} {}", aim.label, aim.faults, aim.case_suffix, aim.ranks);
        let plan = format!("{:x}", Sha256::digest(plan))[..12].to_owned();
        self.shard.map(|(index, count)| Shard { index, count, plan })
    }
}

impl Aim {
    /// Runs of a launcher may share a port that its command line names.
    pub fn jobs_for(&self, team: Team) -> usize {
        match team {
            Team::OwnRanks => self.chosen_jobs.unwrap_or(1),
            Team::Apart | Team::OneJob => self.jobs,
        }
    }

    pub fn blank_record(&self, kind: FaultKind) -> Record {
        let case = format!("{EXPLORE_PREFIX}{kind}{}", self.case_suffix);
        Record {
            fake_gpu: self.has_fake_gpu.then(FakeGpu::default),
            ..Record::new(&self.label, &case, None)
        }
    }
}
