//! Python's frames as forkcheck reads them from memory, against what Python says itself.

use serde_json::{Value, json};

use crate::project::{Project, fixture};
use crate::pythons;

crate::tests! {
    frames_are_those_that_python_reports: "python3", "cc";
    frames_are_read_on_every_python: "time", "micromamba", "cc";
}

fn check_frames(python: &str, has_gil: bool) {
    let project = Project::new();
    let (script, native) = (fixture("frames.py"), project.library("native", &[]));
    // The main thread may be left waiting for the GIL, which is a timed wait.
    let ran = project
        .forkcheck(&format!("watch -v --json report.json --timeout 8s {python} {script} {native}"));
    let stacks = &ran.first()["stacks"];
    let frames = stacks[1]["python"].as_array().unwrap_or_else(|| panic!("{python}: {ran:?}"));
    let found = frames.iter().map(|frame| json!([frame["function"], frame["file"], frame["line"]]));
    let expected: Value = serde_json::from_str(&project.read("expected.json")).unwrap();
    assert_eq!(Value::from_iter(found), expected, "{python}");
    assert_eq!(frames[0]["source"], "LIBC.pthread_mutex_lock(note_stack())");
    let holders = [0, 1].map(|thread| stacks[thread]["holds_gil"] == true);
    assert_eq!(holders, [false, has_gil], "{python}");
    let order = ["  stop_holding_the_gil ", "  call_back ", "  排序 "].map(|row| ran.err.find(row));
    assert!(order[0].is_some() && order.is_sorted(), "{python}: {ran:?}");
}

fn frames_are_those_that_python_reports() {
    check_frames("python3", true);
}

fn frames_are_read_on_every_python() {
    for minor in 8..=15 {
        check_frames(pythons::install(&format!("python=3.{minor}")).to_str().unwrap(), true);
    }
    for minor in 13..=14 {
        let python = pythons::install(&format!("python-freethreading=3.{minor}"));
        check_frames(python.to_str().unwrap(), false);
    }
}
