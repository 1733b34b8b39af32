//! The whole text of every report, help page and input error. `cargo insta review` shows a change.

use serde_json::{Value, json};

use crate::project::{Project, Ran, fixture};

crate::tests! {
    every_form_of_a_stored_report;
    a_stored_report_is_written_back_unchanged;
    a_comparison_of_stored_reports;
    live_runs: "python3", "speed";
    a_watched_command;
    a_sweep: "python3", "speed";
    shard_plans;
    help_and_lists;
    errors_in_case_files;
    errors_in_arguments;
    errors_in_the_project_file;
}

/// What differs between two live runs, or between two machines, and what is shown in its place.
const REDACTIONS: [(&str, &str); 13] = [
    (r"\b\d+ ms\b|\b\d+\.\d s\b", "[time]"),
    (r#""seconds": [0-9.e-]+"#, r#""seconds": "[time]""#),
    (r"(Python \S+, )?glibc \S+, Linux \S+", "[versions]"),
    (r"process \d+", "process [id]"),
    (r#""(pid|tid)": \d+"#, r#""$1": "[id]""#),
    (r#""(kernel|libc|driver|path|python)": ("[^"]*"|null)"#, r#""$1": "[local]""#),
    (r#"(?s)"gpus": \[.*?\]"#, r#""gpus": "[local]""#),
    (r#"(?ms)^( {8}"stacks": )\[$.*?^ {8}\]"#, r#"$1"[local]""#),
    (r#"(?ms)^( {6}"holder": )\{$.*?^ {6}\}"#, r#"$1"[local]""#),
    (r#"(?ms)^( {6}"stacks": )\[$.*?^ {6}\]"#, r#"$1"[local]""#),
    (r#"(?ms)^( {8}"holder": )\{$.*?^ {8}\}"#, r#"$1"[local]""#),
    // Native frames depend on the build of Python, and so does the width of their column.
    (r"(?m)^    \S+ +(libc\.so|libpython|python)\S*\n", ""),
    (r"(?m)^(    \w+) +/project/", "$1  /project/"),
];

fn project_with(fixtures: &[&str]) -> Project {
    let project = Project::new();
    for name in fixtures {
        project.write(name, std::fs::read(fixture(name)).unwrap());
    }
    project
}

fn shown(line: &str, ran: &Ran) -> String {
    format!("$ forkcheck {line}\n{}{}[exit {}]\n", ran.out, ran.err, ran.code.unwrap())
}

/// Each command, with all that it printed and its exit status.
fn transcript(project: &Project, lines: &[&str]) -> String {
    let all = Vec::from_iter(lines.iter().map(|line| shown(line, &project.forkcheck(line))));
    all.join("\n").replace(project.path("").to_str().unwrap(), "/project/")
}

fn check(name: &str, text: &str) {
    insta::with_settings!({ prepend_module_to_snapshot => false, omit_expression => true }, {
        insta::assert_snapshot!(name, text);
    });
}

fn check_live(name: &str, text: &str) {
    insta::with_settings!({ filters => REDACTIONS.to_vec() }, { check(name, text) });
}

fn every_form_of_a_stored_report() {
    let project = project_with(&["every-verdict.json", "format-1.json"]);
    let line = "report every-verdict.json";
    check("report-text", &transcript(&project, &[line]));
    check("report-verbose", &transcript(&project, &[&format!("{line} -v")]));
    check("report-json", &project.forkcheck("report format-1.json --json -").out);
    check("report-junit", &project.forkcheck(&format!("{line} --junit -")).out);
    check("report-markdown", &project.forkcheck(&format!("{line} --markdown -")).out);
    let page = project.forkcheck(&format!("{line} --html -")).out;
    check("report-html", &page.replace("><", ">\n<"));

    let mut in_actions = project.command(line);
    in_actions.env("GITHUB_ACTIONS", "true").env_remove("GITHUB_STEP_SUMMARY");
    let printed = project.finish(&mut in_actions).out;
    let annotations = Vec::from_iter(printed.lines().filter(|line| line.starts_with("::")));
    check("report-annotations", &annotations.join("\n"));
}

fn a_stored_report_is_written_back_unchanged() {
    let project = project_with(&["every-verdict.json"]);
    let mut stored: Value = serde_json::from_str(&project.read("every-verdict.json")).unwrap();
    (stored["gaps"], stored["unfinished"]) = (json!([]), Value::Null);
    assert_eq!(project.forkcheck("report every-verdict.json --json report.json").json, stored);
}

fn a_comparison_of_stored_reports() {
    let project = project_with(&["every-verdict.json"]);
    let report: Value = serde_json::from_str(&project.read("every-verdict.json")).unwrap();
    let result = |verdict: &str, case: &str| {
        let all = report["results"].as_array().unwrap();
        let mut result = all.iter().find(|result| result["verdict"] == verdict).unwrap().clone();
        (result["subject"], result["case"]) = (json!("mine.py"), json!(case));
        (result["start"], result["timeline"]) = (json!("fork"), Value::Null);
        result
    };
    let changes = [
        ("breaks", ["pass", "wrong-result"]),
        ("mended", ["leak", "pass"]),
        ("differs", ["leak", "wrong-result"]),
        ("lost", ["pass", "skipped"]),
        ("new", ["skipped", "leak"]),
        ("same", ["leak", "leak"]),
    ];
    for (side, file) in ["old.json", "new.json"].into_iter().enumerate() {
        let results = changes.map(|(case, verdicts)| result(verdicts[side], case));
        project.write(file, json!({ "format": 1, "results": results }).to_string());
    }
    check("compare-text", &transcript(&project, &["compare old.json new.json"]));
    check("compare-json", &project.forkcheck("compare old.json new.json --json -").out);
}

fn live_runs() {
    let project = project_with(&["planted.py", "cached.py"]);
    let faults = ["exit_zero", "wrong_number", "daemon", "terminate", "raises_in_thread"];
    let subjects = faults.map(|fault| format!("-s planted.py,fault={fault}")).join(" ");
    let lines = [
        &format!("run compile-after-parent --start fork,spawn -j 1 {subjects}"),
        "run cache-truncated writer-killed --start spawn -s cached.py,cache=in-place -j 1 \
         --repeat 4 --seed 1",
        "run owner-killed --start fork -s planted.py --json -",
    ];
    check_live("run", &transcript(&project, &lines));
}

fn a_watched_command() {
    let lines = [
        "watch --json - -- sh -c 'exit 3'",
        "watch -- sh -c 'setsid -f sleep 120'",
        "watch --no-trace --timeout 1s -- sleep 120",
    ];
    check_live("watch", &transcript(&Project::new(), &lines));
}

/// The ids are not redacted, as users store them in replay commands.
fn a_sweep() {
    let project = project_with(&["locks.py"]);
    let lines = [
        "sweep -s locks.py,own=second_of_two",
        "sweep -s locks.py,own=guarded_lock",
        "sweep -s locks.py,own=striped",
    ];
    check_live("sweep-text", &transcript(&project, &lines));
    let json = project.forkcheck("sweep -s locks.py,own=second_of_two --json -").out;
    check_live("sweep-json", &json.replace(project.path("").to_str().unwrap(), "/project/"));
}

/// Shards that two releases made of one run must still know each other by their plan.
fn shard_plans() {
    let project = Project::new();
    project.case("é \"x\"", "parent: release");
    let cases = "owner-killed 'é \"x\".toml' run-inherited -s wasmtime -s wasmtime,parallel=false";
    let plans = [1, 2].map(|index| {
        let report = project.run(&format!("{cases} --shard {index}/2")).json;
        let name = |r: &Value| format!("{} {} {}\n", r["subject"], r["case"], r["start"]);
        let results = String::from_iter(report["results"].as_array().unwrap().iter().map(name));
        format!("{}\n{results}", report["shard"])
    });
    check("shards", &plans.concat());
}

fn help_and_lists() {
    let commands = "run sweep compare bisect report watch attach precompile cotenant list doctor \
                    init cache completions";
    let pages = Vec::from_iter(commands.split(' ').map(|command| format!("{command} --help")));
    let lines = Vec::from_iter(["--help"].into_iter().chain(pages.iter().map(String::as_str)));
    check("help", &transcript(&Project::new(), &lines));

    let names = Vec::from_iter(forkcheck_cases::ALL.iter().map(|(name, _)| *name)).join(" ");
    check("list", &transcript(&Project::new(), &["list", &format!("list {names}")]));
}

fn errors_in_case_files() {
    let cases = [
        "compile sub",
        "a b: release",
        "parent:",
        "parent: compiel sub",
        "parent: xyzzy",
        "parent: exit now",
        "parent: release sub",
        "parent: compile",
        "parent: compile dto",
        "parent: compile lost.cu",
        "parent: compile sub variant -1",
        "parent: compile sub variants 0..99999",
        "parent: start",
        "parent: fork parent",
        "child: release",
        "parnet: release",
        "parent: exit; parent: release",
        "parent: kill-while-writing sub; parent: release",
        "parent: try exit",
        "parent: try compile dto",
        "parent: run sub",
        "parent: check sub",
        "parent: compile sub; parent: release; parent: save sub",
        "parent: load sub",
        "parent: rebuild sub",
        "parent: start-pool",
        "parent: start-pool 0",
        "parent: start-pool 40",
        "parent: start-pool 1; parent: start-pool 1",
        "parent: submit sub",
        "parent: hot-swap sub",
        "parent: await-swap sub",
        "parent: start-pool 1; parent: await-swap sub",
        "parent: call sub",
        "parent: collect",
        "parent: kill-worker",
        "parent: start-pool 1; parent: submit sub",
        "parent: hold",
        "parent: cotenant 100%",
        "parent: hold 1; parent: hold 1",
        "parent: let-go",
        "parent: stop-compiling",
        "parent: keep-compiling sub",
        "parent: keep-compiling sub; parent: keep-compiling dot",
        "parent: keep-compiling sub; parent: release",
        "parent: keep-compiling sub; parent: exit",
    ];
    let project = Project::new();
    let errors = cases.map(|steps| transcript(project.case("a", steps), &["list a.toml"]));
    let files = [
        "step = []",
        "steps = []",
        "steps = [“parent: release”]",
        "start = ['frok']\nsteps = ['parent: release']",
        "needs = ['gpus']\nsteps = ['parent: release']",
        "\0",
    ];
    let files = files.map(|text| transcript(project.write("a.toml", text), &["list a.toml"]));
    check("errors-in-cases", &[errors.join("\n"), files.join("\n")].join("\n"));
}

fn errors_in_arguments() {
    let lines = [
        "run release-inherted",
        "run --tag lifecycel",
        "run --start frok",
        "run run-inherited --start spawn",
        "run --timeout soon",
        "run --shard 4/3",
        "run --require nvrtc",
        "run -s tritno",
        "run -s xyzzy",
        "run -s triton==3.1.0",
        "run -s wasmtime@48",
        "run -s triton@2.3.1",
        "run -s nvrtc@10.0",
        "run -s jax@latest",
        "run -s wasmtime,parallel",
        "run -s wasmtime,paralel=false",
        "run -s wasmtime,parallel=flase",
        "run -s triton,target=metal",
        "run -s triton,target=cuda:80,target=cuda:90",
        "run -s triton,python=/nonexistent/python",
        "run -s numba,layer=opm",
        "run -s inductor,layer=omp",
        "run -s nvrtc,arch=90",
        "run -s nvrtc,library=/nonexistent/lib",
        "run -s nvrtc@12.9.86,library=/bin/sh",
        "run -s absent.py",
        "sweep -s wasmtime --site 12",
        "bisect owner-killed -s wasmtime --from 1",
        "report absent.json",
        "watch -- no-such-program",
        "cotenant --sms -1 -- true",
        "precompile /bin/sh -s wasmtime --out out",
    ];
    check("errors-in-arguments", &transcript(&Project::new(), &lines));
}

fn errors_in_the_project_file() {
    let known = "[[known]]\nsubject = 'a'\ncase = 'b'\nstart = 'fork'\nreason = ''\n";
    let files = [
        "subject = []",
        "subjects = ['wasmtime,paralel=false']",
        "cases = ['absent']",
        "[defaults]\nstart = 'frok'",
        "[defaults]\nrepeat = 0",
        "[defaults]\ndeny = 'hazard'",
        "[defaults]\nrequire = 'tritno'",
        &format!("{known}verdict = 'pass'"),
    ];
    let project = Project::new();
    let errors = files.map(|text| transcript(project.write("forkcheck.toml", text), &["run"]));
    check("errors-in-the-project-file", &errors.join("\n"));
}
