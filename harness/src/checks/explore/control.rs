//! The clean runs of an exploration, in fresh processes on a local disk, and all that they teach.

use crate::model::Gap;
use std::collections::BTreeSet;
use std::sync::Mutex;
use std::time::Duration;

use super::expected::Expected;
use super::hits::Hit;
use super::job::{Origin, Played, RankEnd, RankProgram, Round};
use super::player::{Player, Setup};
use crate::cache::{FaultPlan, Names};
use crate::checks::cases::control::{OWN_LIMIT, deadline};
use crate::model::{CONTROL, Identity};
use crate::protocol::SetupError;
use crate::runner::{next, on_threads};
use crate::subject::{CACHE_PLACEHOLDER, CACHE_VARIABLE};
use crate::sys::Status;
use crate::text;

/// What the ranks of a subject compile, and what the processes after them do. Those begin with
/// another variant, as a cache may still serve its old entries and take no new one.
pub const RANK_VARIANTS: &[u32] = &[0];
pub const LATER_VARIANTS: &[u32] = &[1, 0];
/// A rank may poll for this long, or for as long as a few clean runs take.
const POLL_FLOOR: Duration = Duration::from_secs(10);

/// A command gets the time of 20 clean runs of all its ranks, within these bounds. A subject gets the least.
pub const LEAST_BUDGET: Duration = Duration::from_secs(60);
const MOST_BUDGET: Duration = Duration::from_secs(600);

pub struct Control {
    pub names: Names,
    /// For each rank among all the others, and for one that runs alone.
    pub together: Vec<Expected>,
    pub alone: Expected,
    /// The `WORLD_SIZE` of a rank that runs alone. It is 1 if the ranks wait for each other.
    pub lone_world_size: usize,
    pub are_alike: bool,
    pub hit: Option<Hit>,
    pub origin: Origin,
    pub identity: Option<Identity>,
    /// Whether a clean run wrote a file outside its keeper's scratch folder.
    pub writes_outside: bool,
    pub gaps: Vec<Gap>,
    pub limit: Duration,
    pub poll_limit: Duration,
    /// The budget, unless the user gives one.
    pub default_budget: Duration,
}

/// A cold run of one rank, and the two runs after it.
type Series = [Played; 3];

fn round(ranks: usize, world_size: usize, limit: Duration) -> Round {
    Round {
        is_cold: true,
        ranks: vec![CONTROL.to_owned(); ranks],
        world_size,
        variants: RANK_VARIANTS.to_vec(),
        dumps: true,
        origin: Origin::Fresh,
        plan: FaultPlan::default(),
        names: Names::default(),
        notes_sources: false,
        limit,
        poll_limit: limit,
        known_hangs: BTreeSet::new(),
    }
}

fn play_clean(player: &mut Player, round: &Round) -> Result<Played, SetupError> {
    let played = player.play(round)?;
    let has_failed = |end: &RankEnd| {
        end.failure.is_some() || end.status.is_some_and(|it| it != Status::Exited(0))
    };
    if let Some(gap) = played.excuse.clone().filter(|_| played.ends.iter().any(has_failed)) {
        return Err(SetupError::Gap(Box::new(gap)));
    }
    match played.ends.iter().find_map(|end| end.failure.clone()) {
        Some(finding) => {
            let why = format!("the control failed ({}): {}", finding.verdict, finding.detail);
            Err(SetupError::Broken(why, Some(Box::new(finding))))
        }
        None => Ok(played),
    }
}

fn play_series(player: &mut Player, cold: &Round) -> Result<Series, SetupError> {
    let later = &Round { is_cold: false, variants: LATER_VARIANTS.to_vec(), ..cold.clone() };
    Ok([play_clean(player, cold)?, play_clean(player, later)?, play_clean(player, later)?])
}

