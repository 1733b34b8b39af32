//! A pass, a finding, a known finding and a remedy each need evidence.

use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::os::unix::process::CommandExt;

use crate::project::{PROGRAM, Project, Ran, fixture};

crate::tests! {
    a_cache_outside_is_never_a_pass: "python3", "speed";
    a_file_outside_that_is_no_cache_is_let_be: "python3";
    known_caches_are_redirected: "python3";
    pythons_forkserver_has_loaded_the_subject: "python3";
    a_fault_that_never_fired_is_no_run: "python3";
    no_failure_of_a_worker_or_thread_is_dropped: "python3", "speed";
    forkchecks_own_kills_are_no_finding: "python3", "speed";
    a_worse_rate_is_a_regression: "python3", "time";
    another_cause_is_news: "python3";
    a_cause_is_the_same_with_and_without_stacks;
    two_spellings_of_one_python_are_one_subject: "python3";
    each_distinct_failure_is_shown_and_stored: "python3", "speed";
    a_control_that_fails_only_at_the_side_has_found_a_fault: "python3", "speed";
    a_remedy_needs_its_cause: "python3", "speed";
    a_low_limit_on_processes_is_not_blamed_on_the_subject;
    a_threads_name_keeps_its_colon: "python3";
}

fn project() -> Project {
    let project = Project::new();
    for name in ["gate.py", "outside.py", "sound.py", "cached.py"] {
        project.write(name, std::fs::read(fixture(name)).unwrap());
    }
    project
}

fn run_with(project: &Project, variable: (&str, &str), line: &str) -> Ran {
    let mut command = project.command(&format!("run --json report.json {line}"));
    project.finish(command.env(variable.0, variable.1))
}

fn at_home(project: &Project, line: &str) -> Ran {
    project.write("home/.profile", "");
    project.finish(project.command(line).env("HOME", project.path("home")))
}

fn a_cache_outside_is_never_a_pass() {
    for kind in [
        "entry",
        "renamed_folder",
        "mark",
        "by_helper",
        "one_file",
        "database",
        "stamped",
        "only_dot",
        "link",
    ] {
        let project = project();
        let folder = project.path("home/.example-compiler").display().to_string();
        let line = format!(
            "run compile-after-parent --start spawn --json report.json -s outside.py,kind={kind}"
        );
        // The second run finds the cache warm.
        for _ in 0..2 {
            at_home(&project, &line)
                .gives(2, "broken")
                .says(&format!("in {folder}\n"))
                .says("FORKCHECK_CACHE_DIR");
        }
        at_home(&project, &format!("sweep -s outside.py,kind={kind}")).exits(2).says(&folder);
        let mut exempt = project.command(&line);
        project
            .finish(exempt.env("HOME", project.path("home")).env("FORKCHECK_NOT_A_CACHE", &folder))
            .gives(0, "pass");
    }
}

fn a_file_outside_that_is_no_cache_is_let_be() {
    for kind in ["log", "log_once", "settings", "build_file"] {
        let line = format!(
            "run compile-after-parent --start fork --json report.json -s outside.py,kind={kind}"
        );
        at_home(&project(), &line).gives(0, "pass");
    }
}

fn known_caches_are_redirected() {
    let project = Project::new();
    project.write(
        "a.py",
        r#"
import os
for name in """TILELANG_CACHE_DIR FLASHINFER_WORKSPACE_BASE FLASHINFER_CUBIN_DIR DG_JIT_CACHE_DIR
        CUTE_DSL_CACHE_DIR WARP_CACHE_PATH TVM_FFI_CACHE_DIR""".split():
    assert os.environ[name].startswith(os.environ["FORKCHECK_CACHE_DIR"]), name
assert os.environ["TORCHINDUCTOR_FX_GRAPH_REMOTE_CACHE"] == "0"
def compile(kernel): pass
"#,
    );
    run_with(
        &project,
        ("TORCHINDUCTOR_FX_GRAPH_REMOTE_CACHE", "1"),
        "owner-killed --start fork -s a.py",
    )
    .gives(0, "pass");
}

fn pythons_forkserver_has_loaded_the_subject() {
    let project = project();
    project.case("pool", "parent: start-pool 1; parent: submit sub; parent: collect");
    let ran = project.run("compile-in-child pool.toml -s gate.py,fault=pool");
    ran.gives(1, "deadlock pass deadlock deadlock pass deadlock")
        .says("start the child with spawn;");
}

