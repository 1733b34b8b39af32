//! `forkcheck sweep -- COMMAND`, on programs that have a second thread and fork by themselves.

use std::process::Command;

use crate::explore::python;
use crate::project::{Project, Ran, fixture};
use crate::sweep::gives;

crate::tests! {
    a_lock_is_found_whenever_its_thread_takes_it: "python3", "speed";
    a_lock_that_the_main_thread_also_takes_is_not_called_guarded: "python3";
    each_way_for_a_child_to_fail_is_seen: "python3", "speed";
    a_commands_own_failure_is_not_blamed_on_a_site: "python3";
    a_program_that_keeps_its_forks_out_of_its_locks_passes: "python3", "speed";
    the_forks_of_any_thread_are_aimed: "python3";
    the_forks_of_any_process_are_aimed: "python3", "speed";
    sites_of_two_processes_share_a_run: "python3";
    a_long_sleep_is_not_waited_out: "python3";
    a_native_program_is_swept: "cc";
    a_lock_that_rust_inlines_into_its_thread_is_found;
    a_site_replays_and_can_be_known: "python3";
    the_users_sitecustomize_still_runs: "python3";
    what_cannot_be_aimed_gets_no_pass: "python3";
}

fn sweep(project: &Project, line: &str) -> Ran {
    project.forkcheck(&format!("sweep --json report.json {line}"))
}

fn script(way: &str) -> Ran {
    sweep(&Project::new(), &format!("-- {} {} {way}", python(), fixture("forking.py")))
}

fn a_lock_is_found_whenever_its_thread_takes_it() {
    for way in ["always", "early", "late", "second-fork", "pool"] {
        gives(script(way).says("a Python Lock, taken in look_up (forking.py:"), 1, "deadlock", 1);
    }
    script("standard-code").exits(1).says("taken in get (queue.py:").says("on 1 lock");
    gives(script("buffer").says("the lock of a buffered file"), 1, "deadlock", 1);
    let five = script("five-locks");
    // A fork that is aimed at one thread's lock may by chance catch another's too, so the count is open.
    let sites = five.exits(1).says("tables[-1].acquire()").json["sites"].as_array().unwrap();
    assert_eq!(sites.iter().filter(|site| site["kind"] == "python-lock").count(), 5, "{five:?}");
    let all = script("needs-five-locks");
    all.exits(1).says("on 5 locks").says("this line takes 5 locks that fail alike");
    assert_eq!(all.out.matches("remedy: ").count(), 1, "{all:?}");
    gives(script("glibc").says("__cxa_atexit"), 1, "deadlock", 1);
    gives(script("draining-handler").says("frees it before the fork"), 1, "deadlock", 1);
}

fn a_lock_that_the_main_thread_also_takes_is_not_called_guarded() {
    for way in ["main-too", "buffer-once", "between-forks"] {
        gives(&script(way), 1, "deadlock", 1);
    }
}

fn a_commands_own_failure_is_not_blamed_on_a_site() {
    let line = format!("--in-place -- {} {} unlucky", python(), fixture("forking.py"));
    let unlucky = sweep(&Project::new(), &line);
    unlucky.exits(2).says("it fails by itself in some runs").says("exited with status 1");
    assert_eq!(unlucky.json["locks"], serde_json::json!([]), "{unlucky:?}");
}

fn each_way_for_a_child_to_fail_is_seen() {
    gives(&script("no-wait"), 1, "deadlock", 1);
    gives(script("alarm").says("with table:"), 1, "deadlock", 1);
    gives(script("watchdog").says("SIGKILL"), 1, "error", 1);
    gives(script("half-changed").says("exited with status 1"), 1, "pass error", 1);
}

fn a_program_that_keeps_its_forks_out_of_its_locks_passes() {
    for way in ["handler", "joined", "idle-reader", "under-the-lock"] {
        gives(script(way).says("the fork waits for these"), 0, "guarded-pass", 0);
    }
    for way in ["unneeded", "idle-child"] {
        gives(&script(way), 0, "pass", 0);
    }
    script("no-lock").exits(0).says("no other thread was seen to take a lock");
    script("own-time-limit").exits(3).says("not swept: 1 thread slept");
}

fn forkers(project: &Project, flags: &str, program: &str) -> Ran {
    let ran =
        sweep(project, &format!("{flags} -- {} {} {program}", python(), fixture("forkers.py")));
    assert_eq!(ran.json["unaimed_forks"], 0, "{ran:?}");
    ran
}