/// Does `work` for each number below `count`, each with a keeper and so a cache folder of its own.
fn side_by_side<T: Send>(
    setup: &Setup,
    count: usize,
    jobs: usize,
    work: impl Fn(&mut Player, usize) -> Result<T, SetupError> + Sync,
) -> Result<Vec<T>, SetupError> {
    let (numbers, done) = (Mutex::new(0..count), Mutex::new(Vec::new()));
    on_threads(jobs.min(count), || {
        while let Some(number) = next(&numbers) {
            let result = work(&mut Player::new(setup), number);
            done.lock().expect("no thread panics").push((number, result));
        }
    });
    let mut done = done.into_inner().expect("no thread panics");
    done.sort_by_key(|(number, _)| *number);
    done.into_iter().map(|(_, result)| result).collect()
}

/// The kinds of operation that one rank made.
fn kinds(played: &Played, rank: usize, names: &Names) -> BTreeSet<u16> {
    played.log.of_rank(rank).map(|it| names.kind(it.verb, it.is_write, &it.path)).collect()
}

fn ends(series: &Series) -> impl Iterator<Item = (&'static [u32], &RankEnd)> {
    let variants = [RANK_VARIANTS, LATER_VARIANTS, LATER_VARIANTS];
    variants.into_iter().zip(series.iter().map(|played| &played.ends[0]))
}

fn refuse_if_unused(played: &Played, target: &RankProgram) -> Result<(), SetupError> {
    if played.log.operations.iter().any(|operation| operation.is_change) {
        return Ok(());
    }
    let place = match target {
        RankProgram::Subject(..) => "an option of the subject",
        RankProgram::Command(_) => "the command",
    };
    let instead = match text::list(&played.log.written_elsewhere, "and") {
        folders if folders.is_empty() => "it wrote no file anywhere else either".to_owned(),
        folders => format!("it wrote in {folders} instead"),
    };
    let words = played.ends.iter().find_map(|end| {
        let status = end.status.filter(|status| *status != Status::Exited(0))?;
        Some(format!("\nit {status}: {}", end.messages.lines().last().unwrap_or_default()))
    });
    let why = format!(
        "it wrote nothing in the cache folder, so there is no verdict{}\n{instead}\n\
         point its cache at the folder that {CACHE_VARIABLE} names, or write `{CACHE_PLACEHOLDER}` in {place}",
        words.unwrap_or_default()
    );
    Err(SetupError::Broken(why, None))
}