fn a_fault_that_never_fired_is_no_run() {
    let project = project();
    project.case("kill", "parent: race sub; parent: start writer; writer: kill-while-writing sub");
    project.case("delete", "parent: compile sub; parent: delete-while-writing sub");
    let ran =
        project.run("kill.toml delete.toml --start spawn --repeat 2 -s cached.py,cache=in-place");
    ran.gives(2, "skipped skipped").says("never fired").omits("confidence");
    assert_eq!((&ran.first()["runs"], &ran.first()["unfired"]), (&0.into(), &2.into()));
    // A second thread's write would have the child killed before its compile could fail.
    project.case("other", "parent: keep-compiling sub; parent: start child; child: kill-while-writing empty; parent: stop-compiling");
    project.run("other.toml --start spawn -s sound.py").gives(2, "skipped").says("second thread");
}

fn no_failure_of_a_worker_or_thread_is_dropped() {
    let project = project();
    for steps in [
        "parent: start-pool 2; parent: submit sub; parent: exit",
        "parent: start-pool 2; parent: submit sub; parent: kill",
        "parent: start-pool 2; parent: hot-swap sub",
        "parent: start-pool 2; parent: hot-swap sub; parent: release",
        "parent: start child; child: keep-compiling sub; child: exit-now",
        "parent: start child; child: keep-compiling sub; child: kill",
    ] {
        let ran = project
            .case("case", steps)
            .run("case.toml --start fork --repeat 3 -s gate.py,fault=forked");
        assert_eq!(
            ran.gives(1, "error").says("RuntimeError: old").first()["failures"],
            3,
            "{steps}"
        );
    }
    project.case("late", "parent: keep-compiling sub; parent: start child; parent: exit-now");
    project.run("late.toml --start fork --repeat 3 -s gate.py,fault=after-fork").gives(1, "error");
}

fn forkchecks_own_kills_are_no_finding() {
    let project = project();
    project.case("cases/deleted", "parent: delete-while-writing sub; parent: run sub");
    project.case(
        "cases/with-child",
        "parent: start child; parent: kill-while-writing sub; child: compile sub",
    );
    project.case("cases/twice", "parent: start-pool 1; parent: submit sub; parent: kill-worker; parent: kill-worker; parent: collect");
    project
        .run("cases --repeat 2 -s sound.py -s wasmtime,parallel=false")
        .gives(0, &["pass"; 18].join(" "));
}

fn a_worse_rate_is_a_regression() {
    let project = project();
    let compare = |old: f64, new: f64| {
        let sides = format!("gate.py,fault=forked,rate={old} gate.py,fault=forked,rate={new}");
        project.forkcheck(&format!("compare {sides} fork-mid-compile --start fork --repeat 12"))
    };
    compare(0.1, 1.0).exits(1).says("1 regression");
    compare(1.0, 1.0).exits(0).omits("regression");
}

