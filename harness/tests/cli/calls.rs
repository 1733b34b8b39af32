//! `explore` sees each way in which Linux lets a program use its cache, on a local disk and on NFS.

use crate::explore::{calls, explore, python};
use crate::project::{Project, Ran, fixture};

crate::tests! {
    each_release_of_a_lock_is_ordered: "python3", "speed";
    both_sides_of_a_copy_are_ordered: "python3", "speed";
    a_symbolic_link_leads_into_the_cache: "python3";
    reserving_space_can_fail: "python3", "speed";
    an_unknown_call_is_a_gap: "python3", "speed";
    a_flaky_failure_hides_no_steady_one: "python3", "speed";
    the_odd_entry_of_many_is_tried_early: "python3", "speed";
    nfs_refuses_and_remembers: "python3", "speed";
    a_close_by_dup2_sends_the_bytes;
    a_replay_runs_as_it_is_printed: "python3";
}

fn flaw(flags: &str, flaw: &str) -> Ran {
    explore(
        &Project::new(),
        &format!("{flags} -- {} -S {} {{cache}} {flaw}", python(), fixture("calls.py")),
    )
}

fn each_release_of_a_lock_is_ordered() {
    flaw("--faults race", "inner_lock_freed_last").gives(1, "error").says("EAGAIN");
    for way in ["dup2", "close_range", "exec", "exit"] {
        flaw("--faults race", &format!("lock_held_until {way}")).gives(1, "error").says("EAGAIN");
    }
}

fn both_sides_of_a_copy_are_ordered() {
    for way in ["sendfile", "copy_file_range"] {
        flaw("--faults race", &format!("torn_copy {way}")).gives(1, "error").says("AssertionError");
    }
}

fn a_symbolic_link_leads_into_the_cache() {
    flaw("--faults race", "through_a_link").gives(1, "error").says("mkdir folder: EEXIST");
}

fn reserving_space_can_fail() {
    let ran = flaw("--faults errors", "ignores_full_disk");
    assert!(
        calls(ran.gives(1, "wrong-result")).contains(&"0 truncate ENOSPC".to_owned()),
        "{ran:?}"
    );
}

fn an_unknown_call_is_a_gap() {
    flaw("--faults kill", "watches_folder").gives(3, "inconclusive").says("`inotify_add_watch`");
}

fn a_flaky_failure_hides_no_steady_one() {
    for jobs in [1, 2] {
        let project = Project::new();
        let words =
            format!("flaky_beside_steady {}", project.write("flake", "").path("flake").display());
        flaw(&format!("--faults kill --in-place -j {jobs}"), &words)
            .gives(1, "error")
            .says("bad entry");
    }
}

fn the_odd_entry_of_many_is_tried_early() {
    flaw("--faults kill --budget 25s", "last_of_many").gives(1, "error");
}

fn nfs_refuses_and_remembers() {
    for (words, verdict, said) in [
        ("checks_twice", "error", "needs cached names"),
        ("no_replace", "error", "EINVAL"),
        ("unnamed_draft", "error", "EOPNOTSUPP"),
        ("locks read-only", "error", "EBADF"),
        ("locks folder", "wrong-result", "needs folder locks"),
    ] {
        flaw("--faults race --fs nfs", words).gives(1, verdict).says(said);
    }
    flaw("--faults race", "checks_twice").gives(0, "pass");
}

fn a_close_by_dup2_sends_the_bytes() {
    let script = "echo 42 >$0/$$; ln $0/$$ $0/entry 2>/dev/null; read line <$0/entry; echo $line";
    let line = format!("--faults race --fs nfs -- sh -c '{script}' {{cache}}");
    explore(&Project::new(), &line).gives(0, "pass");
}

fn a_replay_runs_as_it_is_printed() {
    let script = "import os, sys\np = sys.argv[1] + '/e'\nif not os.path.exists(p):\n\topen(p, 'w').write('%s\\n')\nassert open(p).read()";
    let project = Project::new();
    let ran = project.finish(project.command("explore --faults kill --").args([
        &python(),
        "-c",
        script,
        "{cache}",
    ]));
    let line =
        ran.exits(1).out.lines().find_map(|line| line.trim().strip_prefix("replay: ")).unwrap();
    let defined = format!("forkcheck() {{ {} \"$@\"; }}; {line}", crate::project::PROGRAM);
    project
        .finish(project.command_of("sh", "-c").arg(defined))
        .exits(1)
        .says("one run was replayed");
}
