//! Each verdict, exit status and start, on planted faults.

use crate::project::{PROGRAM, Project, fixture};

crate::tests! {
    leaving_early_is_an_error_even_with_status_zero: "python3";
    a_bad_status_at_exit_is_an_error: "python3";
    an_exception_is_an_error_and_its_text_stays_text: "python3";
    a_wrong_number_is_named: "python3";
    results_that_always_differ_are_broken: "python3";
    an_adapter_that_cannot_load_is_broken: "python3";
    any_signal_is_a_crash: "python3";
    the_death_of_an_idle_parent_counts: "python3";
    a_daemon_is_a_leak_and_an_obedient_helper_is_not: "python3";
    junk_output_breaks_nothing: "python3";
    junk_on_the_channel_is_an_error: "python3";
    repeats_count_failures: "python3";
    each_start_is_real: "python3";
    caches_point_into_the_scratch_folder: "python3";
    a_subject_that_reaps_its_children_passes: "python3";
    absence_is_skipped_unless_required: "python3";
    a_replay_command_replays: "python3";
    gpu_cases_are_skipped_without_one_unless_required;
    an_error_under_try_is_a_warning: "python3";
    a_file_like_a_builtin_kernel_is_held_to_its_reference;
    the_report_records_what_ran;
    colour_only_where_it_is_wanted;
}

const BOTH_WAYS: [&str; 2] = ["", "--no-trace"];

fn leaving_early_is_an_error_even_with_status_zero() {
    for mode in BOTH_WAYS {
        let ran = Project::new().planted(&format!("fault=exit_zero {mode}"));
        ran.gives(1, "error").at("child", "compile dot").says("status 0 before it was told to");
    }
    Project::new().planted("fault=system_exit").gives(1, "error").says("SystemExit");
}

fn a_bad_status_at_exit_is_an_error() {
    for mode in BOTH_WAYS {
        let subject = fixture("planted.py") + ",fault=exit_three_at_exit";
        let line =
            format!("child-exits-normally compile-after-parent --start fork -s {subject} {mode}");
        Project::new().run(&line).gives(1, "error pass").at("child", "exit").says("status 3");
    }
}

fn an_exception_is_an_error_and_its_text_stays_text() {
    let ran = Project::new().planted("fault=raises");
    ran.gives(1, "error").says("ValueError: planted \\u{1b}[2J").says("in raises").omits("\x1b");
}

fn a_wrong_number_is_named() {
    let ran = Project::new().planted("fault=wrong_number");
    ran.gives(1, "wrong-result")
        .at("child", "run dot")
        .says("[\"values\"][1] is 1, and should be 0");
}

fn results_that_always_differ_are_broken() {
    Project::new()
        .planted("first=own_pid")
        .gives(2, "broken")
        .says("differ between clean processes");
}

fn an_adapter_that_cannot_load_is_broken() {
    for (source, cause) in [
        ("import no_such_module", "No module named 'no_such_module'"),
        ("def compile(:", "SyntaxError"),
        ("import os; os._exit(0)", "status 0"),
        ("x = 1", "no function `compile(kernel)`"),
        ("def compile(k): pass\ndef run(a): return object()", "not a JSON value"),
    ] {
        let project = Project::new();
        let ran = project.write("bad.py", source).run("compile-in-child -s bad.py");
        ran.gives(2, "broken broken broken").says(cause);
    }
}

fn any_signal_is_a_crash() {
    for (fault, signal) in
        [("terminate", "SIGTERM"), ("realtime_signal", "SIGRTMIN+3"), ("kill_group", "SIGKILL")]
    {
        for mode in BOTH_WAYS {
            Project::new().planted(&format!("fault={fault} {mode}")).gives(1, "crash").says(signal);
        }
    }
}

fn the_death_of_an_idle_parent_counts() {
    let ran = Project::new().planted("fault=kill_parent");
    ran.gives(1, "crash").at("parent", "compile dot").says("parent crashed during child's step 4");
}