fn another_cause_is_news() {
    let (project, line) = (project(), "compile-in-child --start fork -s gate.py,fault=forked");
    project.run(&format!("{line} --accept")).gives(0, "error");
    let file = project.read("forkcheck.toml");
    assert!(
        file.contains(r#"cause = "child, compile sub: RuntimeError: old in <path>, process #""#),
        "{file}"
    );
    // The path and the process are others now.
    project.run(line).gives(0, "error");
    let ran = run_with(&project, ("MESSAGE", "new"), line);
    ran.gives(1, "error").says("its cause is new").omits("RuntimeError: old");
    project.write("stored.json", ran.json.to_string()).forkcheck("report stored.json").exits(1);
    run_with(&project, ("MESSAGE", "new"), &format!("{line} --accept"))
        .says("1 known finding added, 1 removed");
    // An entry of the first release has no cause, and covers any.
    project.write(
        "forkcheck.toml",
        String::from_iter(file.split_inclusive('\n').filter(|line| !line.starts_with("cause"))),
    );
    run_with(&project, ("MESSAGE", "new"), &format!("{line} --accept"))
        .gives(0, "error")
        .says("0 known findings added");
}

fn a_cause_is_the_same_with_and_without_stacks() {
    let (project, line) = (Project::new(), "worker-pool --start fork -s wasmtime");
    project.run(&format!("{line} --accept")).gives(0, "deadlock");
    let file = project.read("forkcheck.toml");
    assert!(file.contains(r#"cause = "worker, submit sub: deadlock @ rayon"#), "{file}");
    project.run(&format!("{line} --no-trace")).gives(0, "deadlock");
    project
        .write("forkcheck.toml", file.replace("@ rayon", "@ another"))
        .run(line)
        .gives(1, "deadlock");
}

fn two_spellings_of_one_python_are_one_subject() {
    let project = project();
    for name in ["one", "other"] {
        project
            .finish(&mut project.command_of("python3", &format!("-m venv --without-pip {name}")))
            .exits(0);
    }
    symlink("one", project.path("link")).unwrap();
    let run = |pythons: &[&str], flags| {
        let subjects =
            pythons.iter().map(|python| format!(" -s gate.py,fault=forked,python={python}"));
        project
            .run(&format!("compile-in-child --start fork {flags}{}", String::from_iter(subjects)))
    };
    run(&["one", "one/bin/python3"], "--accept").gives(0, "error");
    run(&[&project.path("link/bin/python").display().to_string()], "").gives(0, "error");
    run(&["other"], "").gives(1, "error");
}

fn each_distinct_failure_is_shown_and_stored() {
    let (project, line) =
        (project(), "fork-mid-compile --start fork --repeat 30 -s gate.py,fault=forked");
    run_with(&project, ("MESSAGE", "first"), &format!("{line} --accept")).gives(0, "error");
    let ran = run_with(&project, ("MESSAGE", "first|second"), line);
    ran.gives(1, "error")
        .says("RuntimeError: first")
        .says("RuntimeError: second")
        .says("with another cause");
    let again = project
        .write("stored.json", ran.json.to_string())
        .forkcheck("report stored.json --json report.json");
    assert_eq!(again.exits(1).first(), ran.first());
    run_with(&project, ("MESSAGE", "first|second"), &format!("{line} --accept"))
        .exits(0)
        .says("1 known finding added");
}

fn a_control_that_fails_only_at_the_side_has_found_a_fault() {
    let project = project();
    let run = |line: &str| project.run(&format!("--start spawn --timeout 3s {line}"));
    run("compile-in-child -s gate.py,fault=exit")
        .gives(1, "crash")
        .at("control", "exit")
        .omits("remedy");
    run("compile-after-parent -s gate.py,fault=slow-exit").gives(1, "timeout").at("parent", "exit");
    run("saved-artifact -s gate.py,fault=dump").gives(1, "error").says("cannot pickle this");
    run("worker-pool -s gate.py,fault=dump-crash").gives(1, "crash");
    run("saved-artifact -s gate.py,fault=load").gives(1, "error").says("cannot unpickle this");
}

fn a_remedy_needs_its_cause() {
    let project = project();
    // The fork loses a thread, but the hang has nothing to do with that.
    for starts in ["--start fork", "--start fork,spawn"] {
        project
            .run(&format!("compile-after-parent {starts} -s gate.py,fault=second-process"))
            .exits(1)
            .omits("remedy");
    }
    let run = |line: &str| project.run(&format!("--start spawn --repeat 8 --seed 1 {line}"));
    run("writer-killed -s cached.py,cache=stale-lock").gives(1, "deadlock").omits("remedy");
    run("shared-cache-race -s gate.py,fault=mkdir")
        .gives(1, "error")
        .says("FileExistsError")
        .omits("remedy");
    run("writer-killed -s cached.py,cache=in-place")
        .exits(1)
        .says("remedy: write each entry under a private name");
}

fn a_low_limit_on_processes_is_not_blamed_on_the_subject() {
    let project = Project::new();
    // The limit does not bind root, so root runs the program as a user that has no other process.
    let is_root = project.path("tmp").metadata().unwrap().uid() == 0;
    std::fs::copy(PROGRAM, project.path("forkcheck")).unwrap();
    for folder in ["", "tmp"] {
        std::fs::set_permissions(project.path(folder), PermissionsExt::from_mode(0o777)).unwrap();
    }
    for limit in 1..if is_root { 9 } else { 2 } {
        let run = "./forkcheck run worker-pool grandchild -j 2 -s wasmtime,parallel=false";
        let mut command =
            project.command_of("bash", &format!("-c 'ulimit -u {limit}; exec {run}'"));
        if is_root {
            command.uid(61_234).gid(61_234);
        }
        project
            .finish(&mut command)
            .exits(2)
            .says("ulimit -u")
            .omits("panicked at harness")
            .omits("\nerror  ")
            .omits("\ncrash  ");
    }
}

fn a_threads_name_keeps_its_colon() {
    let project = Project::new();
    project.write(
        "a.py",
        r#"
import ctypes, threading, time
def poll():
    ctypes.CDLL(None).prctl(15, b"pool:worker:1")
    while True:
        time.sleep(0.01)
threading.Thread(target=poll, daemon=True).start()
time.sleep(60)
"#,
    );
    let ran = project.forkcheck("watch --timeout 6s --json report.json -- python3 a.py");
    assert!(ran.first()["detail"].as_str().unwrap().contains("pool:worker:1"), "{ran:?}");
}
