//! Runs one trial, checks that the cache still works afterwards, and judges both.

use std::collections::{BTreeSet, HashSet};
use std::sync::{Mutex, MutexGuard, PoisonError};

use super::control::{Control, LATER_VARIANTS};
use super::job::{Origin, Played, RankEnd, Round, Team};
use super::player::Player;
use super::trial::Trial;
use crate::cache::{Action, ERRORS, Fault, FaultPlan, Guide, Sources};
use crate::model::{Finding, Verdict};
use crate::protocol::SetupError;
use crate::text;

pub const LATER_PROCESSES: [&str; 2] = ["the next process", "the process after that"];
const RANK: &str = "rank";
const STATE_LIMIT: usize = 4096;

pub struct Failure {
    pub finding: Finding,
    /// The rank at fault in the last round.
    pub rank: usize,
    pub polled: Option<String>,
}

/// Something short of a finding.
pub struct Warning {
    /// The same for all warnings that are told together.
    pub cause: String,
    pub detail: String,
    /// The place in [`ERRORS`] of the injected error with which a rank has failed.
    pub raised: Option<usize>,
}

/// What one trial has given.
pub struct Tried {
    /// How many ranks the trial's own round had.
    pub ranks: usize,
    /// The trial's own round, and those of the later processes as far as they ran.
    pub rounds: Vec<Played>,
    pub failure: Option<Failure>,
    pub warnings: Vec<Warning>,
}

impl Tried {
    pub fn new(round: &Round) -> Tried {
        Tried { ranks: round.ranks.len(), rounds: Vec::new(), failure: None, warnings: Vec::new() }
    }

    /// Whether the run came to every switch and to the fault of its trial.
    pub fn has_followed(&self, trial: &Trial) -> bool {
        let log = &self.rounds[0].log;
        log.switches.len() == trial.plan.switches.len() && log.fired == trial.plan.fault
    }

    /// How many operations of the trial's own round may have led to its failure.
    pub fn operations_until_failure(&self) -> usize {
        let failure = self.failure.as_ref().filter(|_| self.rounds.len() == 1);
        let last = failure.and_then(|failure| {
            self.rounds[0].log.operations.iter().rposition(|it| it.rank == failure.rank)
        });
        last.map_or(usize::MAX, |last| last + 1)
    }

    /// Whether a rank has failed with the error that it was given.
    pub fn has_raised(&self) -> bool {
        self.warnings.iter().any(|warning| warning.raised.is_some())
    }

    pub fn cause(&self) -> Option<String> {
        self.failure.as_ref().map(|failure| failure.finding.cause())
    }
}

/// How a trial is run.
#[derive(Clone, Copy, PartialEq)]
pub enum Care {
    /// In forks where those are safe, with no check that an earlier run has made.
    Quick,
    /// The same, and the cache is not checked afterwards.
    RanksOnly,
    /// In fresh processes, with every check, and with the source lines.
    Full,
}

/// What earlier runs have shown, and later ones need not show again.
#[derive(Default)]
pub struct Memory {
    sound_states: HashSet<String>,
    pub known_hangs: BTreeSet<String>,
    /// A run with no fault has looked like a miss, so hits cannot be told.
    pub doubts_hits: bool,
}

pub struct Judge {
    pub control: Control,
    pub memory: Mutex<Memory>,
}

pub fn rank_name(rank: usize) -> String {
    format!("{RANK} {rank}")
}

impl Judge {
    pub fn memory(&self) -> MutexGuard<'_, Memory> {
        self.memory.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn round(&self, trial: &Trial, care: Care) -> Round {
        let usual = self.control.round(trial.ranks);
        let is_full = care == Care::Full;
        Round {
            ranks: (0..usual.ranks.len()).map(rank_name).collect(),
            world_size: trial.world_size,
            origin: if is_full { Origin::Fresh } else { usual.origin },
            plan: trial.plan.clone(),
            sources: if is_full { Sources::Exact } else { Sources::None },
            known_hangs: self.memory().known_hangs.clone(),
            ..usual
        }
    }

    pub fn run(&self, player: &mut Player, trial: &Trial, care: Care) -> Result<Tried, SetupError> {
        self.run_round(player, self.round(trial, care), care)
    }

    /// Returns the trial that makes the guide's switches again, and what the run has given.
    pub fn run_guided(
        &self,
        player: &mut Player,
        plain: &Trial,
        guide: Guide,
    ) -> Result<(Trial, Tried), SetupError> {
        let round = Round { guide: Some(guide), ..self.round(plain, Care::Quick) };
        let tried = self.run_round(player, round, Care::Quick)?;
        let log = &tried.rounds[0].log;
        // A switch after a rank has failed cannot be the cause.
        let count = log.switched_at.partition_point(|&at| at < tried.operations_until_failure());
        let plan = FaultPlan { switches: log.switches[..count].to_vec(), ..plain.plan.clone() };
        Ok((Trial { plan, ..*plain }, tried))
    }

