//! Runs one trial, checks that the cache still works afterwards, and judges both.

use std::collections::{BTreeSet, HashSet};
use std::sync::{Mutex, MutexGuard, PoisonError};

use super::control::{Control, LATER_VARIANTS, RANK_VARIANTS};
use super::expected::Expected;
use super::job::{Origin, Played, RankEnd, Round};
use super::player::Player;
use super::trial::Trial;
use crate::cache::{Action, ERRORS, Fault, FaultPlan};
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
}

/// What one trial has given.
pub struct Tried {
    /// The trial's own round, and those of the later processes as far as they ran.
    pub rounds: Vec<Played>,
    pub failure: Option<Failure>,
    pub warnings: Vec<Warning>,
}

impl Tried {
    /// Whether the run came to every switch and to the fault of its trial.
    pub fn has_followed(&self, trial: &Trial) -> bool {
        let log = &self.rounds[0].log;
        log.switched_at.len() == trial.plan.switches.len()
            && log.has_fired == trial.plan.fault.is_some()
    }
}

/// How a trial is run.
#[derive(Clone, Copy, PartialEq)]
pub enum Care {
    /// In forks where those are safe, with no check that an earlier run has made.
    Quick,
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

    pub fn run(&self, player: &mut Player, trial: &Trial, care: Care) -> Result<Tried, SetupError> {
        let control = &self.control;
        let round = Round {
            is_cold: true,
            ranks: (0..trial.ranks).map(rank_name).collect(),
            world_size: if trial.ranks == 1 { control.lone_world_size } else { trial.world_size },
            variants: RANK_VARIANTS.to_vec(),
            dumps: control.alone.has_binaries(),
            origin: if care == Care::Quick { control.origin } else { Origin::Fresh },
            plan: trial.plan.clone(),
            names: control.names.clone(),
            notes_sources: care == Care::Full,
            limit: control.limit,
            poll_limit: control.poll_limit,
            known_hangs: self.memory().known_hangs.clone(),
        };
        let mut tried = Tried { rounds: Vec::new(), failure: None, warnings: Vec::new() };
        let expected =
            |rank| if trial.ranks == 1 { &control.alone } else { &control.together[rank] };
        self.play(player, &round, expected, &mut tried)?;
        let state = tried.rounds[0].state.clone();
        let is_sound =
            state.as_ref().is_some_and(|state| self.memory().sound_states.contains(state));
        if tried.failure.is_some() || is_sound && care == Care::Quick {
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

    fn check_cache(
        &self,
        player: &mut Player,
        first: Round,
        tried: &mut Tried,
    ) -> Result<(), SetupError> {
        let control = &self.control;
        let plan = FaultPlan { nfs: first.plan.nfs.clone(), ..FaultPlan::default() };
        let (variants, world_size) = (LATER_VARIANTS.to_vec(), control.lone_world_size);
        let mut round = Round { is_cold: false, plan, variants, world_size, ..first };
        for name in &LATER_PROCESSES[..1 + usize::from(control.hit.is_some())] {
            round.ranks = vec![name.to_string()];
            self.play(player, &round, |_| &control.alone, tried)?;
            if tried.failure.is_some() {
                return Ok(());
            }
        }
        let last = tried.rounds.last().expect("a round was just played");
        let hit = control.hit.as_ref().filter(|_| !self.memory().doubts_hits);
        if let Some(why) = hit.and_then(|hit| hit.why_not(last, &control.names)) {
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
    fn play<'a>(
        &self,
        player: &mut Player,
        round: &Round,
        expected: impl Fn(usize) -> &'a Expected,
        tried: &mut Tried,
    ) -> Result<(), SetupError> {
        let played = player.play(round)?;
        for end in &played.ends {
            let (name, expected) = (&round.ranks[end.rank], expected(end.rank));
            let fault =
                round.plan.fault.filter(|fault| fault.rank == end.rank && played.log.has_fired);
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
    let error = ERRORS[error];
    let message = std::io::Error::from(error).to_string();
    let words = message.split(" (").next().unwrap_or_default();
    let said = format!("{}\n{}", finding.detail, end.messages);
    let how = match said.contains(words) || said.contains(&format!("{error:?}")) {
        true => "fails with that error",
        false => "fails, and does not name that error",
    };
    let cause = format!("when a call on the cache gives {error:?}, the compile {how}");
    let first_line = text::shorten(finding.detail.lines().next().unwrap_or_default(), 200);
    Warning { detail: format!("{cause}: {first_line}"), cause }
}
