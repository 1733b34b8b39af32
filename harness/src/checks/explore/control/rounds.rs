//! Plays clean rounds, and refuses a program that fails in them or does not use the cache.

use std::collections::BTreeSet;
use std::sync::Mutex;
use std::time::Duration;

use crate::cache::{FaultPlan, Names, Sources};
use crate::checks::explore::job::{Origin, Played, RankEnd, RankProgram, Round, Team};
use crate::checks::explore::player::{Player, Setup};
use crate::model::CONTROL;
use crate::protocol::SetupError;
use crate::runner::{next, on_threads};
use crate::subject::{CACHE_PLACEHOLDER, CACHE_VARIABLE};
use crate::sys::Status;
use crate::text;

/// What the ranks of a subject compile, and what the processes after them do. Those begin with
/// another variant, as a cache may still serve its old entries and take no new one.
pub const RANK_VARIANTS: &[u32] = &[0];
pub const LATER_VARIANTS: &[u32] = &[1, 0];

pub fn round(ranks: usize, world_size: usize, limit: Duration) -> Round {
    Round {
        is_cold: true,
        ranks: vec![CONTROL.to_owned(); ranks],
        world_size,
        team: Team::Apart,
        is_staggered: false,
        seeks_own_ranks: false,
        variants: RANK_VARIANTS.to_vec(),
        dumps: true,
        origin: Origin::Fresh,
        plan: FaultPlan::default(),
        names: Names::default(),
        guide: None,
        sources: Sources::None,
        limit,
        poll_limit: limit,
        known_hangs: BTreeSet::new(),
    }
}

pub fn play_clean(player: &mut Player, round: &Round) -> Result<Played, SetupError> {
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

/// Does `work` for each number below `count`, each with a keeper and so a cache folder of its own.
pub fn side_by_side<T: Send>(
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

pub fn refuse_if_unused(played: &Played, target: &RankProgram) -> Result<(), SetupError> {
    if played.log.operations.iter().any(|operation| operation.is_change) {
        return Ok(());
    }
    let (place, other_way) = match target {
        RankProgram::Subject(..) => ("an option of the subject", ""),
        RankProgram::Command(_) => ("the command", "; or name its own place with `--cache`"),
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
         point its cache at the folder that {CACHE_VARIABLE} names, or write `{CACHE_PLACEHOLDER}` in {place}{other_way}",
        words.unwrap_or_default()
    );
    Err(SetupError::Broken(why, None))
}

pub fn differ(how: String) -> SetupError {
    SetupError::Broken(format!("clean runs differ: {how}"), None)
}
