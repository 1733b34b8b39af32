//! A check that has not seen or tried something does not pass.

use nix::libc::{SYS_process_vm_readv, SYS_seccomp};

use crate::explore::python;
use crate::plugin::with_fixture;
use crate::project::{PROGRAM, Project, Ran};

crate::tests! {
    a_fork_that_polls_on_is_a_finding: "python3";
    a_fork_that_is_meant_to_stay_passes_unless_it_stays_elsewhere: "python3";
    a_known_lock_hides_no_other_deadlock: "python3";
    a_gap_is_in_every_report_and_can_be_known: "python3";
    explore_says_what_it_could_not_see_or_try: "python3", "speed";
    refused_calls_give_no_pass: "python3", "cc";
    each_cause_of_an_exploration_is_a_finding_of_its_own;
    the_manual_lists_every_kind_of_gap;
}

fn sweep(project: &Project, flags: &str, program: &str) -> Ran {
    project
        .forkcheck(&format!("sweep --json report.json {flags} -- {} unseen.py {program}", python()))
}

fn kinds(ran: &Ran) -> Vec<&str> {
    ran.json["gaps"].as_array().unwrap().iter().map(|gap| gap["kind"].as_str().unwrap()).collect()
}

fn a_fork_that_polls_on_is_a_finding() {
    let ran = sweep(&with_fixture("unseen.py"), "--timeout 3s", "polling_child");
    ran.gives(1, "timeout").says("taken in use_lock").says("poll_for_lock");
}

fn a_fork_that_is_meant_to_stay_passes_unless_it_stays_elsewhere() {
    sweep(&with_fixture("unseen.py"), "", "lasting_child").gives(0, "pass");
    let ran = sweep(&with_fixture("unseen.py"), "", "lasting_child_that_polls");
    assert_eq!(kinds(ran.gives(3, "inconclusive")), ["lasting-fork"]);
}

fn a_known_lock_hides_no_other_deadlock() {
    let project = with_fixture("unseen.py");
    sweep(&project, "--accept", "second_deadlock").gives(0, "deadlock");
    assert!(!project.read("forkcheck.toml").contains("subjects"), "a command is no subject");
    let ran = sweep(project.write("once", ""), "--in-place", "second_deadlock");
    ran.gives(1, "deadlock").says("by none of the sites").says("other.acquire()");
}

fn a_gap_is_in_every_report_and_can_be_known() {
    let project = with_fixture("unseen.py");
    let ran = sweep(&project, "--junit junit.xml --html page.html --markdown page.md", "fork_in_c");
    assert_eq!(kinds(ran.gives(3, "inconclusive")), ["unaimed-fork"]);
    assert_eq!(ran.json["gaps"][0]["check"], "sweep");
    assert!(ran.json["gaps"][0]["remedy"].as_str().is_some_and(|it| ran.out.contains(it)));
    assert!(project.read("junit.xml").contains("<error"));
    for file in ["junit.xml", "page.html", "page.md"] {
        assert!(project.read(file).contains("not aimed: 1 fork"), "{file}");
    }
    project.write("saved.json", ran.json.to_string());
    assert_eq!(project.forkcheck("report saved.json --json report.json").exits(3).json, ran.json);

    sweep(&project, "--accept", "fork_in_c").exits(0);
    let ran = sweep(&project, "", "fork_in_c");
    assert_eq!(ran.gives(0, "inconclusive").json["gaps"][0]["is_known"], true);
    // Once the gap is gone, its entry fails nothing, and `--accept` removes it.
    let mended =
        project.read("unseen.py").replace("fork(lambda: None, by=ctypes.CDLL(None).fork)", "");
    sweep(project.write("unseen.py", mended), "", "fork_in_c").gives(0, "pass");
    sweep(&project, "--accept", "fork_in_c").says("1 removed");
}

fn explore_says_what_it_could_not_see_or_try() {
    for (program, flags, gaps) in [
        ("mapping", "--faults race", &["unseen-file-use"][..]),
        ("threads_in_turn", "--faults race", &[]),
        ("own_entries", "--faults race", &["no-shared-entry"]),
        ("many_entries", "--faults kill --depth first-pass", &[]),
    ] {
        let command = format!("{} -S unseen.py {program} {{cache}}", python());
        let ran =
            crate::explore::explore(&with_fixture("unseen.py"), &format!("{flags} -- {command}"));
        let (code, verdict) = if gaps.is_empty() { (0, "pass") } else { (3, "inconclusive") };
        assert_eq!(kinds(ran.gives(code, verdict)), gaps, "{program}");
        assert_eq!(ran.json["complete"], gaps.is_empty() && !flags.contains("first-pass"));
    }
}

fn refused_calls_give_no_pass() {
    let project = with_fixture("faulty.py");
    project.program("refuse");
    for (call, kind) in [(SYS_process_vm_readv, "unreadable-memory"), (SYS_seccomp, "no-filter")] {
        let refused = |line: &str| {
            let line = format!("{call} {PROGRAM} {line}");
            project.finish(&mut project.command_of(project.path("refuse"), &line))
        };
        refused("explore -- sh -c 'echo a >$0/entry' {cache}").exits(2).says("cannot be seen");
        refused("watch --fake-gpu --deny cuda-init -- true").exits(2).says("need tracing");
        let ran = refused("watch --json report.json -- sh -c 'echo a >file'");
        assert_eq!(kinds(ran.gives(0, "inconclusive")), [kind], "{ran:?}");
        let ran = refused("run compile-after-parent --start fork -s faulty.py");
        assert!(matches!(ran.code, Some(2 | 3)), "{ran:?}");
    }
}

fn each_cause_of_an_exploration_is_a_finding_of_its_own() {
    let project = Project::new();
    let script =
        r#"e=$0/entry; [ -e "$e" ] || { echo a; echo b; } >"$e"; [ -s "$e" ] || exit 4; cat "$e""#;
    let line = format!("--faults kill --html page.html -- sh -c '{script}' {{cache}}");
    crate::explore::explore(&project, &line)
        .exits(1)
        .says("1 error, 1 wrong-result")
        .omits("spawn");
    let page = project.read("page.html");
    assert_eq!(page.matches("<section").count(), 2);
    assert!(!page.contains("spawn") && !page.contains("no timeline"));
    assert!(page.find("exited with status 4") < page.find("The operations that matter"));
}

fn the_manual_lists_every_kind_of_gap() {
    fn sources(folder: &std::path::Path) -> String {
        let paths = folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
        paths
            .map(|it| if it.is_dir() { sources(&it) } else { std::fs::read_to_string(it).unwrap() })
            .collect()
    }
    let source = sources(concat!(env!("CARGO_MANIFEST_DIR"), "/src").as_ref());
    let declared =
        regex_lite::Regex::new(r#"(?:GapKind =\s*GapKind \{\s*name: |Miss::new\(\s*)"([a-z-]+)""#)
            .unwrap();
    let mut kinds =
        Vec::from_iter(declared.captures_iter(&source).map(|found| found[1].to_owned()));
    let manual = include_str!("../../../docs/verdicts.md");
    let section = manual.split("\n## ").find(|it| it.starts_with("inconclusive")).unwrap();
    let mut listed = Vec::from_iter(
        section.lines().filter_map(|row| row.strip_prefix("| `")?.split('`').next()),
    );
    kinds.sort();
    listed.sort();
    assert_eq!(kinds, listed);
}
