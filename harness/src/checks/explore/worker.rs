//! One keeper's part in an exploration: it makes the runs of each piece of work, and books what they give.

use std::time::Instant;

use super::board::Board;
use super::campaign::{Campaign, Work};
use super::chain::Link;
use super::confirm::Confirmer;
use super::excerpt::Trace;
use super::first_pass::{Batch, Tracks};
use super::judge::{Care, Judge, Tried, Warning};
use super::options::{Aim, Depth};
use super::orders::Order;
use super::player::Player;
use super::random::RandomOrder;
use super::trial::Trial;
use crate::cache::Reach;
use crate::model::Finding;
use crate::protocol::SetupError;
use crate::text;

const MISSES_ANYWAY: &str =
    "the cache seems to miss even with no fault, though it answered in the clean runs";

pub struct Worker<'a> {
    pub board: &'a Board<'a>,
    pub judge: &'a Judge,
    pub aim: &'a Aim,
    pub tracks: &'a Tracks,
    pub player: Player,
    /// The campaign of the present work.
    pub campaign: usize,
}

impl<'a> Worker<'a> {
    pub fn work(&mut self) {
        while let Some((campaign, depth, work)) = self.board.take() {
            let began = Instant::now();
            self.campaign = campaign;
            let done = match work {
                Work::Again(trial) => self.try_alone(trial, None).map(drop),
                Work::Bounded(trial, order) => self.try_alone(trial, order).map(drop),
                Work::Batch(batch) => self.try_batch(&batch),
                Work::Random(order) => self.try_random(order),
            };
            let mut shared = self.board.shared();
            shared.campaigns[campaign].time += began.elapsed();
            shared.campaigns[campaign].runs += std::mem::take(&mut self.player.runs);
            shared.error = shared.error.take().or(done.err());
            self.board.finish(shared, depth);
        }
    }

    /// Changes the present campaign.
    fn book<T>(&self, change: impl FnOnce(&mut Campaign) -> T) -> T {
        change(&mut self.board.shared().campaigns[self.campaign])
    }