impl Control {
    pub fn learn(
        setup: &Setup,
        ranks: usize,
        jobs: usize,
        timeout: Option<Duration>,
        may_fork: bool,
    ) -> Result<Control, SetupError> {
        let (target, own_limit) = (&setup.program, timeout.unwrap_or(OWN_LIMIT));
        // Each rank of a command goes first once, and so is seen on a cold cache and on a warm one.
        let is_command = matches!(target, RankProgram::Command(_));
        let teams =
            side_by_side(setup, if is_command { ranks } else { 0 }, jobs, |player, first| {
                let plan = FaultPlan { first, ..FaultPlan::default() };
                let played = play_clean(player, &Round { plan, ..round(ranks, ranks, own_limit) })?;
                refuse_if_unused(&played, target).map(|()| played)
            })?;
        let team_time = teams.iter().map(|played| played.time).max();
        let alone = |world_size, limit| {
            side_by_side(setup, 2, jobs, |player, _| {
                play_series(player, &round(1, world_size, limit))
            })
        };
        let patience = team_time.map_or(own_limit, |time| 3 * time + Duration::from_secs(2));
        let ends_alike = |series: &[Series]| {
            let usual = teams.first().and_then(|team| team.ends.iter().find(|end| end.rank == 0));
            usual.is_none_or(|usual| series[0][0].ends[0].status == usual.status)
        };
        let (lone_world_size, series) = match alone(ranks, patience) {
            Ok(series) if ends_alike(&series) => (ranks, series),
            Ok(_) | Err(SetupError::Broken(..) | SetupError::Gap(_)) if is_command => {
                (1, alone(1, own_limit)?)
            }
            other => (ranks, other?),
        };
        if !is_command {
            refuse_if_unused(&series[0][0], target)?;
        }

        let all = || teams.iter().chain(series.iter().flatten());
        // The runs of one series share a folder, and so may share a random name.
        let paths = |runs: &'_ [Played]| {
            Vec::from_iter(runs.iter().flat_map(|it| &it.log.operations).map(|it| it.path.clone()))
        };
        let paths =
            Vec::from_iter(teams.chunks(1).chain(series.iter().map(|it| &it[..])).map(paths));
        let names = Names::learn(paths.iter().map(|paths| paths.iter().map(String::as_str)));
        let differ = |how| SetupError::Broken(format!("clean runs differ: {how}"), None);
        let lone_ends = Vec::from_iter(series.iter().flat_map(ends));
        let of_rank = |rank| {
            let ends = teams.iter().flat_map(|team| &team.ends).filter(|end| end.rank == rank);
            let mut ends = Vec::from_iter(ends.map(|end| (RANK_VARIANTS, end)));
            ends.extend(
                lone_ends.iter().filter(|_| !is_command || rank == 0 && lone_world_size == ranks),
            );
            Expected::learn(&ends)
        };
        let first_hit = if is_command { 1 } else { 2 };
        let misses = Vec::from_iter(series.iter().map(|series| &series[0]));
        let hits = Vec::from_iter(series.iter().flat_map(|series| &series[first_hit..]));
        let usual = all().map(|played| played.time).max().unwrap_or_default();
        let mut control = Control {
            together: (0..ranks).map(of_rank).collect::<Result<_, _>>().map_err(differ)?,
            alone: Expected::learn(&lone_ends).map_err(differ)?,
            lone_world_size,
            are_alike: teams.iter().enumerate().all(|(first, team)| {
                let paths = |team: &Played, rank| {
                    Vec::from_iter(
                        team.log.of_rank(rank).map(|it| (it.verb, names.without_random(&it.path))),
                    )
                };
                paths(team, first) == paths(&teams[0], 0) && lone_world_size == ranks
            }),
            hit: Hit::learn(&misses, &hits, &names),
            origin: Origin::Fresh,
            identity: series[0][0].identity.clone(),
            writes_outside: all().any(|played| played.writes_outside),
            gaps: all().flat_map(|played| played.gaps.clone()).collect(),
            limit: timeout.unwrap_or(deadline(usual)),
            poll_limit: timeout.unwrap_or(POLL_FLOOR.max(3 * usual)),
            default_budget: (20 * team_time.unwrap_or_default()).clamp(LEAST_BUDGET, MOST_BUDGET),
            names,
        };
        if !is_command && may_fork {
            control.origin = control.fastest_origin(setup, &series[0], usual)?;
        }
        Ok(control)
    }

    /// A fork may stand in for a fresh process if it gives the same results by the same operations.
    fn fastest_origin(
        &self,
        setup: &Setup,
        fresh: &Series,
        usual: Duration,
    ) -> Result<Origin, SetupError> {
        for origin in [Origin::Warmed, Origin::Loaded] {
            let cold = Round { origin, ..round(1, 1, 2 * usual + Duration::from_secs(2)) };
            let forked = match play_series(&mut Player::new(setup), &cold) {
                Err(SetupError::Broken(..) | SetupError::Gap(_)) => continue,
                other => other?,
            };
            let is_right = ends(&forked)
                .all(|(variants, end)| self.alone.judge(end, variants, CONTROL).is_none());
            let does_the_same =
                |(one, other)| kinds(one, 0, &self.names) == kinds(other, 0, &self.names);
            let is_hit =
                self.hit.as_ref().is_none_or(|hit| hit.why_not(&forked[2], &self.names).is_none());
            if is_right && is_hit && forked.iter().zip(fresh).all(does_the_same) {
                return Ok(origin);
            }
        }
        Ok(Origin::Fresh)
    }
}
