//! `--accept` of a sweep or an exploration keeps locks apart, and removes only what was tried.

use std::time::Duration;

use nix::sys::signal::Signal;

use crate::explore::python;
use crate::project::{Project, Ran, eventually};

crate::tests! {
    two_locks_are_two_findings: "python3";
    untried_locks_stay_known: "python3", "speed";
    a_finding_of_three_ranks_outlives_a_run_of_two;
    an_interrupted_sweep_says_so: "python3";
}

const LOCKS: &str = "import os, sys, threading, time
first, second, inner, own = (threading.Lock() for _ in range(4))
def one():
    with first:
        with inner: pass
def two():
    with second: pass
threading.Thread(target=lambda: (one(), os.getenv('SECOND') and two())).start()
time.sleep(0.05)
if os.getenv('ALWAYS'): own.acquire()
if os.fork() == 0:
    with first, second, own: os._exit(0)
os.wait()
if os.getenv('SLOW'): open(os.environ['SLOW'], 'a').write('.'); time.sleep(1)
";

fn sweep(project: &Project, flags: &str, variable: &str) -> Ran {
    let mut command = project
        .write("locks.py", LOCKS)
        .command(&format!("sweep {flags} -- {} locks.py", python()));
    project.finish(command.env(variable, "1"))
}

fn two_locks_are_two_findings() {
    let project = Project::new();
    sweep(&project, "--accept", "FIRST").exits(0).says("2 failed on 1 lock");
    sweep(&project, "", "SECOND").exits(1).says("3 failed on 2 locks").says("taken in two");
}

fn untried_locks_stay_known() {
    let project = Project::new();
    sweep(&project, "--accept", "SECOND").exits(0).says("2 known findings added");
    let before = project.read("forkcheck.toml");
    sweep(&project, "--accept", "ALWAYS").exits(0).says("0 removed");
    assert!(project.read("forkcheck.toml").starts_with(&before));
    // The new cause is the same in another run.
    sweep(&project, "", "ALWAYS").exits(0);
}

fn a_finding_of_three_ranks_outlives_a_run_of_two() {
    let project = Project::new();
    let script =
        "[ $RANK = 2 ] && [ ! -e $0/entry ] && [ -e $0/begun ] && exit 1; : >$0/begun; : >$0/entry";
    let explore = |flags| {
        project.forkcheck(&format!(
            "explore --depth bounded --faults race {flags} -- sh -c '{script}' {{cache}}"
        ))
    };
    explore("--accept --ranks 3 --budget 5s").says("added");
    let before = project.read("forkcheck.toml");
    assert!(before.contains("options = \"--ranks 3\"\nverdict = \"error\""), "{before}");
    explore("--accept").exits(0);
    assert_eq!(project.read("forkcheck.toml"), before);
}

fn an_interrupted_sweep_says_so() {
    let project = Project::new();
    let line = format!("sweep --in-place -- {} locks.py", python());
    let mut command = project.write("locks.py", LOCKS).write("runs", "").command(&line);
    let running = project.start(command.env("SLOW", "runs").env("SECOND", "1"));
    eventually("the first runs", Duration::from_secs(60), || project.read("runs").len() >= 2);
    running.signal(Signal::SIGINT);
    running.wait().exits(130).says("interrupted");
}
