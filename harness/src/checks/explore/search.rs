//! Spreads the trials over the keepers, and makes a finding of each new cause of failure.

use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use super::campaign::{CAUSE_LIMIT, Campaign};
use super::control::Control;
use super::coverage::Ending;
use super::excerpt::Trace;
use super::judge::{Care, Judge, Tried};
use super::options::Aim;
use super::orders::Order;
use super::player::{Player, Setup};
use super::shrink::shrink;
use super::trial::Trial;
use crate::cache::FaultPlan;
use crate::model::{Finding, Identity, Record, Schedule, ShownOperation, Verdict};
use crate::protocol::SetupError;
use crate::runner::{ProgressListener, on_threads};
use crate::text;

/// How often a failure is replayed in fresh processes before it counts as one that does not repeat.
const REPLAYS: usize = 2;
const MISSES_ANYWAY: &str =
    "the cache seems to miss even with no fault, though it answered in the clean runs";

struct Shared {
    campaigns: Vec<Campaign>,
    /// How many trials are under way. Each may add more.
    busy: usize,
    error: Option<SetupError>,
}

struct Search<'a> {
    aim: &'a Aim,
    judge: Judge,
    shared: Mutex<Shared>,
    changed: Condvar,
    began: Instant,
    budget: Duration,
    progress: &'a dyn ProgressListener,
}

pub fn search(
    setup: &Setup,
    control: Control,
    aim: &Aim,
    progress: &dyn ProgressListener,
) -> Exploration {
    let campaigns = aim.faults.iter().map(|&kind| Campaign::new(kind, aim, &control)).collect();
    let search = Search {
        aim,
        budget: aim.budget.unwrap_or(control.default_budget),
        judge: Judge { control, memory: Mutex::default() },
        shared: Mutex::new(Shared { campaigns, busy: 0, error: None }),
        changed: Condvar::new(),
        began: Instant::now(),
        progress,
    };
    on_threads(aim.jobs, || search.work(&mut Player::new(setup)));
    let Shared { campaigns, error, .. } =
        search.shared.into_inner().unwrap_or_else(PoisonError::into_inner);
    let ending =
        Ending { is_early: error.is_some(), doubts_hits: search.judge.memory().doubts_hits };
    let control = search.judge.control;
    let records =
        campaigns.iter().map(|campaign| campaign.record(aim, &control, &ending)).collect();
    Exploration { records, identity: control.identity, error }
}

