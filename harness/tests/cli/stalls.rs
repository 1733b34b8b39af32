//! Jobs that stand still with no proof of a hang: each says where it waits, and goes on.

use nix::sys::signal::Signal;

use crate::attach::Job;
use crate::plugin::with_fixture;
use crate::project::{Project, Ran, Running};
use crate::pythons;

crate::tests! {
    a_stall_is_told_once: "python3";
    an_idle_server_runs_on_and_slow_work_is_no_stall: "python3";
    an_interrupt_says_where_the_job_was: "python3";
    the_plugin_tells_of_a_stall_and_of_an_interrupt: "pytest";
    a_lost_thread_has_its_name_and_lines: "python3";
    names_and_jobs_are_read_on_every_python: "time", "micromamba";
    a_timed_wait_for_lost_threads_has_its_cause: "python3", "cc";
    a_stuck_fork_ends_the_job_unless_a_watchdog_is_due: "python3";
    a_pool_with_no_worker_says_so: "python3";
    only_what_stays_is_a_leak: "python3";
    attach_names_the_path_that_a_child_polls: "python3";
}

fn start<'a>(project: &'a Project, flags: &str, words: &str) -> Running<'a> {
    let line = format!("watch --json report.json {flags} -- python3 stalls.py {words}");
    project.start(&mut project.command(&line))
}

fn watch(name: &str) -> Ran {
    start(&with_fixture("stalls.py"), "--patience 500ms", name).wait()
}

/// Ends the job once it has been warned of.
fn warned_of(project: &Project, words: &str) -> Ran {
    let running = start(project, "--patience 500ms", words);
    running.await_stderr("the command goes on");
    running.signal(Signal::SIGTERM);
    running.wait()
}

fn a_stall_is_told_once() {
    let ran = warned_of(&with_fixture("stalls.py"), "waits_in_timed_loop");
    ran.exits(130).says("makes no progress").says("timed wait").says("Event().wait(0.1)");
    assert_eq!(ran.json["warnings"].as_array().unwrap().len(), 1, "{ran:?}");
    assert_eq!(
        ran.json["warnings"][0]["positions"][0]["lines"][0]["function"],
        "waits_in_timed_loop"
    );
}

fn an_idle_server_runs_on_and_slow_work_is_no_stall() {
    let project = with_fixture("stalls.py");
    let running = start(&project, "--patience 500ms", "idle_server");
    running.await_stderr("it may only be idle");
    project.signal_noted("pid", Signal::SIGUSR1);
    running.wait().gives(0, "pass").says(".accept()");
    assert_eq!(watch("prints_slowly").gives(0, "pass").err, "");
}

fn an_interrupt_says_where_the_job_was() {
    for signal in [Signal::SIGINT, Signal::SIGTERM] {
        let project = with_fixture("stalls.py");
        let running = start(&project, "", "waits_in_timed_loop");
        project.await_file("pid");
        running.signal(signal);
        let ran = running.wait();
        ran.exits(130).says("a signal has ended the command");
        let lines = ran.json["warnings"][0]["positions"][0]["lines"].to_string();
        assert!(lines.contains("waits_in_timed_loop"), "{ran:?}");
    }
}

fn the_plugin_tells_of_a_stall_and_of_an_interrupt() {
    let test = "import os, time
def test_waits():
    open('pid', 'w').write(str(os.getpid()))
    while True: time.sleep(0.1)";
    for (patience, words) in [("500ms", "makes no progress"), ("1h", "got a signal to end")] {
        let project = Project::new();
        project.write("test_waits.py", test);
        let flags = format!("--forkcheck --forkcheck-patience {patience}");
        let running = project.start(&mut crate::plugin::command(&project, "pytest", &flags));
        project.await_file("pid");
        if patience != "1h" {
            running.await_stderr(words);
        }
        project.signal_noted("pid", Signal::SIGTERM);
        running.await_stderr("test_waits.py:");
        running.wait().says(words);
    }
}

fn check_names_and_jobs(python: &str) {
    let project = with_fixture("stalls.py");
    let watch =
        |name| project.forkcheck(&format!("watch --json report.json {python} stalls.py {name}"));
    let ran = watch("lost_loop");
    ran.gives(1, "deadlock").says("the fork lost 1 thread: io-loop, started at").says("try spawn");
    let thread = &ran.first()["lost_threads"][0];
    assert_eq!(thread["started_at"]["function"], "lost_loop");
    assert_eq!(thread["forked_at"]["source"], "child.start()");
    watch("executor_with_stuck_worker")
        .gives(1, "deadlock")
        .says("has 1 unfinished job, and no worker");
}

fn a_lost_thread_has_its_name_and_lines() {
    check_names_and_jobs("python3");
}

fn names_and_jobs_are_read_on_every_python() {
    let usual = (8..=15).map(|minor| format!("python=3.{minor}"));
    for packages in usual.chain((13..=14).map(|minor| format!("python-freethreading=3.{minor}"))) {
        check_names_and_jobs(pythons::install(&packages).to_str().unwrap());
    }
}

fn a_timed_wait_for_lost_threads_has_its_cause() {
    let project = with_fixture("stalls.py");
    let words = format!("lost_native_thread {}", project.library("timed_pool", &[]));
    for ran in [warned_of(&project, &words), start(&project, "--timeout 3s", &words).wait()] {
        ran.says("whose threads its fork lost").says("library.start_worker()").says("try spawn");
    }
}

fn a_stuck_fork_ends_the_job_unless_a_watchdog_is_due() {
    watch("stuck_child_and_heartbeat").gives(1, "deadlock").says("the fork lost 1 thread");
    watch("stuck_child_and_watchdog").gives(0, "pass");
}

fn a_pool_with_no_worker_says_so() {
    let ran = warned_of(&with_fixture("stalls.py"), "executor_whose_worker_takes_nothing");
    ran.says("has 1 unfinished job, and no worker").says("idle worker");
}

fn only_what_stays_is_a_leak() {
    let project = Project::new();
    let leaves = project.forkcheck("watch --json report.json sh -c '(sleep 3; touch done) &'");
    assert_eq!(leaves.gives(0, "pass").err, "");
    assert!(project.path("done").exists());
    let script = "import multiprocessing, os
lock = multiprocessing.get_context('spawn').Lock()
lock.acquire()
os.fork() or lock.acquire()
os._exit(0)";
    let stays =
        project.write("job.py", script).forkcheck("watch --json report.json python3 job.py");
    stays.gives(0, "pass leak").says("it waits on a lock or semaphore").says("job.py:4");
}

fn attach_names_the_path_that_a_child_polls() {
    let script = "import os, subprocess, sys, time
while sys.argv[1:] and os.path.exists('stale.lock'): time.sleep(0.1)
child = subprocess.Popen([sys.executable, __file__, 'child'])
while child.poll() is None: time.sleep(0.1)";
    let project = Project::new();
    project.write("stale.lock", "").write("job.py", script);
    Job::python(&project, "job.py").attach_until("stale.lock, last changed").exits(0);
}
