//! `forkcheck watch` on unmodified commands.

use std::time::Duration;

use nix::sys::signal::Signal;

use crate::project::{Project, Ran, eventually};

crate::tests! {
    input_output_and_status_pass_through;
    a_missing_command_is_bad_usage;
    ignored_signals_stay_ignored;
    a_deadlock_that_blocks_the_command_ends_it: "python3";
    a_deadlock_in_a_pool_ends_the_command: "python3";
    a_command_that_only_a_child_could_signal_is_ended_later: "python3";
    a_command_that_can_go_on_is_only_warned_of: "python3";
    a_parked_helper_does_not_fail_the_command: "python3";
    waiting_on_the_outside_is_no_deadlock: "python3";
    a_child_that_its_parent_gave_up_on_explains_a_failure: "python3";
    crashed_and_leftover_descendants_are_reported: "python3";
    a_timeout_says_how_the_command_waits;
    a_signal_ends_the_whole_tree;
}

const PRELUDE: &str = "
import multiprocessing, os, signal, subprocess, sys, threading, time
fork = multiprocessing.get_context('fork')
lock, taken = threading.Lock(), threading.Event()
def hold():
    lock.acquire(); taken.set(); threading.Event().wait()
def wedge(*_):
    lock.acquire()
threading.Thread(target=hold, daemon=True).start()
taken.wait()
child = fork.Process(target=wedge)
";

fn python(flags: &str, script: &str) -> Ran {
    let project = Project::new();
    project.write("script.py", format!("{PRELUDE}{script}"));
    project.forkcheck(&format!("watch --json report.json {flags} -- python3 script.py"))
}

fn input_output_and_status_pass_through() {
    let project = Project::new();
    project.write("input", "typed\n");
    let mut command = project.command("watch -- sh -c 'cat; echo aside >&2; exit 7'");
    let ran = project.finish(command.stdin(std::fs::File::open(project.path("input")).unwrap()));
    assert_eq!((ran.code, &*ran.out, &*ran.err), (Some(7), "typed\n", "aside\n"));
    project
        .forkcheck("watch --json report.json sh -c 'kill -SEGV $$'")
        .gives(139, "crash")
        .says("SIGSEGV");
}

fn ignored_signals_stay_ignored() {
    let project = Project::new();
    let line = format!("{} watch sh -c 'kill -HUP $$; echo alive'", crate::project::PROGRAM);
    project.finish(&mut project.command_of("nohup", &line)).gives(0, "").says("alive");
}

fn a_missing_command_is_bad_usage() {
    Project::new().forkcheck("watch -- no-such-program").gives(2, "").says("not found");
    Project::new().forkcheck("watch").gives(2, "").says("COMMAND");
}

fn a_deadlock_that_blocks_the_command_ends_it() {
    let script = "child.start(); child.join()";
    python("", script).gives(1, "deadlock").says("wedge").says("the fork lost 1 thread");
    python("--no-trace", script).gives(1, "deadlock").says("no stacks");
}

fn a_deadlock_in_a_pool_ends_the_command() {
    python("", "fork.Pool(2).map(wedge, [1])").gives(1, "deadlock").says("wedge");
    let executor =
        "import concurrent.futures as f; f.ProcessPoolExecutor(2, fork).submit(wedge).result()";
    python("", executor).gives(1, "deadlock").says("wedge");
}

fn a_command_that_only_a_child_could_signal_is_ended_later() {
    let script = "signal.signal(signal.SIGCHLD, print); child.start(); signal.pause()";
    python("--patience 1s", script).gives(1, "deadlock").says("wedge");
}

fn a_command_that_can_go_on_is_only_warned_of() {
    for ending in
        ["time.sleep(3600)", "threading.Timer(3600, child.kill).start()", "signal.alarm(3600)"]
    {
        let script = format!(
            "{PRELUDE}open('pid', 'w').write(str(os.getpid()))
def end(*_): child.kill(); child.join(); os._exit(0)
signal.signal(signal.SIGALRM, end)
child.start(); {ending}; child.join()"
        );
        let project = Project::new();
        project.write("script.py", script);
        let line = "watch --json report.json --patience 1s python3 script.py";
        let running = project.start(&mut project.command(line));
        running.await_stderr("goes on");
        project.signal_noted("pid", Signal::SIGALRM);
        running.wait().gives(0, "pass").says("wedge");
    }
}

fn a_parked_helper_does_not_fail_the_command() {
    for ending in [
        "time.sleep(1.5); child.kill()",
        "child.join(1.5); child.kill()",
        "subprocess.run(['sleep', '1.5']); child.kill()",
        "threading.Timer(1.5, child.kill).start()",
        "signal.signal(signal.SIGALRM, lambda *_: child.kill()); signal.alarm(2)",
    ] {
        let ran = python("", &format!("child.start(); {ending}; child.join()"));
        assert_eq!(ran.gives(0, "pass").err, "");
    }
}

fn waiting_on_the_outside_is_no_deadlock() {
    let project = Project::new();
    project.write("script.py", format!("{PRELUDE}child.start(); input(); child.kill()"));
    let line = format!(
        "-c '(sleep 2; echo) | {} watch --json report.json python3 script.py'",
        crate::project::PROGRAM
    );
    project.finish(&mut project.command_of("sh", &line)).gives(0, "pass");
}

fn a_child_that_its_parent_gave_up_on_explains_a_failure() {
    // The proof takes two looks, and on a loaded machine each may come 5 s after the last.
    let ran = python("", "child.start(); child.join(15); child.kill(); child.join(); sys.exit(5)");
    ran.gives(5, "error").says("could not wake").says("wedge");
    assert_eq!(ran.json["warnings"][0]["verdict"], "deadlock");
}

fn crashed_and_leftover_descendants_are_reported() {
    let script =
        "p = fork.Process(target=os.abort); p.start(); p.join(); os.system('setsid -f sleep 120')";
    python("", script).gives(0, "pass crash leak").says("SIGABRT").says("sleep 120");
}

fn a_timeout_says_how_the_command_waits() {
    let ran = Project::new().forkcheck("watch --json report.json --timeout 1s -- sleep 120");
    ran.gives(1, "timeout").says("sleeping").says("nanosleep");
}

fn a_signal_ends_the_whole_tree() {
    for (signal, code) in
        [(Signal::SIGINT, Some(130)), (Signal::SIGTERM, Some(130)), (Signal::SIGKILL, None)]
    {
        let project = Project::new();
        let line =
            "watch -- sh -c 'trap \"\" INT TERM; setsid -f sleep 120; touch ready; sleep 120'";
        let running = project.start(&mut project.command(line));
        project.await_file("ready");
        running.signal(signal);
        assert_eq!(running.wait().code, code);
        eventually("everything to go", Duration::from_secs(10), || project.leftovers().is_empty());
    }
}