    fn confirmer(&self) -> Confirmer<'a> {
        Confirmer { judge: self.judge, aim: self.aim }
    }

    fn try_alone(&mut self, trial: Trial, order: Option<Order>) -> Result<Tried, SetupError> {
        let care = if self.aim.replay.is_some() { Care::Full } else { Care::Quick };
        let mut tried = self.judge.run(&mut self.player, &trial, care)?;
        // A rank's own threads and processes may have gone in another order.
        if !tried.has_followed(&trial) && tried.failure.is_none() {
            tried = self.judge.run(&mut self.player, &trial, care)?;
        }
        self.book(|own| match &order {
            _ if !tried.has_followed(&trial) => {
                own.strayed += usize::from(tried.failure.is_none() || order.is_some())
            }
            Some(order) => own.take_in_bounded(&trial, order, &tried.rounds[0].log),
            None => {}
        });
        self.board.wake_others();
        self.take_in(trial, &tried)?;
        Ok(tried)
    }

    fn try_batch(&mut self, batch: &Batch) -> Result<(), SetupError> {
        let plain = self.book(|own| own.plain(batch.ranks(self.tracks)));
        let Some(fault) = batch.fault(self.tracks, 0) else { return self.try_races(batch, &plain) };
        if batch.len() > 1 {
            return self.try_chain(batch, &plain);
        }
        let mut trial = plain;
        trial.plan.fault = Some(fault);
        let has_raised = self.try_alone(trial, None)?.has_raised();
        self.book(|own| {
            own.first_pass.take_pass(batch, &[(0, Reach::Arrived)]);
            if has_raised {
                own.first_pass.take_raised(batch, 0);
            }
        });
        Ok(())
    }

    fn try_races(&mut self, batch: &Batch, plain: &Trial) -> Result<(), SetupError> {
        let guide = batch.guide(self.tracks, &Vec::from_iter(0..batch.len()));
        let (trial, tried) = self.judge.run_guided(&mut self.player, plain, guide)?;
        let mut turnouts = batch.turnouts(&tried.rounds[0].log);
        turnouts.retain(|it| it.began_at < tried.operations_until_failure());
        let mut reaches = Vec::from_iter(turnouts.iter().map(|it| (it.item, it.reach)));
        if let Some(cause) = tried.cause() {
            // A meeting that was still to come when a rank failed is not to blame.
            let met = reaches.iter().filter(|(_, reach)| *reach == Reach::Arrived);
            let suspects = Vec::from_iter(met.map(|(item, _)| *item));
            if batch.len() > 1 && suspects.len() > 1 {
                self.book(|own| {
                    own.first_pass.take_failure(batch, &suspects);
                    own.failed_batches.entry(cause).or_insert(trial);
                });
                return Ok(());
            }
            reaches = vec![(suspects.first().copied().unwrap_or(0), Reach::Arrived)];
        }
        self.book(|own| own.first_pass.take_pass(batch, &reaches));
        self.board.wake_others();
        self.take_in(trial, &tried)
    }

    fn try_chain(&mut self, batch: &Batch, plain: &Trial) -> Result<(), SetupError> {
        let goes_on = |hits: usize| {
            let mut shared = self.board.shared();
            shared.classes_in_chains += hits;
            self.board.tell_progress(&shared);
            self.board.has_time_for(Depth::FirstPass)
        };
        let links = self.judge.run_chain(&mut self.player, (batch, self.tracks), plain, goes_on)?;
        let made = Vec::from_iter(links.iter().flat_map(|link| &link.items).copied());
        self.board.shared().classes_in_chains -= made.len();
        let failed = links.last().and_then(|link| Some((link, link.tried.cause()?)));
        if let Some((link, cause)) = failed.filter(|_| made.len() > 1) {
            let detail = format!(
                "a process failed after several faults in a row, and not yet after a single one: {cause}"
            );
            let example = self.confirmer().example(&link.trial, &link.tried);
            self.book(|own| {
                own.first_pass.take_failure(batch, &made);
                own.failed_chains.add(&Warning { cause, detail, raised: None }, example);
            });
            return Ok(());
        }
        let seen = links.iter().flat_map(|link| link.seen_items());
        let reaches = Vec::from_iter(seen.map(|item| (item, Reach::Arrived)));
        self.book(|own| {
            own.first_pass.take_pass(batch, &reaches);
            let raised = links.iter().filter_map(Link::raised_item);
            raised.for_each(|item| own.first_pass.take_raised(batch, item));
        });
        for (index, link) in links.iter().enumerate() {
            // A process that warns has met what the last fault left, and its own fault may then have hidden that.
            let has_upset_next = links.get(index + 1).is_some_and(Link::has_warned);
            // Only a run of its own tells which process fails, and how.
            if link.tried.failure.is_some() || has_upset_next {
                self.try_alone(link.trial.clone(), None)?;
            } else if !link.items.is_empty() {
                self.take_in(link.trial.clone(), &link.tried)?;
            } else {
                self.book(|own| own.take_in(&link.tried));
            }
        }
        Ok(())
    }

    fn try_random(&mut self, RandomOrder { ranks, guide }: RandomOrder) -> Result<(), SetupError> {
        let mut plain = self.book(|own| own.plain(Some(ranks)));
        if ranks > self.judge.control.ranks {
            plain.world_size = ranks;
        }
        let Some(guide) = guide else {
            plain.plan.nfs.clear();
            if self.judge.run(&mut self.player, &plain, Care::RanksOnly)?.failure.is_none() {
                self.book(|own| own.random.iter_mut().for_each(|random| random.allow(ranks)));
            }
            return Ok(());
        };
        let (trial, tried) = self.judge.run_guided(&mut self.player, &plain, guide)?;
        self.book(|own| own.random.iter_mut().for_each(|it| it.take_in(&tried.rounds[0].log)));
        self.take_in(trial, &tried)
    }

    fn warn(&self, (trial, tried): (&Trial, &Tried), warning: &Warning) {
        let example = self.confirmer().example(trial, tried);
        self.book(|own| own.hazards.add(warning, example));
    }

    /// Books the gaps, the warnings and the failure of a run. A new cause of failure is confirmed.
    fn take_in(&mut self, trial: Trial, tried: &Tried) -> Result<(), SetupError> {
        self.book(|own| own.take_in(tried));
        let Some(cause) = tried.cause() else {
            tried.warnings.iter().for_each(|warning| self.warn((&trial, tried), warning));
            return Ok(());
        };
        if self.book(|own| own.add_failure(&cause, &trial)) {
            self.confirm(&cause, &trial, tried)?;
        }
        self.tell_other_removals(&cause, trial, tried)
    }

    /// Two faults give one error if each removes the same file, so the finding names both.
    fn tell_other_removals(
        &mut self,
        cause: &str,
        trial: Trial,
        tried: &Tried,
    ) -> Result<(), SetupError> {
        if let Some(removal) = Trace::new(&trial, tried, &self.judge.control).removal() {
            self.book(|own| {
                _ = own
                    .groups
                    .get_mut(cause)
                    .map(|it| it.removals.entry(removal.call).or_insert(Some(trial)))
            });
        }
        while let Some(other) = self.book(|own| own.groups.get_mut(cause)?.take_untold_removal()) {
            let clue = self.confirmer().removal_in(&mut self.player, &other)?;
            self.book(|own| {
                own.groups[cause].finding.iter_mut().for_each(|it| it.clues.extend(clue.clone()))
            });
        }
        Ok(())
    }

    /// Settles a cause that is new.
    fn confirm(&mut self, cause: &str, trial: &Trial, tried: &Tried) -> Result<(), SetupError> {
        let (confirmer, run) = (self.confirmer(), (trial, tried));
        let (board, kind) = (self.board, self.book(|own| own.kind));
        let on_found = |finding: &Finding| {
            let detail = text::shorten(finding.detail.lines().next().unwrap_or_default(), 100);
            board.announce(&format!("{} under {kind}: {detail}", finding.verdict));
        };
        let mut doubt = None;
        let finding = if confirmer.is_noise(&mut self.player, tried)? {
            None
        } else if self.aim.replay.is_some() {
            confirmer.explain(trial, tried).inspect(on_found)
        } else if confirmer.misses_anyway(&mut self.player, trial, tried)? {
            doubt = Some(MISSES_ANYWAY.to_owned());
            None
        } else {
            let verdict =
                tried.failure.as_ref().map(|it| it.finding.verdict.to_string()).unwrap_or_default();
            doubt = Some(format!(
                "a run gave {verdict}, and its replays in fresh processes did not: {cause}"
            ));
            confirmer.confirm(&mut self.player, run, on_found)?
        };
        if let Some(detail) = doubt.filter(|_| finding.is_none()) {
            self.warn(run, &Warning { cause: detail.clone(), detail, raised: None });
        }
        self.book(|own| own.settle(cause, finding));
        Ok(())
    }
}