fn a_daemon_is_a_leak_and_an_obedient_helper_is_not() {
    let planted = fixture("planted.py");
    for mode in BOTH_WAYS {
        let subjects = format!("-s {planted},first=daemon -s {planted},first=obedient_helper");
        let ran = Project::new().run(&format!("owner-killed --start fork {subjects} {mode}"));
        ran.gives(1, "leak pass").at("parent", "compile sub").says("`sleep 120`");
    }
}

fn junk_output_breaks_nothing() {
    let project = Project::new();
    let ran = project.planted("first=junk,fault=junk+raises");
    ran.gives(1, "error").says("ValueError").omits("\x1b");
    assert!(ran.out.len() + ran.json.to_string().len() < 50_000);
    project.planted("fault=endless_output --timeout 2s").gives(1, "timeout");
}

fn junk_on_the_channel_is_an_error() {
    let project = Project::new();
    project.planted("fault=scribble").gives(1, "error").says("over the limit of 16 MiB");
}

fn repeats_count_failures() {
    let ran = Project::new().planted("fault=every_other,counter=count --repeat 5 -j 1");
    ran.gives(1, "error").says("2 of 5 runs");
    assert_eq!((&ran.first()["runs"], &ran.first()["failures"]), (&5.into(), &2.into()));
}

fn each_start_is_real() {
    let adapter = r#"
import os, sys
first = None
def compile(kernel):
    global first
    if kernel.name == "dot":
        stat = open("/proc/self/stat").read().split()
        forked_without_exec = bool(int(stat[8]) & 0x40)
        same_parent = open("parent").read() == str(os.getppid())
        with open("seen", "w") as seen:
            print(first is not None, forked_without_exec, same_parent, file=seen)
    elif kernel.variant == 0:
        first = os.getpid()
        with open("parent", "w") as file:
            file.write(str(first))
"#;
    // Whether the child has its parent's state, is a fork, and is that parent's own child.
    for (start, seen) in [
        ("fork", "True True True"),
        ("spawn", "False False True"),
        ("forkserver", "False True False"),
    ] {
        let project = Project::new();
        let ran = project
            .write("a.py", adapter)
            .run(&format!("compile-after-parent -s a.py --start {start}"));
        ran.gives(0, "pass").says("results were not checked");
        assert_eq!(project.await_file("seen").trim(), seen, "{start}");
    }
}

fn caches_point_into_the_scratch_folder() {
    let adapter = r#"
import gc, os
cache = os.environ["FORKCHECK_CACHE_DIR"]
for name in "TRITON_CACHE_DIR", "NUMBA_CACHE_DIR", "CUDA_CACHE_PATH", "XDG_CACHE_HOME":
    assert os.environ[name].startswith(cache + "/"), name
assert os.environ["INHERITED"] == "yes"
def compile(kernel):
    assert kernel.options == {"a": "b c"} and not gc.isenabled()
    assert os.listdir(cache) == [], "not fresh, or not deleted"
    open(cache + "/entry", "w").close()
"#;
    let project = Project::new();
    project.write("a.py", adapter);
    let mut command = project.command("run release-inherited -s 'a.py,a=b c' --json report.json");
    command.env("INHERITED", "yes").env("TRITON_CACHE_DIR", "/nonexistent");
    project.finish(&mut command).gives(0, "pass pass pass");
}

fn a_subject_that_reaps_its_children_passes() {
    Project::new().planted("first=ignore_children").gives(0, "pass");
}

