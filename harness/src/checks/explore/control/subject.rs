//! The clean runs of a subject. They also show whether its ranks can be forks, which are much faster.

use std::collections::BTreeSet;
use std::time::Duration;

use super::learnt::Control;
use super::rounds::{
    LATER_VARIANTS, RANK_VARIANTS, differ, play_clean, refuse_if_unused, round, side_by_side,
};
use crate::cache::{FaultPlan, Names, Sources};
use crate::checks::cases::control::OWN_LIMIT;
use crate::checks::explore::expected::Expected;
use crate::checks::explore::hits::{Hit, Use};
use crate::checks::explore::job::{Origin, Played, RankEnd, Round};
use crate::checks::explore::options::Aim;
use crate::checks::explore::player::{Player, Setup};
use crate::model::CONTROL;
use crate::protocol::SetupError;

/// A cold run of one rank, and the two runs after it.
type Series = [Played; 3];

fn play_series(player: &mut Player, cold: &Round) -> Result<Series, SetupError> {
    let later = &Round { is_cold: false, variants: LATER_VARIANTS.to_vec(), ..cold.clone() };
    Ok([play_clean(player, cold)?, play_clean(player, later)?, play_clean(player, later)?])
}

/// The kinds of operation that a rank made alone.
fn kinds(played: &Played, names: &Names) -> BTreeSet<u16> {
    played.log.operations.iter().map(|it| names.kind(it.verb, it.is_write, &it.path)).collect()
}

fn ends(series: &Series) -> impl Iterator<Item = (&'static [u32], &RankEnd)> {
    let variants = [RANK_VARIANTS, LATER_VARIANTS, LATER_VARIANTS];
    variants.into_iter().zip(series.iter().map(|played| &played.ends[0]))
}

pub fn learn(setup: &Setup, aim: &Aim) -> Result<Control, SetupError> {
    let alone = round(1, aim.ranks, aim.timeout.unwrap_or(OWN_LIMIT));
    let series = side_by_side(setup, 2, aim.jobs, |player, _| play_series(player, &alone))?;
    refuse_if_unused(&series[0][0], &setup.program)?;
    let mut control = Control::of(&[&series[0], &series[1]], aim.ranks, aim.timeout);
    let all_ends = Vec::from_iter(series.iter().flat_map(ends));
    control.expected = vec![Expected::learn(&all_ends, true).map_err(differ)?];
    let uses = |index: usize| Vec::from_iter(series.iter().map(|it| Use::of_all(&it[index])));
    control.hit = Hit::learn(&uses(0), &uses(2), &control.names);
    // A replay is always made in fresh processes, and needs no first pass.
    if aim.replay.is_none() {
        let mut player = Player::new(setup);
        control.origin = fastest_origin(&control, &mut player, &series[0])?;
        // Each run has a folder of its own, as a key may hold the cache's path.
        for (first, mut player) in [player, Player::new(setup)].into_iter().enumerate() {
            let plan = FaultPlan { first: first % aim.ranks, ..FaultPlan::default() };
            let team = Round { plan, sources: Sources::Places, ..control.round(aim.ranks) };
            control.logs[first] = player.play(&team)?.log;
        }
    }
    Ok(control)
}

/// A fork may stand in for a fresh process if it gives the same results by the same operations.
fn fastest_origin(
    control: &Control,
    player: &mut Player,
    fresh: &Series,
) -> Result<Origin, SetupError> {
    let Control { names, expected, hit, usual, .. } = control;
    for origin in [Origin::Warmed, Origin::Loaded] {
        let cold = Round { origin, ..round(1, 1, 2 * *usual + Duration::from_secs(2)) };
        let forked = match play_series(player, &cold) {
            Err(SetupError::Broken(..) | SetupError::Gap(_)) => continue,
            other => other?,
        };
        let is_right = ends(&forked)
            .all(|(variants, end)| expected[0].judge(end, variants, CONTROL).is_none());
        let does_the_same = |(one, other)| kinds(one, names) == kinds(other, names);
        let is_hit = hit.as_ref().is_none_or(|hit| hit.why_not(&forked[2..=2], names).is_none());
        if is_right && is_hit && forked.iter().zip(fresh).all(does_the_same) {
            return Ok(origin);
        }
    }
    Ok(Origin::Fresh)
}
