//! One table of hangs and crashes, through every command that judges processes.

use crate::explore::python;
use crate::plugin;
use crate::project::{Project, Ran};

crate::tests! {
    each_difference_in_the_table_is_a_policy;
    run_judges_as_the_table_says: "python3", "speed";
    explore_judges_as_the_table_says: "python3", "speed";
    sweep_judges_as_the_table_says: "python3", "speed";
    watch_judges_as_the_table_says: "python3", "speed";
    the_plugin_judges_as_the_table_says: "pytest", "speed";
}

/// An ending of `endings.py`; what `run`, `explore`, `sweep`, `watch` and the plugin make of it; and
/// the field of `Policy` by which those differ. After a `+` stands what is told beside the verdict.
#[rustfmt::skip]
const TABLE: [(&str, [&str; 5], &str); 9] = [
    ("none",                    ["pass",        "pass",        "pass",     "pass",         "pass"],       ""),
    ("top-deadlocks",           ["deadlock",    "deadlock",    "deadlock", "deadlock",     "deadlock"],   ""),
    ("awaited-child-deadlocks", ["deadlock",    "deadlock",    "deadlock", "deadlock",     "deadlock"],   ""),
    ("top-crashes",             ["crash",       "crash",       "crash",    "crash",        "crash"],      ""),
    // The plugin has no time limit of its own, and the loop ends after 5 s.
    ("top-polls",               ["timeout",     "timeout",     "timeout",  "timeout",      "pass"],       "blocked_top"),
    ("top-is-killed",           ["crash",       "crash",       "error",    "crash",        "crash"],      "killed_top"),
    ("ignored-child-deadlocks", ["pass",        "pass",        "deadlock", "pass+warning", "pass+warning"], "stuck_child"),
    ("child-crashes",           ["pass+hazard", "pass+hazard", "crash",    "pass+crash",   "pass+crash"], "crashed_child"),
    // `watch` gives that same loop the time to end.
    ("child-polls-on",          ["leak",        "pass",        "timeout",  "pass",         "pass+leak"],  "leftover_child"),
];

fn each_difference_in_the_table_is_a_policy() {
    let source = include_str!("../../src/supervise/policy.rs");
    let manual = include_str!("../../../docs/architecture.md");
    for (ending, results, field) in TABLE {
        assert_eq!(results.iter().all(|it| *it == results[0]), field.is_empty(), "{ending}");
        let is_named =
            source.contains(&format!("pub {field}:")) && manual.contains(&format!("| `{field}`"));
        assert!(field.is_empty() || is_named, "{field}");
    }
}

/// `judge` runs one ending in a project that has `endings.py`.
fn check_column(column: usize, judge: impl Fn(&Project, &str) -> String) {
    let got =
        TABLE.map(|(ending, ..)| (ending, judge(&plugin::with_fixture("endings.py"), ending)));
    assert_eq!(got, TABLE.map(|(ending, results, _)| (ending, results[column].to_owned())));
}

/// The verdicts of a command's report, and whether it has a hazard or a warning about a child.
fn verdicts(project: &Project, ending: &str, line: &str) -> String {
    let ran: Ran = project.finish(project.command(line).env("ENDING", ending));
    let list = |value: &serde_json::Value| value.as_array().cloned().unwrap_or_default();
    let results = list(&ran.json["results"]);
    let mut words = Vec::from_iter(results.iter().map(|it| it["verdict"].as_str().unwrap()));
    assert!(!words.is_empty(), "{ran:?}");
    let hazards = list(&ran.first()["hazards"]);
    words.extend(hazards.iter().any(|it| it.to_string().contains("helper")).then_some("hazard"));
    words.extend((!list(&ran.json["warnings"]).is_empty()).then_some("warning"));
    words.join("+")
}

fn run_judges_as_the_table_says() {
    let line =
        "run compile-after-parent --start fork -s endings.py --timeout 4s --json report.json";
    check_column(0, |project, ending| verdicts(project, ending, line));
}

fn explore_judges_as_the_table_says() {
    let flags = "--faults race --depth bounded -j 1 --timeout 4s --budget 5m --json report.json";
    let line = format!("explore {flags} -- {} -S endings.py rank {{cache}}", python());
    check_column(1, |project, ending| verdicts(project, ending, &line));
}

fn sweep_judges_as_the_table_says() {
    let line = format!("sweep --timeout 3s --json report.json -- {} endings.py swept", python());
    check_column(2, |project, ending| verdicts(project, ending, &line));
}

fn watch_judges_as_the_table_says() {
    let line = format!("watch --timeout 4s --json report.json -- {} endings.py alone", python());
    check_column(3, |project, ending| verdicts(project, ending, &line));
}

fn the_plugin_judges_as_the_table_says() {
    check_column(4, |project, ending| {
        let line = "--forkcheck --forkcheck-patience 1s endings.py";
        let ran =
            plugin::finish(project, plugin::command(project, "pytest", line).env("ENDING", ending));
        let says = |text: &str| ran.out.contains(text) || ran.err.contains(text);
        let verdict = match ran.code {
            Some(0) if says("crash: ") => "pass+crash",
            Some(0) if says("leak: ") => "pass+leak",
            Some(0) if says("seems to hang") => "pass+warning",
            Some(0) => "pass",
            Some(1) if says("deadlock: ") => "deadlock",
            // A signal has ended pytest.
            None => "crash",
            _ => panic!("{ran:?}"),
        };
        verdict.to_owned()
    });
}
