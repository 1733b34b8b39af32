//! The runs of `explore` and `sweep` change none of the user's files.

use std::collections::BTreeMap;
use std::os::unix::fs::{MetadataExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use nix::libc::SYS_unshare;
use nix::sys::signal::Signal;
use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;

use crate::project::{PROGRAM, Project, eventually, fixture};

crate::tests! {
    every_run_begins_with_the_files_as_they_were: "/usr/bin/python3", "cc";
    where_namespaces_are_refused_the_first_change_is: "/usr/bin/python3", "cc";
    a_kill_of_forkcheck_changes_nothing: "/usr/bin/python3", "cc";
    fifty_kills_of_forkcheck_change_nothing: "time";
    in_place_lets_the_changes_through;
    a_folder_elsewhere_is_private_too;
}

const CHECKS: [&str; 2] = ["explore --faults kill", "sweep"];
const NOBODY: u32 = 65534;

#[derive(Clone, Copy, PartialEq)]
enum User {
    Own,
    /// Where the tests run as root, one with no privilege.
    Ordinary,
    WithoutNamespaces,
}

/// A project with the folders `user/work` and `user/home`, and all programs where any user can run them.
fn project_of(user: User) -> Project {
    let project = Project::new();
    for name in ["work/checkpoint", "work/log", "work/notes", "work/old/weights", "home/.history"] {
        project.write(&format!("user/{name}"), "kept");
    }
    project.write("job.py", std::fs::read(fixture("users_job.py")).unwrap());
    let mut copy = Command::new("install");
    assert!(copy.arg(PROGRAM).arg(project.path("forkcheck")).status().unwrap().success());
    project.program("refuse");
    if user == User::Ordinary && nix::unistd::geteuid().is_root() {
        for path in files(&project.path("")).keys() {
            chown(path, Some(NOBODY), Some(NOBODY)).unwrap();
        }
    }
    project
}

/// The mode of everything below a folder, and the bytes of each small file.
fn files(folder: &Path) -> BTreeMap<PathBuf, (u32, Vec<u8>)> {
    let facts = folder.metadata().unwrap();
    let bytes =
        if facts.len() < 1000 { std::fs::read(folder).unwrap_or_default() } else { Vec::new() };
    let below =
        folder.read_dir().into_iter().flatten().flat_map(|entry| files(&entry.unwrap().path()));
    below.chain([(folder.to_owned(), (facts.mode(), bytes))]).collect()
}

fn command(project: &Project, user: User, check: &str) -> Command {
    let line = format!("{check} -- /usr/bin/python3 ../../job.py {{cache}}");
    let mut command = match user {
        User::WithoutNamespaces => project
            .command_of(project.path("refuse"), &format!("{SYS_unshare} ../../forkcheck {line}")),
        User::Own | User::Ordinary => project.command_of(project.path("forkcheck"), &line),
    };
    command.current_dir(project.path("user/work")).env("HOME", project.path("user/home"));
    if user == User::Ordinary && nix::unistd::geteuid().is_root() {
        command.uid(NOBODY).gid(NOBODY);
    }
    command
}

/// A machine that refuses namespaces can only stop the job.
fn has_namespaces(user: User) -> bool {
    let project = project_of(user);
    let ran = project.finish(&mut command(&project, user, CHECKS[0]));
    !ran.out.contains("refuses namespaces")
}

fn every_run_begins_with_the_files_as_they_were() {
    for user in [User::Own, User::Ordinary] {
        let project = project_of(user);
        let before = files(&project.path("user"));
        for check in CHECKS {
            let ran = project.finish(&mut command(&project, user, check));
            assert_eq!(files(&project.path("user")), before, "{ran:?}");
            if ran.code != Some(2) || has_namespaces(user) {
                ran.exits(0).says("`checkpoint`").says("in a private view");
            }
        }
    }
}

fn where_namespaces_are_refused_the_first_change_is() {
    let project = project_of(User::WithoutNamespaces);
    let before = files(&project.path("user"));
    for check in CHECKS {
        let ran = project.finish(&mut command(&project, User::WithoutNamespaces, check));
        ran.exits(2).says("stopped before it changed").says("work/checkpoint").says("--in-place");
        assert_eq!(files(&project.path("user")), before);
    }
    let harmless = "explore --faults kill -- sh -c 'mkdir -p user; echo a >$TMPDIR/$$; mv $TMPDIR/$$ $0/entry' {cache}";
    let line = format!("{SYS_unshare} ./forkcheck {harmless}");
    project.finish(&mut project.command_of(project.path("refuse"), &line)).exits(0);
}

fn kill_at_random_moments(count: usize) {
    let mut chance = TestRunner::deterministic();
    for user in [User::Ordinary, User::WithoutNamespaces] {
        let project = project_of(user);
        let before = files(&project.path("user"));
        for check in CHECKS.iter().cycle().take(count) {
            let longest = if user == User::Ordinary { 1200 } else { 200u64 };
            let moment =
                (0..longest).prop_map(Duration::from_millis).new_tree(&mut chance).unwrap();
            let running = project.start(&mut command(&project, user, check));
            std::thread::sleep(moment.current());
            running.signal(Signal::SIGKILL);
            running.wait();
            eventually("everything to go", Duration::from_secs(20), || {
                project.leftovers().is_empty()
            });
            assert_eq!(files(&project.path("user")), before);
        }
    }
}

fn a_kill_of_forkcheck_changes_nothing() {
    kill_at_random_moments(6);
}

fn fifty_kills_of_forkcheck_change_nothing() {
    kill_at_random_moments(100);
}

fn in_place_lets_the_changes_through() {
    let project = Project::new();
    let script = "echo run >>log; [ -e $0/entry ] || echo a >$0/entry; cat $0/entry";
    let ran = project
        .forkcheck(&format!("explore --faults kill --in-place -- sh -c '{script}' {{cache}}"));
    ran.exits(1).says(" --in-place -- sh").omits("private view");
    assert!(project.read("log").lines().count() > 5);
}

fn a_folder_elsewhere_is_private_too() {
    let (project, elsewhere) =
        (Project::new(), tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap());
    std::fs::write(elsewhere.path().join("data"), "kept").unwrap();
    std::os::unix::fs::symlink(elsewhere.path().join("data"), project.path("link")).unwrap();
    let before = files(elsewhere.path());
    let enters = format!("cd {} && rm data", elsewhere.path().display());
    for change in
        ["echo new >link", &enters, "ln $(readlink link) $TMPDIR/a && echo new >$TMPDIR/a"]
    {
        let line = format!("explore --faults kill -- sh -c '{change}; touch $0/entry' {{cache}}");
        let ran = project.finish(project.command(&line).env("HOME", project.path("")));
        assert!(ran.out.contains("data") || change.starts_with("ln"), "{ran:?}");
        assert_eq!(files(elsewhere.path()), before, "{ran:?}");
    }
}
