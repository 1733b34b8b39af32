//! What the release c25e07f wrote: its reports, its known findings and its ids.

use serde_json::Value;

use crate::project::{Project, fixture};

crate::tests! {
    every_report_opens_whole;
    known_findings_still_apply: "python3", "speed";
    ids_still_replay: "python3";
}

fn project() -> Project {
    let project = Project::new();
    for entry in std::fs::read_dir(fixture("stored")).unwrap().map(Result::unwrap) {
        project.write(entry.file_name().to_str().unwrap(), std::fs::read(entry.path()).unwrap());
    }
    project
}

fn read(project: &Project, name: &str) -> Value {
    serde_json::from_str(&project.read(name)).unwrap()
}

/// Fields may be added at any depth.
fn assert_holds(new: &Value, old: &Value, path: &str) {
    match (new, old) {
        (Value::Object(_), Value::Object(old)) => {
            old.iter().for_each(|(key, old)| assert_holds(&new[key], old, &format!("{path}.{key}")))
        }
        (Value::Array(new), Value::Array(old)) if new.len() == old.len() => {
            new.iter().zip(old).for_each(|(new, old)| assert_holds(new, old, path))
        }
        _ => assert_eq!(new, old, "{path}"),
    }
}

fn every_report_opens_whole() {
    let project = project();
    for (name, code, verdicts, words) in [
        ("run", 1, "error pass error pass", "not in a fork"),
        ("watch", 1, "error", "exited with status 4"),
        ("sweep", 1, "deadlock", "taken in second"),
        ("explore", 1, "wrong-result wrong-result", "--replay"),
        ("compare", 1, "error skipped skipped", "not in a fork"),
        ("bisect", 1, "pass error", "nvrtc@12.9.86"),
    ] {
        let ran =
            project.forkcheck(&format!("report {name}.json --json report.json --html page.html"));
        ran.gives(code, verdicts).says(words);
        assert!(project.read("page.html").contains(words), "{name}");
        let mut old = read(&project, &format!("{name}.json"));
        old.as_object_mut().unwrap().remove("forkcheck");
        assert_holds(&ran.json, &old, name);
    }
    project.forkcheck("report sweep.json").says("2 deadlock");
}

fn known_findings_still_apply() {
    let project = project();
    let before = project.read("forkcheck.toml");
    for line in [
        "run --accept --start fork -s subject.py compile-after-parent cases.toml",
        "sweep --accept -- python3 swept.py",
        "explore --depth bounded --accept --faults race,kill -- sh rank.sh {cache}",
    ] {
        project.forkcheck(line).exits(0).says("0 known findings added, 0 removed").says("known ");
    }
    assert_eq!(project.read("forkcheck.toml"), before);
}

fn ids_still_replay() {
    let project = project();
    project.write("forkcheck.toml", "");
    let (sweep, exploration) = (read(&project, "sweep.json"), read(&project, "explore.json"));
    let found =
        [&sweep["locks"], &exploration["findings"]].map(|all| all.as_array().unwrap().clone());
    for stored in found.concat() {
        let line = stored["replay"].as_str().unwrap().strip_prefix("forkcheck ").unwrap();
        let ran = project.forkcheck(&line.replacen(' ', " --json report.json ", 1));
        assert_eq!(ran.exits(1).first()["cause"], stored["cause"], "{ran:?}");
    }
}
