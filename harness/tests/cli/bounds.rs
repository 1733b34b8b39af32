//! No process escapes the tracer, and no wait of forkcheck's is without a bound.

use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

use nix::sys::ptrace;
use nix::sys::signal::Signal;
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::Pid;

use crate::project::{Project, eventually};

crate::tests! {
    a_launchers_first_helper_is_a_leak: "python3";
    a_launchers_first_helper_is_a_leak_200_times: "time";
    an_interpreter_that_never_answers_is_broken;
    an_interpreter_that_never_answers_ends_with_the_run;
    a_subject_cannot_hold_its_keeper_stopped: "python3";
    a_keeper_that_cannot_end_a_process_says_so_and_retires: "python3";
}

/// A project with a script `python` that runs `first`, and then Python. Also returns the subject.
fn with_launcher(first: &str) -> (Project, &'static str) {
    let project = Project::new();
    // A version manager's shim would start processes of its own.
    let asked = project
        .finish(&mut project.command_of("python3", "-c 'import sys; print(sys.executable)'"));
    project.write("python", format!("#!/bin/sh\n{first}\nexec {} \"$@\"\n", asked.out.trim()));
    std::fs::set_permissions(project.path("python"), PermissionsExt::from_mode(0o755)).unwrap();
    project.write("adapter.py", "def compile(kernel): return 1");
    (project, "adapter.py,python=./python")
}

fn leaks(runs: usize) {
    let (project, subject) = with_launcher("sleep 600 &");
    let ran =
        project.run(&format!("compile-in-child --start fork -s {subject} --repeat {runs} -j 6"));
    ran.gives(1, "leak").says("sleep 600");
    assert_eq!(ran.first()["failures"], runs, "{ran:?}");
    assert_eq!(ran.first()["other_verdicts"], serde_json::json!([]), "{ran:?}");
}

fn a_launchers_first_helper_is_a_leak() {
    leaks(12);
}

fn a_launchers_first_helper_is_a_leak_200_times() {
    leaks(200);
}

const SILENT: &str = "trap '' TERM INT; sleep 600 & touch asked; wait";

fn an_interpreter_that_never_answers_is_broken() {
    let (project, subject) = with_launcher(SILENT);
    let ran = project.run(&format!("compile-in-child --start fork -s {subject} --timeout 1s"));
    ran.gives(2, "broken").says("python did not answer within 1");
}

fn an_interpreter_that_never_answers_ends_with_the_run() {
    for (signal, status) in [(Signal::SIGTERM, Some(130)), (Signal::SIGKILL, None)] {
        let (project, subject) = with_launcher(SILENT);
        let running =
            project.start(&mut project.command(&format!("run -s {subject} --timeout 1h")));
        project.await_file("asked");
        running.signal(signal);
        assert_eq!(running.wait().code, status);
        eventually("the clean-up", Duration::from_secs(15), || project.leftovers().is_empty());
    }
}

fn a_subject_cannot_hold_its_keeper_stopped() {
    let (project, subject) = with_launcher("kill -STOP $PPID");
    project.run(&format!("compile-in-child --start fork -s {subject}")).gives(0, "pass");
}

/// A tracer that asks for the event of an exit holds a process there, even after SIGKILL.
fn a_keeper_that_cannot_end_a_process_says_so_and_retires() {
    const FIRST: &str = r#"if [ "$1" = -u ]; then
        echo $PPID >>keepers
        if [ ! -e held ]; then
            sleep 600 & echo $! >id; mv id helper
            until [ -e held ]; do sleep 0.05; done
        fi
    fi"#;
    let (project, subject) = with_launcher(FIRST);
    let line = format!(
        "run --json report.json compile-in-child --start fork -s {subject} --no-trace -j 1 --repeat 2"
    );
    let running = project.start(&mut project.command(&line));
    let helper = Pid::from_raw(project.await_file("helper").trim().parse().unwrap());
    ptrace::seize(helper, ptrace::Options::PTRACE_O_TRACEEXIT).unwrap();
    project.write("held", "");
    let ran = running.wait();
    while !matches!(waitpid(helper, None).unwrap(), WaitStatus::Signaled(..)) {
        let _ = ptrace::cont(helper, None);
    }
    ran.says(&format!("could not end process {helper}")).gives(0, "pass");
    let keepers = project.read("keepers");
    let keepers = Vec::from_iter(keepers.lines());
    assert!(keepers[0] != keepers[1] && keepers[1] == keepers[2], "{keepers:?}");
}
