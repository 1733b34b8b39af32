//! Tries many kills or errors in few runs. Each process of a chain checks what the one before it has
//! left in the cache, and goes on to the next fault.

use super::first_pass::{Batch, Tracks};
use super::job::Round;
use super::judge::{Care, Judge, Tried};
use super::player::Player;
use super::trial::Trial;
use crate::cache::FaultPlan;
use crate::protocol::SetupError;

/// One process of a chain. The last link also has the processes that check the cache.
pub struct Link {
    /// The run that has this link's last fault, and no other.
    pub trial: Trial,
    pub tried: Tried,
    /// The items of the batch that have hit it.
    pub items: Vec<usize>,
}

impl Link {
    /// The item whose error has ended the process.
    pub fn raised_item(&self) -> Option<usize> {
        self.items.last().copied().filter(|_| self.tried.has_raised())
    }

    pub fn has_warned(&self) -> bool {
        self.tried.warnings.iter().any(|warning| warning.raised.is_none())
    }

    /// The items whose effect was seen. An error that was swallowed may only show in a result, which
    /// a process does not give if a later error ends it.
    pub fn seen_items(&self) -> Vec<usize> {
        self.raised_item().map_or(self.items.clone(), |last| vec![last])
    }
}

impl Judge {
    /// `plain` is the run with no fault. `goes_on` is told how many items have hit, after each process.
    pub fn run_chain(
        &self,
        player: &mut Player,
        (batch, tracks): (&Batch, &Tracks),
        plain: &Trial,
        goes_on: impl Fn(usize) -> bool,
    ) -> Result<Vec<Link>, SetupError> {
        let (mut left, mut links) = (Vec::from_iter(0..batch.len()), Vec::<Link>::new());
        loop {
            let (is_cold, guide) = (links.is_empty(), Some(batch.guide(tracks, &left)));
            let round = Round { is_cold, guide, ..self.round(plain, Care::Quick) };
            let mut tried = Tried::new(&round);
            self.play(player, &round, &mut tried)?;
            let items = Vec::from_iter(tried.rounds[0].log.turnouts.iter().map(|it| left[it.item]));
            left.retain(|item| !items.contains(item));
            let is_last = !goes_on(items.len()) || items.is_empty() || left.is_empty();
            if is_last && tried.failure.is_none() {
                self.check_cache(player, round, &mut tried)?;
            }
            let (has_failed, last) = (tried.failure.is_some(), items.last());
            let last = last.or(links.last().and_then(|link| link.items.last()));
            let fault = last.and_then(|&item| batch.fault(tracks, item));
            let trial = Trial { plan: FaultPlan { fault, ..plain.plan.clone() }, ..*plain };
            links.push(Link { trial, tried, items });
            if is_last || has_failed {
                return Ok(links);
            }
        }
    }
}
