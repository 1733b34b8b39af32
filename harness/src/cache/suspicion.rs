//! The operations of a run at which a switch of ranks or a kill is likeliest to show a fault.

use std::collections::HashSet;

use super::operation::Operation;
use crate::sys::calls::Verb;

/// The paths that one rank goes on to replace, and those that it goes on to read.
pub struct LaterUses<'a> {
    replaced: HashSet<&'a str>,
    read: HashSet<&'a str>,
}

impl<'a> LaterUses<'a> {
    pub fn of(operations: &'a [Operation], rank: usize) -> LaterUses<'a> {
        let paths = |verbs: &[Verb]| {
            let is_use =
                |it: &&Operation| it.rank == rank && it.error.is_none() && verbs.contains(&it.verb);
            operations.iter().filter(is_use).map(|it| &*it.path).collect()
        };
        LaterUses {
            replaced: paths(&[Verb::Rename, Verb::Unlink]),
            read: paths(&[Verb::Read, Verb::Mmap, Verb::Exec]),
        }
    }

    /// Whether another rank's operation has just opened a file that this one replaces, or has
    /// just made an empty file that this one reads.
    pub fn meets(&self, last: &Operation) -> bool {
        let is_met = self.replaced.contains(&*last.path)
            || last.is_change && self.read.contains(&*last.path);
        last.verb == Verb::Open && last.error.is_none() && is_met
    }
}

/// How unlikely a switch before the last of these operations is to show a fault, from 1.
pub fn suspicion(operations: &[Operation]) -> u32 {
    /// How far back the check or the open is looked for.
    const NEAR: usize = 8;
    let [earlier @ .., next] = operations else { return 1 };
    let own = earlier.iter().rev().take(NEAR).filter(|it| it.rank == next.rank);
    let last = own.clone().find(|it| it.path == next.path);
    let is_suspicious = match last {
        // Check, then act. Or open, and let another replace the file.
        Some(last) if last.verb == Verb::Stat || last.error.is_some() => next.verb != Verb::Stat,
        Some(last) => {
            last.verb == Verb::Open || last.verb == Verb::Write && next.verb == Verb::Write
        }
        None => matches!(next.verb, Verb::Rename | Verb::Unlink),
    };
    let repeats = next.point.nth.checked_ilog2().map_or(0, |log| log + 1);
    repeats + if is_suspicious { 1 } else { 4 }
}

/// The places of the operations before which a kill leaves a state of its own: each change, and
/// the operation after the last.
pub fn kill_points(operations: &[&Operation]) -> Vec<usize> {
    let after_last = operations.iter().rposition(|it| it.is_change).map(|last| last + 1);
    let is_wanted = |&index: &usize| {
        let operation = operations[index];
        operation.verb != Verb::Exit && (operation.is_change || Some(index) == after_last)
    };
    (0..operations.len()).filter(is_wanted).collect()
}