    fn run_round(
        &self,
        player: &mut Player,
        round: Round,
        care: Care,
    ) -> Result<Tried, SetupError> {
        let mut tried = Tried::new(&round);
        self.play(player, &round, &mut tried)?;
        let state = tried.rounds[0].state.clone();
        let is_sound =
            state.as_ref().is_some_and(|state| self.memory().sound_states.contains(state));
        if tried.failure.is_some() || care == Care::RanksOnly || is_sound && care == Care::Quick {
            return Ok(tried);
        }
        let warnings_before = tried.warnings.len();
        self.check_cache(player, round, &mut tried)?;
        let mut memory = self.memory();
        let is_clean = tried.failure.is_none() && tried.warnings.len() == warnings_before;
        if is_clean && memory.sound_states.len() < STATE_LIMIT {
            memory.sound_states.extend(state);
        }
        Ok(tried)
    }

    /// The next process must be right. Unless it was a hit, so must the one after that, and be one.
    pub fn check_cache(
        &self,
        player: &mut Player,
        first: Round,
        tried: &mut Tried,
    ) -> Result<(), SetupError> {
        let control = &self.control;
        let plan = FaultPlan { nfs: first.plan.nfs.clone(), ..FaultPlan::default() };
        let (variants, world_size) = (LATER_VARIANTS.to_vec(), control.world_size);
        let mut round = Round { is_cold: false, plan, guide: None, variants, world_size, ..first };
        let (count, mut why_no_hit) =
            (if control.team == Team::Apart { 1 } else { control.ranks }, None);
        for name in LATER_PROCESSES {
            round.ranks = vec![name.to_owned(); count];
            self.play(player, &round, tried)?;
            let hit = control.hit.as_ref().filter(|_| !self.memory().doubts_hits);
            why_no_hit = hit.and_then(|hit| hit.why_not(&tried.rounds, &control.names));
            if tried.failure.is_some() || why_no_hit.is_none() {
                return Ok(());
            }
        }
        if let Some((why, last)) = why_no_hit.zip(tried.rounds.last()) {
            let detail =
                format!("the cache does not recover: with a whole run before it, it {why}");
            let finding = Finding {
                output: last.ends[0].messages.clone(),
                ..Finding::new(Verdict::CacheMiss, &round.ranks[0], detail)
            };
            tried.failure = Some(Failure { finding, rank: 0, polled: None });
        }
        Ok(())
    }

    /// Adds a round to what was tried, with its first failure and its warnings.
    pub fn play(
        &self,
        player: &mut Player,
        round: &Round,
        tried: &mut Tried,
    ) -> Result<(), SetupError> {
        let played = player.play(round)?;
        for end in &played.ends {
            let name = &round.ranks[end.rank.min(round.ranks.len() - 1)];
            let expected = self.control.expected_of(end.rank);
            // Any rank of one job may be the first to fail by another's error.
            let fault =
                played.log.fired.filter(|it| it.rank == end.rank || round.team != Team::Apart);
            match (expected.judge(end, &round.variants, name), fault) {
                (Some(finding), Some(Fault { action: Action::Fail { error, .. }, .. }))
                    if finding.verdict == Verdict::Error =>
                {
                    tried.warnings.push(raised(error, &finding, end));
                }
                (Some(mut finding), _) => {
                    finding.role = round.is_cold.then(|| RANK.to_owned());
                    tried.failure =
                        Some(Failure { finding, rank: end.rank, polled: end.polled.clone() });
                    break;
                }
                (None, _) => tried.warnings.extend(expected.new_warning(end).map(|line| {
                    let line = text::shorten(line, 300);
                    // The same warning may quote any of the injected errors.
                    let is_own = |word: &&str| !word.starts_with("[Errno");
                    let own = Vec::from_iter(line.split(' ').take_while(is_own)).join(" ");
                    Warning {
                        cause: text::gist(&own),
                        detail: format!("{name} warned, as no clean run does: {line}"),
                        raised: None,
                    }
                })),
            }
        }
        tried.rounds.push(played);
        Ok(())
    }
}

/// The warning for a rank that failed, and said so, when it was given an error.
fn raised(error: usize, finding: &Finding, end: &RankEnd) -> Warning {
    let message = std::io::Error::from(ERRORS[error]).to_string();
    let words = message.split(" (").next().unwrap_or_default();
    let said = format!("{}\n{}", finding.detail, end.messages);
    let cause = match said.contains(words) || said.contains(&format!("{:?}", ERRORS[error])) {
        true => "the compile fails with that error",
        false => "the compile fails, and does not name that error",
    };
    let first_line = text::shorten(finding.detail.lines().next().unwrap_or_default(), 200);
    Warning {
        detail: format!("{cause}: {first_line}"),
        cause: cause.to_owned(),
        raised: Some(error),
    }
}
