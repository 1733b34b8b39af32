//! Each order in which tiers can finish, forced by gates.

use std::io::Write;

use forkcheck::{ErrorKind, HotSwap, Kernel, Pool, Verdict};

use crate::gated::{Gates, eventually};
use crate::workers::build;

crate::tests! {
    tiers_that_finish_in_order_are_each_taken,
    the_best_tier_first_drops_the_others_unfinished,
    a_middle_tier_that_never_finishes_holds_nothing_up,
    of_two_ready_tiers_the_better_is_taken,
    a_tier_that_fails_leaves_the_current_one,
    a_dropped_swap_frees_its_workers,
    wasmtimes_tiers_agree,
}

fn open(workers: usize) -> (Gates, Pool, HotSwap) {
    let gates = Gates::new();
    let pool = gates.pool(workers).open().unwrap();
    let swap = pool.hot_swap(Kernel::named("k")).unwrap();
    (gates, pool, swap)
}

fn finish(gates: &Gates, swap: &mut HotSwap, tier: usize, with: &str) {
    gates.finish(tier, with);
    assert!(swap.wait().unwrap());
}

#[track_caller]
fn calls(swap: &mut HotSwap, tier: usize, result: &str) {
    assert_eq!((swap.call().unwrap(), swap.tier()), (Some(result.into()), tier));
}

fn counters(swap: &HotSwap) -> (u64, u64, Vec<u64>) {
    let counters = swap.counters();
    (counters.started, counters.finished, counters.calls)
}

fn tiers_that_finish_in_order_are_each_taken() {
    let (gates, _pool, mut swap) = open(1);
    calls(&mut swap, 0, "k default");
    for (tier, made) in [(1, "one"), (2, "two"), (3, "three")] {
        finish(&gates, &mut swap, tier, made);
        calls(&mut swap, tier, made);
    }
    assert!(!swap.wait().unwrap());
    assert_eq!(counters(&swap), (4, 4, vec![1, 1, 1, 1]));
}

fn the_best_tier_first_drops_the_others_unfinished() {
    let (gates, _pool, mut swap) = open(3);
    let mut lower = [gates.reach(1), gates.reach(2)];
    finish(&gates, &mut swap, 3, "three");
    calls(&mut swap, 3, "three");
    // Their workers are ended, so no one reads the gates any more.
    eventually("the lower tiers to end", || {
        lower.iter_mut().all(|gate| gate.write(b"x").is_err()).then_some(())
    });
    assert!(!swap.wait().unwrap());
    calls(&mut swap, 3, "three");
    assert_eq!((counters(&swap), swap.failures().len()), ((4, 2, vec![0, 0, 0, 2]), 0));
}

fn a_middle_tier_that_never_finishes_holds_nothing_up() {
    let (gates, _pool, mut swap) = open(2);
    let _never = gates.reach(2);
    calls(&mut swap, 0, "k default");
    assert_eq!(counters(&swap), (3, 1, vec![1, 0, 0, 0]));
    finish(&gates, &mut swap, 1, "one");
    calls(&mut swap, 1, "one");
    finish(&gates, &mut swap, 3, "three");
    calls(&mut swap, 3, "three");
    assert_eq!(counters(&swap), (4, 3, vec![1, 1, 0, 1]));
}

fn of_two_ready_tiers_the_better_is_taken() {
    let (gates, _pool, mut swap) = open(3);
    let _pending = gates.reach(3);
    finish(&gates, &mut swap, 2, "two");
    finish(&gates, &mut swap, 1, "one");
    calls(&mut swap, 2, "two");
    calls(&mut swap, 2, "two");
    assert_eq!(counters(&swap), (4, 3, vec![0, 0, 2, 0]));
}

fn a_tier_that_fails_leaves_the_current_one() {
    let crash = ErrorKind::Process(Verdict::Crash);
    for (fault, kind) in
        [("fail", ErrorKind::Compiler), ("unloadable", ErrorKind::Compiler), ("crash", crash)]
    {
        let (gates, _pool, mut swap) = open(3);
        finish(&gates, &mut swap, 3, fault);
        calls(&mut swap, 0, "k default");
        finish(&gates, &mut swap, 1, "one");
        finish(&gates, &mut swap, 2, fault);
        calls(&mut swap, 1, "one");
        let failures =
            Vec::from_iter(swap.failures().iter().map(|(tier, error)| (*tier, error.kind())));
        assert_eq!(
            (failures, counters(&swap)),
            (vec![(3, kind), (2, kind)], (4, 4, vec![1, 1, 0, 0]))
        );
    }
}

fn a_dropped_swap_frees_its_workers() {
    let (gates, mut pool, swap) = open(1);
    let _never = gates.reach(1);
    drop(swap);
    build(&mut pool, Kernel::named("a")).unwrap();
    assert_eq!(pool.hot_swap(Kernel::named("fail")).unwrap_err().kind(), ErrorKind::Compiler);
}

fn wasmtimes_tiers_agree() {
    let pool = Pool::builder("wasmtime").workers(2).open().unwrap();
    assert_eq!(pool.tiers(), ["pulley", "winch", "cranelift"]);
    let reference = Some(forkcheck_kernels::find("dot").unwrap().reference(5).into());
    let mut swap = pool.hot_swap(Kernel::named("dot").with_variant(5)).unwrap();
    assert_eq!(swap.call().unwrap(), reference);
    while swap.wait().unwrap() {
        assert_eq!(swap.call().unwrap(), reference);
    }
    assert_eq!((swap.tier(), swap.failures().len()), (2, 0));
}
