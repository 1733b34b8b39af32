//! The list of kills or of errors to try, from the operations of runs without any.

use std::collections::{HashMap, VecDeque};

use crate::cache::ERRORS;
use crate::cache::{Action, Alteration, Fault, Log, Operation, kill_points};
use crate::model::FaultKind;

pub struct Injections {
    kind: FaultKind,
    shard: (usize, usize),
    /// The clean runs that are yet to be made, each by how many ranks it has. The last rank gets
    /// the faults: the first on a cold cache, the second on a warm one.
    clean_runs: Vec<usize>,
    queue: VecDeque<Fault>,
}

impl Injections {
    /// Each of the first `ranks` ranks gets the faults in turn.
    pub fn new(kind: FaultKind, ranks: usize, shard: (usize, usize)) -> Injections {
        Injections { kind, shard, clean_runs: (1..=ranks).rev().collect(), queue: VecDeque::new() }
    }

    pub fn left(&self) -> usize {
        self.clean_runs.len() + self.queue.len()
    }

    /// How many ranks the next run has, and its fault.
    pub fn next(&mut self) -> Option<(usize, Option<Fault>)> {
        let clean = self.clean_runs.pop().map(|ranks| (ranks, None));
        clean.or_else(|| self.queue.pop_front().map(|fault| (fault.rank + 1, Some(fault))))
    }

    pub fn take_in(&mut self, ranks: usize, fault: Option<Fault>, log: &Log) {
        let rank = ranks - 1;
        let operations = Vec::from_iter(log.of_rank(rank));
        match fault {
            None => self.add_faults(rank, &operations),
            // A lasting error is another run only if a later operation can give it.
            Some(Fault { action: Action::Fail { error, is_lasting: false }, at, .. }) => {
                let is_injected = |it: &&&Operation| it.alteration == Some(Alteration::Injected);
                let mut later = operations.iter().skip_while(|it| !is_injected(it)).skip(1);
                if later.any(|it| it.can_give(error)) || log.unrecorded > 0 {
                    let action = Action::Fail { error, is_lasting: true };
                    self.queue.push_back(Fault { rank, at, action });
                }
            }
            Some(_) => {}
        }
    }

    fn add_faults(&mut self, rank: usize, operations: &[&Operation]) {
        let mut faults = Vec::new();
        if self.kind == FaultKind::Kill {
            let points = kill_points(operations).into_iter();
            faults.extend(points.map(|index| (operations[index], 0, Action::Stop)));
        } else {
            for &operation in operations.iter().filter(|it| it.error.is_none()) {
                let errors = (0..ERRORS.len()).filter(|&error| operation.can_give(error));
                faults
                    .extend(errors.map(|error| {
                        (operation, error, Action::Fail { error, is_lasting: false })
                    }));
            }
        }
        // Each verb gets each fault once, and then each kind of file, before any gets it again. Files
        // whose names differ only in their numbers are of one kind.
        let (mut of_verb, mut of_kind) = (HashMap::new(), HashMap::new());
        let mut ordered = Vec::from_iter(faults.into_iter().map(|(operation, error, action)| {
            let name = operation.path.replace(|c: char| c.is_ascii_digit(), "");
            let count_of_kind = of_kind.entry((operation.verb, error, name)).or_insert(0);
            let repeats = operation.point.nth.max(*count_of_kind);
            let count_of_verb = of_verb.entry((operation.verb, error)).or_insert(0);
            *count_of_kind += 1;
            *count_of_verb += 1;
            ((repeats, *count_of_verb), Fault { rank, at: operation.point, action })
        }));
        ordered.sort_by_key(|(turn, _)| *turn);
        let (shard, shards) = self.shard;
        let is_ours = |fault: &Fault| {
            (usize::from(fault.at.kind) + fault.at.nth as usize) % shards + 1 == shard
        };
        self.queue.extend(ordered.into_iter().map(|(_, fault)| fault).filter(is_ours));
    }
}
