//! Plays rounds for an exploration: some ranks use one cache folder, as a plan says.
//!
//! The job only reports what happened. The runner chooses the plans, and judges.

mod agent_rank;
mod command_rank;
mod round;
mod state;

use crate::keeper::view::PrivateView;
use crate::model::Gap;
use crate::supervise::policy;
use crate::targets::Launcher;
use crate::targets::PrivateFolders;
use crate::targets::Program;
use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::cache::roots::Roots;
use crate::cache::{FaultPlan, Guide, Log, Names, Sources};
use crate::checks::cuda::CudaWatch;
use crate::keeper::Perform;
use crate::keeper::{Context, JobAbort, Scratch};
use crate::model::{Finding, Identity, Kernel};
use crate::protocol::Job;
use crate::subject::Launch;
use crate::sys::{Status, files};
use crate::targets::agents::{AgentId, AgentTree};

/// What each rank runs.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum RankProgram {
    Subject(Launch, Box<Kernel>),
    Command(Program),
}

impl RankProgram {
    pub fn stop_after(&self) -> Option<Duration> {
        match self {
            RankProgram::Subject(..) => None,
            RankProgram::Command(program) => program.stop_after,
        }
    }
}

/// Where the ranks of a subject come from. Each is faster than the last, and less like a user's job.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Origin {
    Fresh,
    /// Forks of a process that has loaded the subject.
    Loaded,
    /// Forks of a process that has also compiled another variant.
    Warmed,
}

/// How the ranks of a round depend on each other.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Team {
    /// Each can run alone.
    Apart,
    /// They wait for each other. So all are started, and all are ended when one fails or is killed.
    OneJob,
    /// The same, but the command runs once and starts them by itself.
    OwnRanks,
}

/// The runner sends a [`Round`] at a time, and gets a [`Played`] for each.
#[derive(Clone, Serialize, Deserialize)]
pub struct ExploreJob {
    pub target: RankProgram,
    /// Where the program keeps caches that no variable moves.
    pub own_caches: Vec<PathBuf>,
}

impl Job for ExploreJob {
    const NAME: &str = "explore";
    type Update = Played;
    type Output = ();
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Round {
    /// The cache is emptied first.
    pub is_cold: bool,
    /// What findings call each rank.
    pub ranks: Vec<String>,
    /// A command's `WORLD_SIZE`.
    pub world_size: usize,
    pub team: Team,
    /// The other ranks of a command are started only once the first has ended, or waits.
    pub is_staggered: bool,
    /// The round ends as soon as a command is seen to start ranks of its own.
    pub seeks_own_ranks: bool,
    /// The variants that a subject compiles, in this order.
    pub variants: Vec<u32>,
    pub dumps: bool,
    pub origin: Origin,
    pub plan: FaultPlan,
    pub guide: Option<Guide>,
    pub names: Names,
    pub sources: Sources,
    /// How long a rank may have the turn, and for how much of that it may poll.
    pub limit: Duration,
    pub poll_limit: Duration,
    /// The shapes of the paths that are known to be polled for ever.
    pub known_hangs: BTreeSet<String>,
}

/// What a subject gave for one variant.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Answer {
    pub result: Option<String>,
    /// The digest of its binary.
    pub binary: Option<String>,
}

/// How one rank ended.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct RankEnd {
    pub rank: usize,
    /// A subject's error, or any rank's crash or hang.
    pub failure: Option<Finding>,
    /// The path that the rank polled until its time was up.
    pub polled: Option<String>,
    pub was_killed: bool,
    /// It was ended by `--stop-after`, as healthy.
    pub was_stopped: bool,
    pub answers: Vec<Answer>,
    /// Of a command.
    pub status: Option<Status>,
    pub stdout: String,
    /// The end of a command's standard error, or of all that a subject wrote.
    pub messages: String,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Played {
    /// In the order in which the ranks ended. A hang ends the round, and the others are then missing.
    pub ends: Vec<RankEnd>,
    pub log: Log,
    /// A digest of the cache as the round left it, unless it is too large.
    pub state: Option<String>,
    pub identity: Option<Identity>,
    pub time: Duration,
    /// In a staggered round, the first rank waited for the others.
    pub has_waited: bool,
    pub gaps: Vec<Gap>,
    /// Why the faked GPU may be what has failed a rank, if one has failed.
    pub excuse: Option<Gap>,
    /// Whether a rank wrote a file outside the keeper's scratch folder.
    pub writes_outside: bool,
    /// The files that were changed in the round's private view.
    pub private_changes: BTreeSet<String>,
}

/// What lasts from round to round.
struct Cluster<'a> {
    target: &'a RankProgram,
    tree: AgentTree<'a>,
    scratch: &'a mut Scratch,
    launcher: Launcher,
    cache: PathBuf,
    roots: Roots,
    tmp: PathBuf,
    /// The process that ranks are forked from, and the temporary files that it has made.
    parent: Option<(Origin, AgentId, Vec<PathBuf>)>,
}

impl Perform for ExploreJob {
    fn perform(&self, context: &mut Context) -> Result<(), JobAbort> {
        let Context { tracer, runner, scratch } = context;
        tracer.reset(true);
        let fake_gpu = match &self.target {
            RankProgram::Subject(launch, _) => launch.fake_gpu,
            RankProgram::Command(program) => program.fake_gpu,
        };
        if fake_gpu.is_some() {
            tracer.observe(CudaWatch::of_stand_in());
        }
        let launcher = Launcher::in_scratch(scratch)?;
        let PrivateFolders { cache, tmp } =
            launcher.private.clone().expect("its caches are private");
        let roots = Roots::of(&cache)?.with_own(&self.own_caches, &tmp);
        let tree = AgentTree::new(&policy::EXPLORE, tracer, runner);
        let mut cluster = Cluster {
            target: &self.target,
            tree,
            scratch,
            launcher,
            cache,
            roots,
            tmp,
            parent: None,
        };
        loop {
            let round: Round = cluster.tree.runner.next(cluster.tree.tracer)?;
            let played = cluster.play(&round)?;
            cluster.tree.runner.update(played)?;
        }
    }
}

impl Cluster<'_> {
    fn temporary_files(&self) -> std::io::Result<Vec<PathBuf>> {
        Ok(self.tmp.read_dir()?.flatten().map(|entry| entry.path()).collect())
    }

    /// Brings back the user's files as they were. A parent would keep its forks in the old view.
    fn undo_private_changes(&mut self, round: &Round) -> Result<(), JobAbort> {
        let (tmp, mut caches) = (files::real_path(&self.tmp), self.roots.own().to_vec());
        caches.retain(|cache| !cache.starts_with(&tmp));
        let empties_caches = round.is_cold && !caches.is_empty();
        if !empties_caches && !PrivateView::has_changes(self.tree.tracer) {
            return Ok(());
        }
        self.dismiss_parent()?;
        let renew =
            if round.is_cold { PrivateView::renew_without } else { PrivateView::renew_keeping };
        Ok(renew(&caches, self.tree.tracer, self.scratch)?)
    }

    fn dismiss_parent(&mut self) -> Result<(), JobAbort> {
        match self.parent.take() {
            Some((_, parent, _)) => self.tree.dismiss(parent),
            None => Ok(()),
        }
    }

    fn empty_folders(&mut self) -> std::io::Result<()> {
        self.scratch.folder("cache")?;
        std::fs::create_dir_all(&self.tmp)?;
        let kept = self.parent.as_ref().map_or(&[][..], |(.., files)| files);
        let mut others = self.temporary_files()?.into_iter().filter(|file| !kept.contains(file));
        others.try_for_each(|file| files::remove(&file))
    }
}