fn the_forks_of_any_thread_are_aimed() {
    for program in ["on_a_thread", "beside_the_main_thread", "forker_takes_it_too"] {
        forkers(&Project::new(), "", program).exits(1).says("deadlock").says("taken in use_first");
    }
    forkers(&Project::new(), "", "after_the_main_thread").exits(0).omits("use_first");
}

fn the_forks_of_any_process_are_aimed() {
    for program in [
        "in_a_fork",
        "in_a_helper",
        "in_the_last_of_three_helpers",
        "in_a_helper_with_its_own_path",
    ] {
        let ran = forkers(&Project::new(), "", program);
        ran.exits(1).says("taken in use_second").says("1 failed on 1 lock").omits("use_first");
    }
}

fn sites_of_two_processes_share_a_run() {
    let project = Project::new();
    forkers(&project, "--in-place", "in_two_safe_processes").exits(0).says("2 sites tried");
    // The clean run, the one that lists the sites, and one for both.
    assert_eq!(project.read("runs").len(), 3);
}

fn a_long_sleep_is_not_waited_out() {
    for program in ["beside_a_heartbeat", "beside_a_timetable"] {
        forkers(&Project::new(), "--timeout 20m", program).exits(1).says("taken in use_first");
    }
}

fn a_native_program_is_swept() {
    let project = Project::new();
    let mut cc = Command::new("cc");
    cc.args(["-pthread", &fixture("forking.c"), "-o"]).arg(project.path("forking"));
    assert!(cc.status().unwrap().success());
    gives(sweep(&project, "-- ./forking").says("a mutex (table)"), 1, "deadlock", 1);
    gives(&sweep(&project, "-- sh -c './forking; true'"), 1, "deadlock", 1);
    gives(&sweep(&project, "-- ./forking once"), 1, "deadlock", 1);
    gives(&sweep(&project, "-- ./forking guarded"), 0, "guarded-pass", 0);
}

fn a_lock_that_rust_inlines_into_its_thread_is_found() {
    let project = Project::new();
    let program = concat!(env!("CARGO_TARGET_TMPDIR"), "/forking");
    // `ci/arm` builds the program beforehand, as its machine has no Rust.
    if !crate::needs::is_emulated() {
        let mut rustc = Command::new("rustc");
        rustc.args(["-O", "--edition=2024", &fixture("forking.rs"), "-o", program]);
        assert!(rustc.status().unwrap().success());
    }
    std::fs::copy(program, project.path("forking")).unwrap();
    sweep(&project, "-- ./forking").exits(1).says("an atomic lock").says("1 failed on 1 lock");
}

fn a_site_replays_and_can_be_known() {
    let project = Project::new();
    project.write("my job.py", std::fs::read(fixture("forking.py")).unwrap());
    let command = format!("-- {} 'my job.py' early", python());
    let first = sweep(&project, &command);
    let replay = first.json["locks"][0]["replay"].as_str().unwrap();
    gives(&sweep(&project, replay.strip_prefix("forkcheck sweep ").unwrap()), 1, "deadlock", 1);
    sweep(&project, &format!("--accept {command}")).exits(0).says("1 known finding added");
    sweep(&project, &command).exits(0).says("known deadlock");
    project.forkcheck(&format!("sweep --json 'my job.py' {command}")).exits(2);
}

fn the_users_sitecustomize_still_runs() {
    let project = Project::new();
    project.write("site/sitecustomize.py", "import sys; sys.argv.append('early')");
    let line = format!("sweep --json report.json -- {} {}", python(), fixture("forking.py"));
    gives(&project.finish(project.command(&line).env("PYTHONPATH", "site")), 1, "deadlock", 1);
}

fn what_cannot_be_aimed_gets_no_pass() {
    script("no-fork").exits(2).says("none of its processes forks");
    let asleep = format!("--timeout 1s -- {} {} asleep", python(), fixture("forking.py"));
    let asleep = sweep(&Project::new(), &asleep);
    assert_eq!(asleep.exits(3).says("no other thread was seen").json["sleeping_threads"], 1);
    let isolated = format!("-- {} -I {} unneeded", python(), fixture("forking.py"));
    for (line, why) in [
        (&*isolated, "without -E, -I and -S"),
        ("-- sh -c 'echo no such model; exit 3'", "no such model"),
        ("-- ./absent", "cannot start"),
        ("--cold -- true", "cannot be used with"),
        ("-s wasmtime -- true", "cannot be used with"),
    ] {
        sweep(&Project::new(), line).exits(2).says(why);
    }
}
