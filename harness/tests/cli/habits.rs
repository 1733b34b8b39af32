//! `cache-hit`, `growth`, `helper-killed` and the two cases of `multiprocessing`, on planted faults.

use crate::project::{Project, Ran, fixture};

crate::tests! {
    a_key_that_differs_between_processes_is_a_miss: "python3";
    a_hit_is_claimed_only_where_one_was_seen: "python3", "speed";
    operations_that_were_not_seen_give_no_pass: "python3", "time";
    a_leak_is_told_from_a_pool_and_names_its_line: "python3", "speed";
    the_child_is_one_of_multiprocessing: "python3", "speed";
    a_daemonic_worker_may_start_no_process: "python3";
    each_helper_is_killed_in_turn: "python3";
}

fn run(cases: &str, habit: &str) -> Ran {
    Project::new().run(&format!("{cases} -s {},habit={habit}", fixture("habits.py")))
}

fn a_key_that_differs_between_processes_is_a_miss() {
    for habit in ["hash-in-key", "count-in-key"] {
        let ran = run("cache-hit", habit);
        ran.gives(1, "cache-miss").says("under another key").says("keep out of the key");
        assert_eq!(ran.first()["detail"].as_str().unwrap().matches(".bin`").count(), 2);
    }
    run("cache-hit", "never-reads").gives(1, "cache-miss").says("under the same key");
}

fn a_hit_is_claimed_only_where_one_was_seen() {
    run("cache-hit", "sound").gives(0, "pass");
    run("cache-hit", "only-dumps").gives(2, "skipped").says("never looks for one");
    run("cache-hit", "thread-each").gives(2, "skipped").says("writes no cache");
    run("cache-hit --no-trace", "hash-in-key").gives(2, "skipped").says("cannot be told");
}

fn operations_that_were_not_seen_give_no_pass() {
    let ran = run("cache-hit writer-killed --repeat 1 --timeout 2m", "looks-for-long");
    ran.gives(3, "inconclusive inconclusive").says("over 20000 operations").omits("does not write");
}

fn a_leak_is_told_from_a_pool_and_names_its_line() {
    let threads = run("growth", "thread-each");
    threads.gives(1, "leak").says("its threads grew from 2").says("daemon=True).start()");
    threads.says("parent kept growing in");
    let pipes = run("growth", "pipe-in-three");
    pipes.gives(1, "leak").says("`pipe` was opened at habits.py:").omits("threads grew");
    run("growth --no-trace", "thread-each").gives(1, "leak");
    run("growth", "pool-fills").gives(0, "pass");
    run("growth", "pool-follows-load").gives(0, "pass");
    run("growth", "file-in-cycle").gives(0, "pass");
}

fn the_child_is_one_of_multiprocessing() {
    run("multiprocessing-child daemonic-worker", "sound").gives(0, "pass pass pass pass pass pass");
    let bound = run("multiprocessing-child --start fork,spawn", "bound-to-importer");
    bound.gives(1, "error pass").at("child", "compile sub");
    // Only `multiprocessing` waits for a child's threads.
    let waits = run("multiprocessing-child compile-in-child --start fork", "waits-at-exit");
    waits.gives(1, "deadlock pass").at("child", "exit");
    Project::new().run("daemonic-worker --start fork").gives(2, "skipped").says("in Python");
}

fn a_daemonic_worker_may_start_no_process() {
    let ran = run("daemonic-worker multiprocessing-child", "starts-process");
    ran.gives(1, "error error error pass pass pass").says("not allowed to have children");
}

fn each_helper_is_killed_in_turn() {
    let ran = run("helper-killed", "second-helper-is-trusted");
    ran.gives(1, "deadlock").says("its helper `cat` had been killed");
    run("helper-killed", "helpers-are-checked").gives(0, "pass").says("BrokenPipeError");
    run("helper-killed", "sound").gives(2, "skipped").says("starts no process");
}