impl Search<'_> {
    fn shared(&self) -> MutexGuard<'_, Shared> {
        self.shared.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn work(&self, player: &mut Player) {
        while let Some((campaign, trial, order)) = self.take_trial() {
            let began = Instant::now();
            let done = self.try_out(player, campaign, trial, order);
            let mut shared = self.shared();
            shared.campaigns[campaign].time += began.elapsed();
            shared.error = shared.error.take().or(done.err());
            shared.busy -= 1;
            self.changed.notify_all();
            let sum = |count: fn(&Campaign) -> usize| shared.campaigns.iter().map(count).sum();
            self.progress.explored(
                self.began.elapsed(),
                self.budget,
                sum(|it| it.runs),
                sum(|it| it.left()),
            );
        }
    }

    /// The kind of fault that has had the least time goes next.
    fn take_trial(&self) -> Option<(usize, Trial, Option<Order>)> {
        let mut shared = self.shared();
        while shared.error.is_none() && self.began.elapsed() < self.budget {
            let mut numbers = Vec::from_iter(0..shared.campaigns.len());
            numbers.sort_by_key(|&number| shared.campaigns[number].time);
            for number in numbers {
                if let Some((trial, order)) = shared.campaigns[number].next(self.aim) {
                    shared.busy += 1;
                    // So that the other keepers take other kinds first.
                    shared.campaigns[number].time += Duration::from_millis(1);
                    return Some((number, trial, order));
                }
            }
            if shared.busy == 0 {
                break;
            }
            shared = self.changed.wait(shared).unwrap_or_else(PoisonError::into_inner);
        }
        None
    }

    fn try_out(
        &self,
        player: &mut Player,
        campaign: usize,
        trial: Trial,
        order: Option<Order>,
    ) -> Result<(), SetupError> {
        let care = if self.aim.replay.is_some() { Care::Full } else { Care::Quick };
        let mut tried = self.judge.run(player, &trial, care)?;
        // A rank's own threads and processes may have gone in another order.
        if !tried.has_followed(&trial) && tried.failure.is_none() {
            tried = self.judge.run(player, &trial, care)?;
        }
        let trace = Trace::new(&trial, &tried, &self.judge.control);
        let mut shared = self.shared();
        let own = &mut shared.campaigns[campaign];
        own.add_gaps(tried.rounds.iter().flat_map(|played| &played.gaps));
        match order {
            Some(order) if tried.has_followed(&trial) => {
                own.take_in(&trial, &order, &tried.rounds[0].log)
            }
            Some(_) => own.strayed += 1,
            None => {}
        }
        self.changed.notify_all();
        let Some(failure) = &tried.failure else {
            for warning in &tried.warnings {
                let example = self.schedule(&trial, &trace, trace.briefly());
                own.add_hazard(warning.cause.clone(), warning.detail.clone(), example);
            }
            return Ok(());
        };
        let cause = failure.finding.cause();
        let is_full =
            own.groups.len() >= CAUSE_LIMIT && own.groups.values().any(|it| it.finding.is_some());
        if is_full || own.groups.contains_key(&cause) {
            if let Some(group) = own.groups.get_mut(&cause) {
                group.runs += 1;
                group.waiting.extend(group.finding.is_none().then_some(trial));
            }
            return Ok(());
        }
        own.groups.entry(cause.clone()).or_default().runs += 1;
        drop(shared);

        let is_miss = |tried: &Tried| {
            tried.failure.as_ref().is_some_and(|it| it.finding.verdict == Verdict::CacheMiss)
        };
        if is_miss(&tried) && care == Care::Quick {
            let plain = Trial { ranks: 1, plan: FaultPlan::default(), ..trial };
            let misses_anyway =
                trial == plain || is_miss(&self.judge.run(player, &plain, Care::Full)?);
            if misses_anyway || self.judge.memory().doubts_hits {
                self.judge.memory().doubts_hits = true;
                let own = &mut self.shared().campaigns[campaign];
                own.groups.shift_remove(&cause);
                let example = self.schedule(&trial, &trace, trace.briefly());
                own.add_hazard(MISSES_ANYWAY.to_owned(), MISSES_ANYWAY.to_owned(), example);
                return Ok(());
            }
        }
        let finding = match care {
            Care::Full => self.explain(&trial, &tried),
            Care::Quick => self.confirm(player, &trial, &tried)?,
        };
        let own = &mut self.shared().campaigns[campaign];
        if let Some(finding) = finding {
            let (time, detail) =
                (text::duration(self.began.elapsed()), finding.detail.lines().next());
            let detail = text::shorten(detail.unwrap_or_default(), 100);
            self.progress.note(&format!(
                "found after {time}: {} under {}: {detail}",
                finding.verdict, own.kind
            ));
            own.groups[&cause].finding = Some(finding);
        } else {
            // Each other run with this cause gets its own replay.
            own.retries
                .extend(own.groups.shift_remove(&cause).into_iter().flat_map(|it| it.waiting));
            let detail = format!(
                "a run gave {}, and its replays in fresh processes did not: {cause}",
                failure.finding.verdict
            );
            own.add_hazard(cause, detail, self.schedule(&trial, &trace, trace.briefly()));
        }
        Ok(())
    }

    /// Shrinks a failing trial, and replays it in fresh processes. `None` if it does not fail there.
    fn confirm(
        &self,
        player: &mut Player,
        trial: &Trial,
        tried: &Tried,
    ) -> Result<Option<Finding>, SetupError> {
        let polled = tried.failure.as_ref().and_then(|failure| failure.polled.as_ref());
        let polled = polled.map(|path| self.judge.control.names.shape(path));
        // The first run has waited the whole limit. The others only have to come to the same poll.
        self.judge.memory().known_hangs.extend(polled.clone());
        let small = shrink(&self.judge, player, trial.clone(), tried)?;
        for trial in std::iter::repeat_n(&small, REPLAYS).chain([trial]) {
            let again = self.judge.run(player, trial, Care::Full)?;
            if let Some(finding) = self.explain(trial, &again) {
                return Ok(Some(finding));
            }
        }
        polled.inspect(|shape| _ = self.judge.memory().known_hangs.remove(shape));
        Ok(None)
    }

    fn explain(&self, trial: &Trial, tried: &Tried) -> Option<Finding> {
        let mut finding = tried.failure.as_ref()?.finding.clone();
        let trace = Trace::new(trial, tried, &self.judge.control);
        finding.clues.extend(trace.stale_file());
        let schedule = self.schedule(trial, &trace, trace.fully());
        finding.schedule = Some(Schedule { needs: trial.plan.nfs.clone(), ..schedule });
        Some(finding)
    }

    fn schedule(&self, trial: &Trial, trace: &Trace, operations: Vec<ShownOperation>) -> Schedule {
        let id = trial.id();
        let replay = format!("forkcheck explore --replay {id} {}", self.aim.replay_words);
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

pub struct Exploration {
    /// One for each kind of fault.
    pub records: Vec<Record>,
    pub identity: Option<Identity>,
    /// Why the exploration ended early, if it did.
    pub error: Option<SetupError>,
}
