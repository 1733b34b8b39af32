//! The plans for a case's `race`, `kill-while-writing` and `delete-while-writing` steps. Each run of
//! the case takes the next one.

use super::job::{Measured, StepPlan};
use crate::cache::suspicion;
use crate::cache::{self, Fault, FaultPlan, Operation, Switch, kill_points};
use crate::case::{Action, Script};
use crate::model::KernelId;

/// A plan, with how late it is tried, and how many operations of the compile come before it.
type Candidate = (u32, usize, Option<FaultPlan>);

type Lister = fn(&[Operation]) -> Vec<Candidate>;

/// What one run of a case does to the cache.
pub struct Choice {
    pub plans: Vec<StepPlan>,
    /// How many runs try every plan of every step.
    pub places: usize,
    /// How far into its compile the first step acts, from 0 to 1.
    pub moment: f64,
}

fn stops(operations: &[Operation]) -> Vec<Candidate> {
    let mut points = kill_points(&Vec::from_iter(operations));
    // Nothing has been written before the first change.
    if points.len() > 1 {
        points.remove(0);
    }
    let candidate = |index: usize| {
        let next = &operations[index];
        let is_same = |it: &&Operation| it.verb == next.verb && it.path == next.path;
        // The many writes of one large file must not crowd out the rest.
        let repeats = operations[..index].iter().rev().take_while(is_same).count();
        let fault = Some(Fault { rank: 0, at: next.point, action: cache::Action::Stop });
        (
            repeats.checked_ilog2().unwrap_or(0),
            index,
            Some(FaultPlan { fault, ..FaultPlan::default() }),
        )
    };
    points.into_iter().map(candidate).collect()
}

fn orders(operations: &[Operation]) -> Vec<Candidate> {
    let plan = |switches, alternate_from| {
        Some(FaultPlan { switches, alternate_from, ..FaultPlan::default() })
    };
    let mut all = vec![
        // Racers that alternate all check before any acts: on a cold cache, and on a warm one.
        (0, 0, plan(Vec::new(), Some(0))),
        (0, operations.len() - 1, plan(Vec::new(), Some(1))),
        // Racers that are not ordered at all also meet in ways that the scheduler cannot see.
        (2, 0, None),
    ];
    for (index, operation) in operations.iter().enumerate().skip(1) {
        let switch = Switch { rank: 0, before: operation.point, to: 1 };
        all.push((suspicion(&operations[..=index]), index, plan(vec![switch], Some(1))));
    }
    all
}

/// `shuffle` gives the order of plans that are equally suspicious. `None` if the script has no such
/// step, or the control saw no operation.
pub fn choose(
    script: &Script,
    control: &Measured,
    run: usize,
    shuffle: impl Fn(usize) -> f64,
) -> Option<Choice> {
    let operations = |id: &KernelId| {
        let seen = control.operations.iter().find(|(compiled, _)| compiled == id);
        seen.map(|(_, operations)| &operations[..]).filter(|it| it.iter().any(|it| it.is_change))
    };
    let mut choice: Option<Choice> = None;
    let mut is_in_race = false;
    for written in &script.steps {
        let follows_race =
            std::mem::replace(&mut is_in_race, matches!(written.action, Action::Race(_)));
        let (id, list): (_, Lister) = match &written.action {
            Action::Race(id) if !follows_race => (id, orders),
            Action::KillWhileWriting(id) | Action::DeleteWhileWriting(id) => (id, stops),
            _ => continue,
        };
        let Some(operations) = operations(id) else { continue };
        let mut all = Vec::from_iter(list(operations).into_iter().enumerate());
        all.sort_by(|(one, (one_turn, ..)), (other, (other_turn, ..))| {
            one_turn.cmp(other_turn).then(shuffle(*one).total_cmp(&shuffle(*other)))
        });
        let places = all.len();
        let (_, (_, index, plan)) = all.swap_remove(run % places);
        let moment = index as f64 / operations.len() as f64;
        let choice = choice.get_or_insert(Choice { plans: Vec::new(), places, moment });
        choice.places = choice.places.max(places);
        choice.plans.extend(plan.map(|plan| StepPlan {
            step: written.number,
            id: id.clone(),
            plan,
        }));
    }
    choice
}