fn absence_is_skipped_unless_required() {
    let project = Project::new();
    let mut venv = project.command_of("python3", "-m venv --without-pip empty");
    assert!(venv.status().unwrap().success());
    let line = "run-inherited -s triton,python=empty/bin/python";
    project.run(line).gives(2, "skipped").says("nothing ran").says("triton@");
    project.run(&format!("{line} -s wasmtime")).gives(0, "skipped pass");
    project.run(&format!("{line} -s wasmtime --require triton")).gives(2, "broken pass");
    let mut command = project.command(&format!("run {line} -s wasmtime --json report.json"));
    project.finish(command.env("FORKCHECK_REQUIRE", "nvrtc,triton")).gives(2, "broken pass");
    project
        .finish(command.env("FORKCHECK_REQUIRE", "tritno"))
        .gives(2, "")
        .says("did you mean `triton`?");
}

fn a_replay_command_replays() {
    let project = Project::new();
    project.write("it's é/$a.py", std::fs::read(fixture("planted.py")).unwrap());
    project.case("my cases/one; two", "parent: start child; child: compile sub");
    let ran = project.run(r#"'my cases' -s "it's é/\$a.py,fault=raises""#);
    ran.gives(1, "error pass error").says("passes with spawn");
    let replay = ran.out.lines().find_map(|line| line.strip_prefix("  replay: forkcheck")).unwrap();
    let mut shell = project.command_of("sh", "-c");
    project.finish(shell.arg(format!("'{PROGRAM}' {replay} --json report.json"))).gives(1, "error");
}

fn gpu_cases_are_skipped_without_one_unless_required() {
    let (project, cases) = (Project::new(), "inherited-context run-inherited");
    project.run(cases).gives(0, "skipped pass").says("GPU");
    project.run(&format!("{cases} --require all")).gives(0, "skipped pass");
    project
        .run(&format!("{cases} --require gpu"))
        .gives(2, "broken pass")
        .says("a GPU is required");
}

fn an_error_under_try_is_a_warning() {
    let project = Project::new();
    project.write("a.py", "import os\nPID = os.getpid()\ndef compile(k): pass\ndef run(a): assert os.getpid() == PID, 'forked'");
    project.case(
        "tries",
        "parent: compile sub; parent: start child; child: try run sub; parent: run sub",
    );
    project
        .run("tries.toml --start fork -s a.py")
        .gives(0, "pass")
        .says("`try run sub` gave AssertionError: forked");
}

fn a_file_like_a_builtin_kernel_is_held_to_its_reference() {
    let (project, source) = (Project::new(), forkcheck_kernels::find("sub").unwrap().wat);
    project.write(
        "own.toml",
        "steps = ['parent: compile k', 'parent: run k']\n[kernels.k]\nfile = 'k.wat'\nlike = 'sub'",
    );
    project.write("k.wat", source).run("own.toml --start spawn").gives(0, "pass");
    project
        .write("k.wat", source.replace("777", "778"))
        .run("own.toml --start spawn")
        .gives(1, "wrong-result");
}

fn the_report_records_what_ran() {
    let ran = Project::new().run("run-inherited");
    ran.gives(0, "pass");
    assert_eq!(ran.json["format"], 1);
    assert!(ran.json["subjects"][0]["version"].as_str().unwrap().starts_with("Wasmtime 48."));
    assert!(ran.json["machine"]["kernel"].is_string() && ran.json["machine"]["libc"].is_string());
    for (field, value) in [("subject", "wasmtime"), ("case", "run-inherited"), ("start", "fork")] {
        assert_eq!(ran.first()[field], value);
    }
    assert_eq!(ran.first()["results_checked"], true);
    let piped = Project::new().forkcheck("run run-inherited --json -");
    assert_eq!(serde_json::from_str::<serde_json::Value>(&piped.out).unwrap()["format"], 1);
}

fn colour_only_where_it_is_wanted() {
    let project = Project::new();
    let mut command = project.command("run run-inherited");
    project.finish(command.env_remove("NO_COLOR")).says("[pass] wasmtime").omits("\x1b");
    project.finish(command.env("CLICOLOR_FORCE", "1")).says("\x1b[");
    project.finish(command.env("NO_COLOR", "1")).omits("\x1b");
}
