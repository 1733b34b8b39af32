//! However a run ends, it leaves nothing behind and deletes nothing of the user's.

use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::time::Duration;

use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;

use crate::project::{PROGRAM, Project, Running, eventually, fixture};

crate::tests! {
    a_timeout_ends_a_daemon_too: "python3";
    an_interrupt_keeps_the_results_so_far: "python3";
    killing_the_runners_whole_group_leaves_nothing: "python3";
    killing_the_keeper_leaves_nothing: "python3";
    links_out_of_the_scratch_folder_are_not_followed: "python3";
    an_ordinary_user_gets_the_same_diagnosis;
}

/// Starts a run whose second case has started a daemon, and is now stuck.
fn stuck<'a>(project: &'a Project, flags: &str) -> Running<'a> {
    let subject = fixture("planted.py") + ",fault=daemon+announce+sleep,ready=ready";
    let line =
        format!("run run-inherited grandchild --start fork -j 1 --timeout 1h -s {subject} {flags}");
    let running =
        project.start(project.command(&line).args(["--json", "report.json"]).process_group(0));
    project.await_file("ready");
    // A process shows no words while it becomes another program.
    let has_daemon = || project.leftovers().iter().any(|process| process.starts_with("sleep"));
    eventually("the daemon", Duration::from_secs(10), has_daemon);
    running
}

fn await_clean(project: &Project) {
    eventually("everything to go", Duration::from_secs(10), || project.leftovers().is_empty());
}

fn a_timeout_ends_a_daemon_too() {
    for mode in ["", "--no-trace"] {
        Project::new()
            .planted(&format!("fault=daemon+sleep --timeout 2s {mode}"))
            .gives(1, "timeout");
    }
}

fn an_interrupt_keeps_the_results_so_far() {
    for signal in [Signal::SIGINT, Signal::SIGTERM] {
        let project = Project::new();
        let running = stuck(&project, "");
        running.signal(signal);
        let ran = running.wait();
        ran.gives(130, "pass").says("interrupted");
        assert_eq!(ran.json["interrupted"], true);
        assert_eq!(project.leftovers(), [""; 0]);
    }
}

fn killing_the_runners_whole_group_leaves_nothing() {
    for mode in ["", "--no-trace"] {
        let project = Project::new();
        let running = stuck(&project, mode);
        killpg(Pid::from_raw(running.child.id() as i32), Signal::SIGKILL).unwrap();
        await_clean(&project);
    }
}

fn killing_the_keeper_leaves_nothing() {
    let project = Project::new();
    let running = stuck(&project, "");
    let child: i32 = project.await_file("ready").parse().unwrap();
    let keeper = procfs::process::Process::new(child).unwrap().status().unwrap().tracerpid;
    assert!(keeper > 0);
    kill(Pid::from_raw(keeper), Signal::SIGKILL).unwrap();
    running.wait().gives(2, "pass broken").says("keeper process was ended");
    await_clean(&project);
}

fn links_out_of_the_scratch_folder_are_not_followed() {
    let project = Project::new();
    project.write("precious/file", "kept");
    let subject = format!(
        "{},first=hostile_cache,precious={}",
        fixture("planted.py"),
        project.path("precious").display()
    );
    project
        .run(&format!("release-inherited --start fork --repeat 2 -j 1 -s {subject}"))
        .gives(0, "pass");
    assert_eq!(project.await_file("precious/file"), "kept");
}

fn an_ordinary_user_gets_the_same_diagnosis() {
    const NOBODY: u32 = 65534;
    let project = Project::new();
    for folder in ["", "tmp"] {
        std::fs::set_permissions(project.path(folder), PermissionsExt::from_mode(0o777)).unwrap();
    }
    // By another process: a file that a sibling thread's fork holds open for writing cannot be run.
    assert!(project.command_of("cp", "").args([PROGRAM, "forkcheck"]).status().unwrap().success());
    let mut command = project
        .command_of(project.path("forkcheck"), "run compile-after-parent --json report.json");
    if rustix::process::geteuid().is_root() {
        command.uid(NOBODY).gid(NOBODY);
    }
    project.finish(&mut command).gives(1, "deadlock pass pass").says("rayon");
}
