//! Puts a failing run in the terms of a plain script, which can pause a rank only at a call of Python's that names a file.

use super::control::Control;
use super::job::Team;
use super::judge::Tried;
use super::trial::Trial;
use crate::cache::{Action, Names, Operation, Point};
use crate::model::{Pause, Turns};
use crate::sys::calls::Verb;

/// More turns than this come of ranks that poll or alternate.
const TURN_LIMIT: usize = 12;

/// Which call stands in for one that a script cannot see, such as a write.
#[derive(Clone, Copy)]
enum StandIn {
    Previous,
    Next,
}

/// A helper's source is its program's name. Past the first few of a kind, an operation has none.
fn is_seen_by_script(operation: &Operation) -> bool {
    use Verb::*;
    matches!(operation.verb, Stat | Open | Mkdir | Rmdir | Unlink | Rename | Link | Symlink)
        && operation.source.as_ref().is_none_or(|source| source.contains(".py:"))
}

/// `own` are the operations of one rank.
fn pause_before(own: &[&Operation], point: Point, names: &Names, way: StandIn) -> Option<Pause> {
    let at = own.iter().position(|it| it.point == point && it.verb != Verb::Exit)?;
    let is_seen = |index: &usize| is_seen_by_script(own[*index]);
    let chosen = match way {
        _ if is_seen(&at) => at,
        StandIn::Previous => (0..at).rfind(is_seen)?,
        StandIn::Next => (at..own.len()).find(is_seen)?,
    };
    let (&Operation { rank, verb, .. }, path) = (own[chosen], names.shape(&own[chosen].path));
    let is_alike =
        |index: &usize| own[*index].verb == verb && names.shape(&own[*index].path) == path;
    let nth = (0..=chosen).filter(is_seen).filter(is_alike).count();
    Some(Pause { rank, is_after: chosen < at, call: verb.to_string(), path, nth })
}

/// The error says why there are none.
pub fn of(trial: &Trial, tried: &Tried, control: &Control) -> Result<Turns, String> {
    let (plan, operations) = (&trial.plan, &tried.rounds[0].log.operations);
    let mut order = Vec::from_iter(operations.iter().map(|operation| operation.rank));
    order.dedup();
    let obstacles = [
        (!plan.nfs.is_empty(), "it needs NFS, which a script cannot bring about"),
        (plan.fault.is_some_and(|it| it.action != Action::Stop), "it needs an error of the disk"),
        (control.team != Team::Apart, "its ranks cannot run one at a time"),
        (
            plan.switches.iter().any(|it| it.rank == it.to),
            "it needs an order of one rank's threads",
        ),
        (order.len() > TURN_LIMIT, "its ranks take too many turns"),
        (
            operations.iter().any(|it| it.path.starts_with('/')),
            "its cache is at a fixed path, which a script would change",
        ),
    ];
    if let Some((_, why)) = obstacles.into_iter().find(|(is_so, _)| *is_so) {
        return Err(why.to_owned());
    }
    let switches = plan.switches.iter().map(|switch| (switch.rank, switch.before));
    let stops = Vec::from_iter(switches.chain(plan.fault.map(|fault| (fault.rank, fault.at))));
    let pauses = |way| {
        let pause = |&(rank, point): &(usize, Point)| {
            let own = Vec::from_iter(operations.iter().filter(|it| it.rank == rank));
            pause_before(&own, point, &control.names, way)
        };
        stops.iter().map(pause).collect::<Option<Vec<Pause>>>()
    };
    let mut ways =
        Vec::from_iter([StandIn::Previous, StandIn::Next].into_iter().filter_map(pauses));
    // The importer and native code make calls that a script does not count.
    let at_first =
        |pauses: &Vec<Pause>| pauses.iter().map(|it| Pause { nth: 1, ..it.clone() }).collect();
    ways.extend(ways.first().map(at_first));
    ways.dedup();
    if ways.is_empty() {
        return Err("the calls that matter do not come from Python".to_owned());
    }
    // A rank that is held before its first operation has had a turn that shows in none.
    if order.first() != Some(&plan.first) {
        order.insert(0, plan.first);
    }
    let (killed, later) = (plan.fault.map(|fault| fault.rank), tried.rounds.len() - 1);
    Ok(Turns { order, ways, killed, later, world_size: trial.world_size })
}
