//! The three clean runs of a command: all ranks with rank 0 first, the next process after them, and
//! all ranks with rank 1 first. They also show whether the ranks are the command's own, or wait for each other.

use super::learnt::Control;
use super::rounds::{RANK_VARIANTS, differ, play_clean, refuse_if_unused, round, side_by_side};
use crate::cache::{FaultPlan, MOST_RANKS, Sources};
use crate::checks::explore::expected::Expected;
use crate::checks::explore::hits::{Hit, Use};
use crate::checks::explore::job::{Played, Round, Team};
use crate::checks::explore::options::Aim;
use crate::checks::explore::player::{Player, Setup};
use crate::model::CONTROL;
use crate::protocol::SetupError;
use crate::runner::ProgressListener;
use crate::sys::Status;

/// Plays a cold round, and returns how its ranks depend on each other.
fn play_team(player: &mut Player, cold: &Round) -> Result<(Played, Team), SetupError> {
    let played = play_clean(player, cold);
    let first_status = |it: &Played| it.ends.first().and_then(|end| end.status);
    let alone = match played {
        Ok(played) if played.has_waited => return Ok((played, Team::OneJob)),
        Ok(played) if first_status(&played).is_none_or(|it| it == Status::Exited(0)) => {
            return Ok((played, cold.team));
        }
        other if !cold.is_staggered => return Ok((other?, cold.team)),
        Ok(played) => first_status(&played),
        Err(SetupError::Broken(..) | SetupError::Gap(_)) => None,
        Err(other) => return Err(other),
    };
    // The first rank may have failed only because the others were not there.
    let together = play_clean(player, &Round { is_staggered: false, ..cold.clone() })?;
    let team = if first_status(&together) == alone { Team::Apart } else { Team::OneJob };
    Ok((together, team))
}

/// The runs of one cache folder, and what the first has shown of the ranks.
struct Group {
    runs: Vec<Played>,
    team: Team,
}

fn play_group(
    player: &mut Player,
    (setup, progress): (&Setup, &dyn ProgressListener),
    cold: &Round,
    number: usize,
) -> Result<Group, SetupError> {
    let plan = FaultPlan { first: number % cold.ranks.len(), ..FaultPlan::default() };
    let is_staggered = cold.is_staggered && number == 0;
    let (played, team) = play_team(player, &Round { plan, is_staggered, ..cold.clone() })?;
    if cold.seeks_own_ranks && played.log.own_ranks > 1 {
        return Ok(Group { runs: vec![played], team: Team::OwnRanks });
    }
    refuse_if_unused(&played, &setup.program)?;
    progress.status("making the clean runs", Some(played.time));
    let mut runs = vec![played];
    if number == 0 {
        let count = if team == Team::Apart { 1 } else { cold.ranks.len() };
        let ranks = vec![CONTROL.to_owned(); count];
        let next = Round { is_cold: false, is_staggered: false, ranks, team, ..cold.clone() };
        runs.push(play_clean(player, &Round { sources: Sources::None, ..next })?);
    }
    Ok(Group { runs, team })
}

pub fn learn(
    setup: &Setup,
    aim: &Aim,
    progress: &dyn ProgressListener,
) -> Result<Control, SetupError> {
    let limit = aim.first_limit;
    let play = |cold: &Round, jobs| {
        let group =
            |player: &mut Player, number| Ok(play_group(player, (setup, progress), cold, number));
        side_by_side(setup, 2, jobs, group)
    };
    let sources = if aim.replay.is_some() { Sources::None } else { Sources::Places };
    let mut cold = Round {
        is_staggered: aim.ranks > 1,
        seeks_own_ranks: aim.may_use_own_ranks,
        sources,
        ..round(aim.ranks, aim.ranks, limit)
    };
    let mut groups = play(&cold, aim.jobs)?;
    if let Ok(Group { team: Team::OwnRanks, runs }) = &groups[0] {
        let seen = runs[0].log.own_ranks.min(MOST_RANKS);
        cold = Round { team: Team::OwnRanks, sources, ..round(seen, 1, limit) };
        groups = play(&cold, aim.jobs_for(Team::OwnRanks))?;
    }
    let groups = groups.into_iter().collect::<Result<Vec<Group>, SetupError>>()?;
    let (team, [first, second]) = (groups[0].team, [&groups[0].runs[..], &groups[1].runs[..]]);
    let ranks = match team {
        Team::OwnRanks => first[0].log.own_ranks.clamp(1, MOST_RANKS),
        Team::Apart | Team::OneJob => aim.ranks,
    };
    let mut control = Control {
        team,
        world_size: cold.world_size,
        logs: [first[0].log.clone(), second[0].log.clone()],
        ..Control::of(&[first, second], ranks, aim.timeout)
    };
    let paths = |played: &Played, rank| {
        let operations = played.log.of_rank(rank);
        Vec::from_iter(operations.map(|it| (it.verb, control.names.without_random(&it.path))))
    };
    control.are_alike = team == Team::Apart && paths(&first[0], 0) == paths(&second[0], 1 % ranks);
    let is_in_order = team != Team::OwnRanks && !control.has_racing_threads();
    let of_rank = |rank| {
        let ends = first.iter().chain(second).flat_map(|played| &played.ends);
        let ends = ends.filter(|end| end.rank == rank || team == Team::OwnRanks);
        Expected::learn(&Vec::from_iter(ends.map(|end| (RANK_VARIANTS, end))), is_in_order)
    };
    control.expected = (0..ranks).map(of_rank).collect::<Result<_, _>>().map_err(differ)?;
    control.hit = learn_hit(&control, first, &second[0]);
    Ok(control)
}

/// A rank that goes first on a cold cache misses, and one that comes after it hits.
fn learn_hit(control: &Control, first: &[Played], second: &Played) -> Option<Hit> {
    let (mut misses, mut hits) = (Vec::new(), vec![Use::of_all(&first[1])]);
    if control.team != Team::Apart || control.ranks == 1 {
        misses.extend([Use::of_all(&first[0]), Use::of_all(second)]);
    } else {
        misses.push(Use::of_rank(&first[0], 0));
        if control.are_alike {
            misses.push(Use::of_rank(second, 1));
        }
        let is_like_next = |it: &Use| it.kinds(&control.names) == hits[0].kinds(&control.names);
        let after_other = Some(Use::of_rank(second, 0)).filter(is_like_next);
        hits.extend(after_other);
    }
    Hit::learn(&misses, &hits, &control.names)
}
