//! `forkcheck compare` and `forkcheck bisect`.

use serde_json::json;

use crate::project::{Project, Ran, fixture};

crate::tests! {
    each_kind_of_change_is_told_apart: "python3", "speed";
    a_report_stands_against_a_subject_or_a_report: "python3";
    a_racy_difference_is_run_again: "python3", "speed";
    luck_in_two_reports_is_no_change;
    what_the_old_release_left_is_tried: "python3", "speed";
    tritons_regression_is_named: "triton@3.1.0", "triton@3.2.0";
    tritons_fix_is_named: "time";
    a_projects_command_runs_on_each_release: "time";
    nvrtcs_regression_is_named: "nvrtc@12.9.86", "nvrtc@13.5.79", "speed";
    bisect_steps_over_a_release_that_does_not_install: "network";
    bisect_refuses_what_has_no_range;
}

const CASE: &str = "compile-after-parent --start fork";

fn faulty(fault: &str) -> String {
    format!("{},fault={fault}", fixture("faulty.py"))
}

fn compare(project: &Project, line: &str) -> Ran {
    project.forkcheck(&format!("compare {line} --json report.json"))
}

/// The exit status, and the change of each case that ran on a side.
#[track_caller]
fn finds(ran: &Ran, code: i32, changes: &str) {
    let all =
        ran.json["changes"].as_array().unwrap().iter().map(|one| one["change"].as_str().unwrap());
    assert_eq!(
        Vec::from_iter(all.filter(|change| *change != "uncompared")).join(" "),
        changes,
        "{ran:?}"
    );
    ran.exits(code);
}

fn each_kind_of_change_is_told_apart() {
    let between =
        |old, new| compare(&Project::new(), &format!("{} {} {CASE}", faulty(old), faulty(new)));
    finds(between("none", "error").says("pass -> error").says("planted"), 1, "regression");
    finds(between("error", "none").says("1 fix"), 0, "fix");
    finds(between("error", "crash").says("1 changed fault"), 0, "changed");
    finds(&between("error", "error"), 0, "same");
    finds(between("error", "broken").says("the control failed").omits("1 fix"), 2, "lost");
    let absent =
        compare(&Project::new(), &format!("{} triton,python=/bin/false {CASE}", faulty("error")));
    finds(absent.says("nothing was compared"), 2, "lost");
}

fn a_report_stands_against_a_subject_or_a_report() {
    let project = Project::new();
    project.forkcheck(&format!("run {CASE} owner-killed -s {} --json old.json", faulty("none")));
    project.forkcheck(&format!("run {CASE} grandchild -s {} --json new.json", faulty("error")));
    finds(&compare(&project, "old.json new.json"), 1, "regression lost new");
    finds(&compare(&project, "new.json old.json"), 0, "fix lost");
    finds(&compare(&project, "old.json new.json compile-after-parent"), 1, "regression");
    finds(&compare(&project, &format!("old.json {}", faulty("crash"))), 1, "regression same");
    project.case("in/own", "parent: start child; child: compile sub");
    project
        .forkcheck(&format!("run in/own.toml --start fork -s {} --json own.json", faulty("none")));
    project.write("forkcheck.toml", "[defaults]\nstart = 'spawn'\ntags = ['gpu']");
    finds(&compare(&project, &format!("own.json {}", faulty("error"))), 1, "regression");
    std::fs::remove_file(project.path("in/own.toml")).unwrap();
    compare(&project, &format!("own.json {}", faulty("error")))
        .exits(2)
        .says("`own`, which is not found");
    compare(&project, "old.json absent.json").exits(2).says("cannot read absent.json");
}

fn a_racy_difference_is_run_again() {
    let project = Project::new();
    project
        .write("racy.toml", "racy = true\nsteps = ['parent: start child', 'child: compile sub']");
    let ran = compare(
        &project,
        &format!("{} {} racy.toml --start fork --repeat 2", faulty("none"), faulty("error")),
    );
    finds(ran.says("pass (0 of 8 runs failed) -> error (8 of 8 runs failed)"), 1, "regression");
    let ran = compare(&project, &format!("{0} {0} racy.toml --start fork", faulty("sometimes")));
    finds(&ran, 0, "same");
}

