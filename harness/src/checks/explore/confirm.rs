//! Makes a finding of a run that has failed, once chance and noise are ruled out.

use std::time::{Duration, Instant};

use super::excerpt::Trace;
use super::expected::OUTPUT_DIFFERS;
use super::judge::{Care, Judge, Tried};
use super::options::Aim;
use super::player::Player;
use super::shrink::shrink;
use super::trial::Trial;
use super::turns;
use crate::cache::FaultPlan;
use crate::cache::roots::label;
use crate::model::{Clue, ClueKind, Finding, Schedule, ShownOperation, Verdict};
use crate::protocol::SetupError;
use crate::targets::usual_place;

/// How often a failure is replayed in fresh processes before it counts as one that does not repeat.
const REPLAYS: usize = 2;
/// Output that differs is compared with further clean runs: at least the first count, and up to the second within this time.
const MORE_CLEAN_RUNS: (usize, usize) = (2, 12);
const CLEAN_TIME: Duration = Duration::from_secs(10);

pub struct Confirmer<'a> {
    pub judge: &'a Judge,
    pub aim: &'a Aim,
}

impl Confirmer<'_> {
    /// Whether a run has only printed what differs from one clean run to another. Those runs are learnt from.
    pub fn is_noise(&self, player: &mut Player, tried: &Tried) -> Result<bool, SetupError> {
        let control = &self.judge.control;
        let Some(failure) =
            tried.failure.as_ref().filter(|it| it.finding.essence == OUTPUT_DIFFERS)
        else {
            return Ok(false);
        };
        let ends = tried.rounds.last().into_iter().flat_map(|played| &played.ends);
        let stdout =
            String::from_iter(ends.filter(|it| it.rank == failure.rank).map(|it| &*it.stdout));
        let (began, (least, most)) = (Instant::now(), MORE_CLEAN_RUNS);
        let differs = || control.expected_of(failure.rank).output.difference(&stdout).is_some();
        for count in 0..most {
            if !differs() || count >= least && began.elapsed() > CLEAN_TIME {
                break;
            }
            for end in player.play(&control.round(control.ranks))?.ends {
                // A clean run that fails by chance has nothing to teach.
                let expected = control.expected_of(end.rank);
                if expected.is_usual_end(&end) {
                    expected.output.learn(&end.stdout);
                }
            }
        }
        Ok(!differs())
    }

    /// Whether a run's miss proves nothing, as a run with no fault looks like one too.
    pub fn misses_anyway(
        &self,
        player: &mut Player,
        trial: &Trial,
        tried: &Tried,
    ) -> Result<bool, SetupError> {
        let is_miss = |tried: &Tried| {
            tried.failure.as_ref().is_some_and(|it| it.finding.verdict == Verdict::CacheMiss)
        };
        if !is_miss(tried) {
            return Ok(false);
        }
        let plain = Trial { ranks: 1, plan: FaultPlan::default(), ..*trial };
        let is_so = *trial == plain || is_miss(&self.judge.run(player, &plain, Care::Full)?);
        let mut memory = self.judge.memory();
        memory.doubts_hits |= is_so;
        Ok(memory.doubts_hits)
    }

    /// Replays a failing trial in fresh processes, tells `on_found` if it fails again, and then shrinks it.
    pub fn confirm(
        &self,
        player: &mut Player,
        (trial, tried): (&Trial, &Tried),
        on_found: impl FnOnce(&Finding),
    ) -> Result<Option<Finding>, SetupError> {
        let polled = tried.failure.as_ref().and_then(|failure| failure.polled.as_ref());
        let polled = polled.map(|path| self.judge.control.names.shape(path));
        // The first run has waited the whole limit. The others only have to come to the same poll.
        self.judge.memory().known_hangs.extend(polled.clone());
        let Some(whole) = self.replay(player, trial)? else {
            polled.inspect(|shape| _ = self.judge.memory().known_hangs.remove(shape));
            return Ok(None);
        };
        on_found(&whole);
        let shrunk = shrink(self.judge, player, trial.clone(), tried).and_then(|small| {
            match small == *trial {
                true => Ok(None),
                false => self.replay(player, &small),
            }
        });
        match shrunk {
            // The next run ends the search, and the finding is not lost.
            Err(SetupError::Interrupted) => Ok(Some(whole)),
            shrunk => Ok(shrunk?.or(Some(whole))),
        }
    }

    fn replay(&self, player: &mut Player, trial: &Trial) -> Result<Option<Finding>, SetupError> {
        for _ in 0..REPLAYS {
            if let Some(finding) = self.explain(trial, &self.judge.run(player, trial, Care::Full)?)
            {
                return Ok(Some(finding));
            }
        }
        Ok(None)
    }

    pub fn explain(&self, trial: &Trial, tried: &Tried) -> Option<Finding> {
        let mut finding = tried.failure.as_ref()?.finding.clone();
        let trace = Trace::new(trial, tried, &self.judge.control);
        finding.clues.extend(trace.stale_file());
        let schedule = self.schedule(trial, &trace, trace.fully());
        finding.clues.extend(moved_cache(&schedule.operations));
        finding.schedule = Some(Schedule { needs: trial.plan.nfs.clone(), ..schedule });
        finding.turns = Some(turns::of(trial, tried, &self.judge.control));
        Some(finding)
    }

    /// Replays a trial, and says what has removed the file that a process then missed.
    pub fn removal_in(
        &self,
        player: &mut Player,
        trial: &Trial,
    ) -> Result<Option<Clue>, SetupError> {
        let tried = self.judge.run(player, trial, Care::Full)?;
        let removal = Trace::new(trial, &tried, &self.judge.control).removal();
        Ok(removal.map(|ShownOperation { call, source, .. }| {
            let at = source.map(|source| format!(", at {source}")).unwrap_or_default();
            let detail = format!(
                "under `--replay {}` another process removes the file by {call}{at}",
                trial.id()
            );
            Clue { kind: ClueKind::Other, detail }
        }))
    }

    /// The short form of a run, for a hazard.
    pub fn example(&self, trial: &Trial, tried: &Tried) -> Schedule {
        let trace = Trace::new(trial, tried, &self.judge.control);
        self.schedule(trial, &trace, trace.briefly())
    }

    fn schedule(&self, trial: &Trial, trace: &Trace, operations: Vec<ShownOperation>) -> Schedule {
        let id = trial.id();
        let replay = format!("{} --replay {id} {}", self.aim.invocation, self.aim.replay_words);
        Schedule {
            id,
            fault: trial.kind(),
            replay,
            preemptions: trace.preemptions(),
            needs: Vec::new(),
            operations,
        }
    }
}

/// Names the user's own folder for which a folder of these operations stands.
fn moved_cache(operations: &[ShownOperation]) -> Option<Clue> {
    let (private, usual) = operations.iter().rev().find_map(|it| usual_place(it.path.as_ref()))?;
    let detail = format!("`{}` stands for your `{}`", private.display(), label(&usual));
    Some(Clue { kind: ClueKind::Other, detail })
}
