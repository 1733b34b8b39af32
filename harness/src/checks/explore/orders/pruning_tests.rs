//! The pruned search against one with no pruning, on random programs of file calls and locks.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Mutex;

use proptest::strategy::{Strategy, ValueTree};
use proptest::test_runner::TestRunner;

use super::file_programs::{Program, programs, run};
use super::{Orders, PREEMPTIONS};
use crate::cache::Switch;
use crate::runner::{next, on_threads};
use crate::sys::calls::Verb;

fn every_order(
    programs: &[Program],
    switches: &[Switch],
    root: &Path,
    outcomes: &mut BTreeSet<String>,
) {
    let (log, seen) = run(programs, switches, root);
    outcomes.extend(seen);
    let from = log.switched_at.last().copied().unwrap_or(0);
    for operation in log.operations[from..].iter().filter(|_| switches.len() < PREEMPTIONS) {
        for to in (0..programs.len()).filter(|&to| to != operation.rank) {
            let switch = Switch { rank: operation.rank, before: operation.point, to };
            every_order(programs, &[switches, &[switch]].concat(), root, outcomes);
        }
    }
}

/// The calls of `unnoticed` are taken to conflict with nothing.
fn pruned_orders(programs: &[Program], root: &Path, unnoticed: Option<Verb>) -> BTreeSet<String> {
    let (mut orders, mut outcomes) = (Orders::new(programs.len(), false, (1, 1)), BTreeSet::new());
    while let Some(order) = orders.next() {
        let (mut log, seen) = run(programs, &order.switches, root);
        let of_verb = log.operations.iter_mut().filter(|it| Some(it.verb) == unnoticed);
        of_verb.for_each(|operation| operation.footprint = Default::default());
        if log.switched_at.len() == order.switches.len() {
            orders.take_in(&order, &log);
        }
        outcomes.extend(seen);
    }
    outcomes
}

/// For each of so many programs, has `check` compare the outcomes of every order with a search's.
fn for_programs(count: usize, check: impl Fn(&[Program], &Path, &BTreeSet<String>) + Sync) {
    let mut runner = TestRunner::new(crate::seeded());
    let all =
        Vec::from_iter((0..count).map(|_| programs().new_tree(&mut runner).unwrap().current()));
    let queue = Mutex::new(all.iter());
    on_threads(crate::sys::cores(), || {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path().canonicalize().unwrap();
        while let Some(programs) = next(&queue) {
            let mut outcomes = BTreeSet::new();
            every_order(programs, &[], &root, &mut outcomes);
            check(programs, &root, &outcomes);
        }
    });
}

fn assert_none_missed(programs: &[Program], root: &Path, all: &BTreeSet<String>) {
    let found = pruned_orders(programs, root, None);
    assert_eq!(all.difference(&found).next(), None, "in {programs:?}");
}

#[test]
fn pruning_misses_no_outcome() {
    for_programs(40, assert_none_missed);
}

#[test]
#[ignore = "takes minutes; ci/soak runs it"]
fn pruning_misses_no_outcome_of_2000_programs_and_needs_each_conflict() {
    use Verb::*;
    let needless = Mutex::new(vec![
        Stat, Open, Read, List, Write, Truncate, Close, Mkdir, Rmdir, Unlink, Rename, Link,
        Symlink, Lock, Unlock, Autoclose, TestLock, Seek,
    ]);
    for_programs(2000, |programs, root, all| {
        assert_none_missed(programs, root, all);
        let mut noticed = needless.lock().unwrap().clone();
        noticed.retain(|&verb| !pruned_orders(programs, root, Some(verb)).is_superset(all));
        needless.lock().unwrap().retain(|verb| !noticed.contains(verb));
    });
    assert_eq!(
        needless.into_inner().unwrap(),
        [],
        "the test would not notice if these calls lost their conflicts"
    );
}
