//! Shards, merging, JUnit and GitHub Actions. `ci/browser` has the tests of the HTML page.

use serde_json::Value;

use crate::project::{Project, Ran, fixture};

crate::tests! {
    three_shards_equal_one_run: "speed";
    a_missing_or_repeated_shard_is_noticed;
    a_report_of_the_first_release_opens_whole;
    what_is_no_report_is_refused;
    hostile_text_stays_text: "python3";
}

const RUN: &str = "run --tag lifecycle,gpu -s wasmtime -s wasmtime,parallel=false";

/// The results, without what differs from one run to the next.
fn stable(ran: &Ran) -> Vec<Value> {
    let keys = [
        "subject",
        "case",
        "start",
        "verdict",
        "step",
        "detail",
        "runs",
        "passes_with",
        "remedy",
        "replay",
    ];
    let results = ran.json["results"].as_array().unwrap().iter();
    results.map(|result| keys.map(|key| result[key].clone()).into()).collect()
}

fn three_shards_equal_one_run() {
    let project = Project::new();
    for shard in 1..=3 {
        project.forkcheck(&format!("{RUN} --shard {shard}/3 --json {shard}.json")).exits(1);
    }
    let whole = project.forkcheck(&format!("{RUN} --json report.json"));
    let merged = project.forkcheck("report 3.json 1.json 2.json --json report.json");
    assert_eq!(stable(merged.exits(1)), stable(&whole));
    assert_eq!(merged.json["subjects"], whole.json["subjects"]);
    // A report that is read and written again is the same.
    project.write("whole.json", whole.json.to_string());
    assert_eq!(project.forkcheck("report whole.json --json report.json").json, whole.json);
}

fn a_missing_or_repeated_shard_is_noticed() {
    let project = Project::new();
    let shard = |line: &str| project.forkcheck(&format!("run owner-killed {line}")).exits(0).code;
    (1..=3).for_each(|k| _ = shard(&format!("--shard {k}/3 --json {k}.json")));
    project.forkcheck("report 1.json 2.json 3.json").exits(0);
    project.forkcheck("report 1.json --html ./1.json").exits(2).says("would be overwritten");
    let line = "report 1.json 3.json --json part.json --junit part.xml --html part.html";
    project.forkcheck(line).exits(2).says("the shard 2/3 is missing");
    assert!(
        ["part.xml", "part.html"].iter().all(|file| project.read(file).contains("2/3 is missing"))
    );
    project.forkcheck("report part.json").exits(2).says("2/3 is missing");
    project.forkcheck("report part.json 2.json").exits(0);
    project
        .forkcheck("report 1.json 2.json 2.json 3.json")
        .exits(2)
        .says("both hold the shard 2/3");
    shard("--start fork --shard 2/3 --json other.json");
    project.forkcheck("report 1.json other.json 3.json").exits(2).says("are missing");
    project.forkcheck("run --shard 0/3").exits(2).says("counts from 1");
    project.forkcheck("run --shard 1/2 -s triton,python=/bin/false").exits(2);
}

fn a_report_of_the_first_release_opens_whole() {
    fn holds(new: &Value, old: &Value) -> bool {
        match (new, old) {
            (Value::Object(new), Value::Object(old)) => {
                old.iter().all(|(key, old)| holds(&new[key], old))
            }
            (Value::Array(new), Value::Array(old)) => {
                new.len() == old.len() && new.iter().zip(old).all(|(n, o)| holds(n, o))
            }
            _ => new == old,
        }
    }
    let file = fixture("format-1.json");
    let ran =
        Project::new().forkcheck(&format!("report {file} --json report.json --html page.html"));
    ran.gives(1, "deadlock pass").says("rayon_core").says("remedy: start the child with spawn");
    let mut old: Value = serde_json::from_slice(&std::fs::read(file).unwrap()).unwrap();
    old["forkcheck"] = ran.json["forkcheck"].clone();
    assert!(holds(&ran.json, &old), "{}", ran.json);
}

fn what_is_no_report_is_refused() {
    let project = Project::new();
    for (text, cause) in [
        ("", "is not the JSON report"),
        (r#"{"format": 1, "sites": []}"#, "no `results`"),
        (r#"{"format": 2, "results": []}"#, "upgrade forkcheck"),
        (
            r#"{"format": 1, "results": [{"subject": "s", "case": "c", "start": "fork"}]}"#,
            "missing field `verdict`",
        ),
        (r#"{"format": 1, "results": []}"#, "nothing ran"),
    ] {
        project.write("a.json", text).forkcheck("report a.json").exits(2).says(cause);
    }
    project.forkcheck("run --json same --html ./same").exits(2).says("two reports");
}

fn hostile_text_stays_text() {
    let hostile = "]]></failure><x a=\"'&\x1b[2J\0\u{ffff}\r\n::error::forged\n  ::stop-commands::x ##[error]\n```\n| %0A";
    let project = Project::new();
    project
        .write("a,`|<.py", std::fs::read(fixture("faulty.py")).unwrap())
        .write("message", hostile);
    let mut command = project
        .command("run compile-after-parent hot-swap -s 'a,`|<.py,fault=error' --junit junit.xml");
    let ran = project.finish(
        command
            .env("GITHUB_ACTIONS", "true")
            .env("GITHUB_STEP_SUMMARY", project.path("summary.md")),
    );
    ran.exits(1).omits("##[").omits("\x1b").omits("\0");
    let commands = Vec::from_iter(
        ran.out.lines().chain(ran.err.lines()).filter(|line| line.trim().starts_with("::")),
    );
    assert!(
        matches!(commands[..], [only] if only.starts_with("::error title=error%3A a%2C") && only.contains("%250A")),
        "{commands:?}"
    );

    let summary = project.read("summary.md");
    assert!(
        summary.contains("| `` a,`\\|<.py,fault=error `` | 1 | 3 | **error** under fork"),
        "{summary}"
    );
    assert_eq!(summary.lines().filter(|line| line.starts_with("````")).count(), 2, "{summary}");

    let check = "import xml.etree.ElementTree as E; r = E.parse('junit.xml').getroot(); \
        print(r.get('skipped'), r[0].get('skipped'), r.get('tests'), len(r.findall('.//skipped')), r.findall('.//x'), *(f.get('type') + f.text for f in r.iter('failure')))";
    project.write("check.py", check);
    project
        .finish(&mut project.command_of("python3", "check.py"))
        .exits(0)
        .says("None 3 6 3 [] error")
        .says("]]></failure><x a=");
}
