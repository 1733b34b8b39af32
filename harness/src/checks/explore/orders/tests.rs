//! The search against brute force, on programs whose later operations depend on what they have read.

use std::collections::BTreeSet;

use super::*;
use proptest::prelude::*;

/// A variable, whether the step writes it, and whether a read of a written variable skips the next step.
type Step = (u32, bool, bool);

fn run(programs: &[Vec<Step>], switches: &[Switch]) -> Log {
    let (mut log, mut switches) = (Log::default(), switches.to_vec());
    let (mut next, mut written, mut rank) = (vec![0; programs.len()], BTreeSet::new(), 0);
    while next.iter().zip(programs).any(|(next, program)| *next < program.len()) {
        let Some(&(variable, is_write, skips)) = programs[rank].get(next[rank]) else {
            rank = (rank + 1) % programs.len();
            continue;
        };
        let point = Point { kind: next[rank] as u16, nth: 0 };
        if let Some(index) = switches.iter().position(|it| (it.rank, it.before) == (rank, point)) {
            log.switched_at.push(log.operations.len());
            rank = switches.remove(index).to;
            continue;
        }
        let mut operation = Operation::new(rank, point, Verb::Read, variable.to_string());
        match is_write {
            true => operation.footprint.writes.push(variable),
            false => operation.footprint.reads.push(variable),
        }
        next[rank] += 1 + usize::from(!is_write && skips && written.contains(&variable));
        written.extend(is_write.then_some(variable));
        log.operations.push(operation);
    }
    log
}

/// What equal orders have in common: the operations, and the order of each pair that conflicts.
type Class = BTreeSet<[(usize, u16); 2]>;

fn class(log: &Log) -> Class {
    let name = |operation: &Operation| (operation.rank, operation.point.kind);
    let mut pairs = Class::new();
    for (index, later) in log.operations.iter().enumerate() {
        let earlier = log.operations[..index].iter().filter(|it| it.conflicts_with(later));
        pairs.extend(earlier.chain([later]).map(|it| [name(it), name(later)]));
    }
    pairs
}

fn brute_force(programs: &[Vec<Step>], switches: &[Switch], all: &mut BTreeSet<Class>) {
    let log = run(programs, switches);
    all.insert(class(&log));
    let from = log.switched_at.last().copied().unwrap_or(0);
    for operation in log.operations[from..].iter().filter(|_| switches.len() < PREEMPTIONS) {
        for to in (0..programs.len()).filter(|&to| to != operation.rank) {
            let switch = Switch { rank: operation.rank, before: operation.point, to };
            brute_force(programs, &[switches, &[switch]].concat(), all);
        }
    }
}

fn search(programs: &[Vec<Step>], shard: (usize, usize)) -> Vec<Class> {
    let (mut orders, mut classes) = (Orders::new(programs.len(), false, shard), Vec::new());
    while let Some(order) = orders.next() {
        let log = run(programs, &order.switches);
        assert_eq!(log.switched_at.len(), order.switches.len());
        orders.take_in(&order, &log);
        classes.push(class(&log));
    }
    classes
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn every_order_with_two_preemptions_is_reached_also_in_shards(
        programs in prop::collection::vec(prop::collection::vec((0..4u32, any::<bool>(), any::<bool>()), 1..7), 2..4),
        shards in 1..4usize,
    ) {
        let mut all = BTreeSet::new();
        brute_force(&programs, &[], &mut all);
        let found = BTreeSet::from_iter((1..=shards).flat_map(|shard| search(&programs, (shard, shards))));
        prop_assert_eq!(all.difference(&found).next(), None);
    }
}

#[test]
fn independent_operations_add_no_run() {
    let program = |own: u32| [vec![(own, true, false); 50], vec![(0, true, false)]].concat();
    assert!(search(&[program(1), program(2)], (1, 1)).len() <= 4);
}