fn luck_in_two_reports_is_no_change() {
    let project = Project::new();
    for (file, verdict, failures) in
        [("clean", "pass", 0), ("once", "crash", 1), ("often", "crash", 9)]
    {
        let result = json!({"subject": file, "case": "c", "start": "fork", "verdict": verdict, "racy": true, "runs": 20, "failures": failures});
        project
            .write(&format!("{file}.json"), json!({"format": 1, "results": [result]}).to_string());
    }
    finds(&compare(&project, "clean.json once.json"), 0, "unconfirmed");
    finds(&compare(&project, "once.json clean.json"), 0, "unconfirmed");
    finds(&compare(&project, "clean.json often.json"), 1, "regression");
}

fn what_the_old_release_left_is_tried() {
    let (project, adapter) = (Project::new(), fixture("cached.py"));
    let upgrade = |kind| {
        compare(
            &project,
            &format!(
                "{adapter},cache={kind},version=1 {adapter},cache={kind},version=2 owner-killed --start fork"
            ),
        )
    };
    finds(&upgrade("sound"), 0, "same same same");
    let line = format!("{adapter},cache=sound {adapter},cache=sound,version=2 --tag gpu");
    compare(&project, &line).exits(2).says("nothing was compared");
    // Its cache's key lacks the version.
    finds(
        upgrade("unchecked").says("old-cache (spawn): pass -> wrong-result"),
        1,
        "regression same same",
    );

    let release = |folder: &str, version: u8, format: u8| {
        let text = format!(
            "__version__ = '{version}'\ndef target(options): return 'any'\ndef compile(kernel): return 7\ndef run(a): return a\n\
             def dump(a): return bytes([a + {format}])\ndef load(data): return data[0] - {format}"
        );
        project.write(&format!("{folder}/a.py"), text);
    };
    release("old", 1, 1);
    release("honest", 2, 2);
    release("silent", 1, 2);
    finds(&compare(&project, "old/a.py honest/a.py owner-killed --start fork"), 0, "same same");
    let ran = compare(&project, "old/a.py silent/a.py owner-killed --start fork");
    finds(ran.says("old-artifact (spawn): pass -> wrong-result"), 1, "regression same");
}

fn tritons_regression_is_named() {
    let worse =
        compare(&Project::new(), "triton@3.2.0 triton@3.1.0 release-inherited --start fork");
    finds(
        worse.says("release-inherited (fork): pass -> deadlock").says("StdThreadPool"),
        1,
        "regression same same",
    );
}

fn tritons_fix_is_named() {
    let better =
        compare(&Project::new(), "triton@3.1.0 triton@3.2.0 release-inherited --start fork");
    finds(better.says("release-inherited (fork): deadlock -> pass"), 0, "fix same same");
}

fn a_projects_command_runs_on_each_release() {
    let project = Project::new();
    let program = "import importlib.metadata, os\n\
                   if importlib.metadata.version('triton') == '3.1.0': os.abort()";
    let config = "[defaults]\ntags = ['gpu']\n[[command]]\nrun = 'python3 app.py'";
    project.write("app.py", program).write("forkcheck.toml", config);
    let ran = compare(&project, "triton@3.2.0 triton@3.1.0");
    ran.exits(1).says("watch of `python3 app.py`: pass -> crash");
}

fn nvrtcs_regression_is_named() {
    let line = "nvrtc@12.9.86,flag=--pch nvrtc@13.5.79,flag=--pch child-exits-normally";
    finds(
        compare(&Project::new(), line).says("invalid PCH directory"),
        1,
        "regression same same same",
    );
}

fn bisect_steps_over_a_release_that_does_not_install() {
    let project = Project::new();
    project.write("wheels/nvidia_cuda_nvrtc-13.0.1-py3-none-any.whl", "no archive");
    let line = "bisect child-exits-normally -s nvrtc,flag=--pch --from 13.0.88 --to 12.9.86 --start fork --json report.json";
    let mut command = project.command(line);
    let ran = project.finish(
        command
            .envs(["PIP_FIND_LINKS", "UV_FIND_LINKS"].map(|name| (name, project.path("wheels")))),
    );
    ran.exits(0).says("nvrtc@13.0.1: stepped over: cannot install").says("pass -> error");
    assert_eq!(
        (&ran.json["before"], &ran.json["untested"]),
        (&json!("12.9.86"), &json!(["13.0.1"]))
    );
}

fn bisect_refuses_what_has_no_range() {
    for (line, cause) in [
        ("-s wasmtime --from 1", "has no releases"),
        ("-s triton@3.1.0 --from 3.0.0", "without a version"),
        ("-s triton --from 2.0.0", "3.0.0 or later"),
        ("-s triton --from 3.0.0 --to latest", "not a version"),
    ] {
        Project::new().forkcheck(&format!("bisect grandchild {line}")).exits(2).says(cause);
    }
}
