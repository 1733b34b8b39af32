//! `--repro`: each script shows its fault with no forkcheck, and passes once that is mended.

use crate::check::{check, project};
use crate::explore::python;
use crate::plugin::with_fixture;
use crate::project::{Project, Ran};

crate::tests! {
    a_race_and_a_kill_are_forced: "python3", "speed";
    a_python_lock_is_held_at_the_fork: "python3", "time";
    a_case_becomes_a_script: "python3";
    where_there_is_none_the_reason_is_given: "python3";
    tritons_findings_have_scripts: "triton@3.1.0", "triton@3.9.0", "time";
}

fn scripts(ran: &Ran) -> Vec<&str> {
    let all = ran.json["reproducers"].as_array().unwrap();
    all.iter().map(|it| it["script"].as_str().unwrap_or_else(|| panic!("{ran:?}"))).collect()
}

/// Runs a script from an empty folder, after a change to its text.
fn run(project: &Project, script: &str, (old, new): (&str, &str)) -> Ran {
    let (text, elsewhere) = (project.read(script), Project::new());
    assert!(text.contains(old), "{text}");
    elsewhere.write("repro.py", text.replacen(old, new, 1));
    let ran = elsewhere.finish(&mut elsewhere.command_of(python(), "repro.py"));
    assert_eq!(elsewhere.path("tmp").read_dir().unwrap().count(), 0);
    ran
}

fn a_race_and_a_kill_are_forced() {
    for (fault, folder) in [("race", "{cache}"), ("kill", "build")] {
        let project = project();
        // These would end the script's own strings, if they were not escaped.
        project.write("caching.py", project.read("caching.py") + "assert len('''\\n''') == 1\n");
        let flags = format!("--faults {fault} --depth first-pass --cache build --json report.json");
        let line = format!(
            "explore {flags} --repro out -- {} -S caching.py caches_in_place {folder}",
            python()
        );
        let ran = project.forkcheck(&line);
        let script = scripts(ran.exits(1).says("reproducer for explore-"))[0];
        run(&project, script, ("", "")).exits(1).says("ValueError");
        run(&project, script, ("\"caches_in_place\"", "\"caches_whole\"")).exits(0);
        let report = project.read(&script.replace("repro.py", "README.md"));
        assert!(
            ["ValueError", "python repro.py", "glibc", "Linux"]
                .iter()
                .all(|it| report.contains(it))
        );
        assert!(!project.read(script).contains("forkcheck"));
    }
}

fn a_python_lock_is_held_at_the_fork() {
    let project = project();
    let ran = check(&project, "--repro out", "sometimes_hangs");
    let script = scripts(ran.exits(1))[0];
    run(&project, script, ("\"sometimes_hangs\"", "\"guarded\"")).exits(0);
}

fn a_case_becomes_a_script() {
    let project = with_fixture("planted.py");
    let line = "grandchild --start fork -s planted.py,fault=terminate --repro out";
    let ran = project.run(line);
    let script = scripts(ran.exits(1))[0];
    run(&project, script, ("", "")).exits(1).says("SIGTERM");
    run(&project, script, ("\"fault\": \"terminate\",", "")).exits(0);

    // A script that its user has edited is kept.
    assert_eq!(scripts(&project.run(line)), [script]);
    assert_ne!(scripts(&project.write(script, "mine").run(line)), [script]);
    assert_eq!(project.read(script), "mine");
}

fn where_there_is_none_the_reason_is_given() {
    let project = project();
    let ran = project.run("compile-after-parent --start fork --repro out");
    ran.exits(1).says(
        "no reproducer for compile-after-parent (fork): the subject is not written in Python",
    );
    let script = "'e=$0/entry; [ -e $e ] || echo a >$e; [ -s $e ]' {cache}";
    let ran = project.forkcheck(&format!("explore --faults kill --repro out -- sh -c {script}"));
    ran.exits(1).says("the calls that matter do not come from Python");
    assert_eq!(project.path("out").read_dir().unwrap().count(), 0);
    project
        .forkcheck("check --repro programs.py -- true")
        .exits(2)
        .says("cannot write reproducers");
}

fn tritons_findings_have_scripts() {
    for line in [
        "run release-inherited --start fork -s triton@3.1.0",
        "run cache-truncated -s triton@3.9.0",
    ] {
        let ran = Project::new().forkcheck(&format!("{line} --json report.json --repro out"));
        assert_eq!(scripts(ran.exits(1)).len(), 1, "{ran:?}");
    }
}
