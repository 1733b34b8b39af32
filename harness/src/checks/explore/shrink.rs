//! Takes from a failing trial all that its failure does not need.

use super::job::Team;
use super::judge::{Care, Judge, Tried};
use super::player::Player;
use super::trial::Trial;
use crate::cache::{Action, Alteration, Fault};
use crate::protocol::SetupError;

/// Each trial that is one step simpler.
fn simpler(trial: &Trial, can_drop_ranks: bool) -> Vec<Trial> {
    let mut all = Vec::new();
    let mut add = |change: &dyn Fn(&mut Trial)| {
        let mut changed = trial.clone();
        change(&mut changed);
        all.push(changed);
    };
    let plan = &trial.plan;
    (0..plan.switches.len()).rev().for_each(|index| add(&|it| _ = it.plan.switches.remove(index)));
    // A turn that is given away and taken back needs both of its switches, or neither.
    (1..plan.switches.len())
        .for_each(|last| add(&|it| _ = it.plan.switches.drain(last - 1..=last)));
    if let Some(fault @ Fault { action: Action::Fail { error, is_lasting: true }, .. }) = plan.fault
    {
        let action = Action::Fail { error, is_lasting: false };
        add(&|it| it.plan.fault = Some(Fault { action, ..fault }));
    }
    (0..plan.nfs.len()).for_each(|index| add(&|it| _ = it.plan.nfs.remove(index)));
    let named =
        plan.switches.iter().flat_map(|it| [it.rank, it.to]).chain(plan.fault.map(|it| it.rank));
    if can_drop_ranks && trial.ranks > named.max().unwrap_or(0) + 1 {
        add(&|it| it.ranks -= 1);
    }
    all
}

/// Returns the smallest trial that was found to fail with the same cause.
pub fn shrink(
    judge: &Judge,
    player: &mut Player,
    mut trial: Trial,
    tried: &Tried,
) -> Result<Trial, SetupError> {
    // A failure of the ranks themselves needs no later process to show.
    let care = if tried.rounds.len() == 1 { Care::RanksOnly } else { Care::Quick };
    let mut fails_alike = |trial: &Trial| -> Result<bool, SetupError> {
        let again = judge.run(player, trial, care)?;
        Ok(again.has_followed(trial) && again.cause() == tried.cause())
    };
    // One run drops all the behaviours that changed no call.
    let mut plainer = trial.clone();
    let operations = || tried.rounds.iter().flat_map(|played| &played.log.operations);
    plainer
        .plan
        .nfs
        .retain(|&it| operations().any(|done| done.alteration == Some(Alteration::Nfs(it))));
    if plainer != trial && fails_alike(&plainer)? {
        trial = plainer;
    }
    let can_drop_ranks = judge.control.team == Team::Apart;
    'smaller: loop {
        for candidate in simpler(&trial, can_drop_ranks) {
            if fails_alike(&candidate)? {
                trial = candidate;
                continue 'smaller;
            }
        }
        return Ok(trial);
    }
}
