//! All of `forkcheck cotenant` that needs no GPU, through `--binary`.

use std::time::Duration;

use nix::sys::signal::Signal;

use crate::project::{Project, eventually};

crate::tests! {
    the_command_starts_after_ready_and_its_status_passes_through;
    zero_runs_the_command_alone;
    bad_counts_and_missing_parts_are_refused;
    a_cotenant_that_is_not_ready_keeps_the_command_from_starting;
    a_cotenant_that_dies_fails_the_command;
    the_log_moves_where_the_folder_is_read_only;
    the_cotenant_always_ends;
}

fn with_cotenant(script: &str) -> Project {
    let project = Project::new();
    // By another process: a file that a sibling thread's fork holds open for writing cannot be run.
    project.write("script", format!("#!/bin/sh\n{script}\n"));
    assert!(project.command_of("install", "script busy").status().unwrap().success());
    project
}

fn the_command_starts_after_ready_and_its_status_passes_through() {
    let project = with_cotenant(
        "trap 'echo told; exit' TERM; echo ALREADY; sleep 0.3; echo $1 $HIP_VISIBLE_DEVICES >resident; echo READY; sleep 120 & wait",
    );
    let flags = "--cus 7 --device 3 --arch gfx942 --binary busy --log my.log --wait 60 --grace 0.1";
    let ran = project.forkcheck(&format!(
        "cotenant {flags} -- sh -c 'cat resident; echo $CUDA_VISIBLE_DEVICES; exit 9'"
    ));
    assert_eq!(ran.gives(9, "").says("time slice").out, "7 3\n3\n");
    assert!(project.await_file("my.log").ends_with("READY\ntold\n"));
}

fn zero_runs_the_command_alone() {
    let project = with_cotenant("touch started");
    let ran = project.forkcheck(
        "cotenant --sms 0 --device 2 --binary busy -- sh -c 'echo $HIP_VISIBLE_DEVICES; exit 4'",
    );
    assert_eq!(
        (ran.code, ran.out.as_str(), project.path("started").exists()),
        (Some(4), "2\n", false)
    );
}

fn bad_counts_and_missing_parts_are_refused() {
    let project = with_cotenant("");
    for (line, cause) in [
        ("--sms -1 --binary busy -- true", "cannot be negative"),
        ("--sms 1 --binary busy", "COMMAND"),
        ("--sms 1 --binary busy -- no-such-program", "not found"),
        ("--sms 1 --binary no-such-cotenant -- true", "not found"),
        ("--sms 1 --binary busy --log no/such/folder -- true", "cannot write"),
        ("--sms 1 -- true", "GPU"),
    ] {
        project.forkcheck(&format!("cotenant {line}")).gives(2, "").says(cause);
    }
}

fn a_cotenant_that_is_not_ready_keeps_the_command_from_starting() {
    for (script, cause) in
        [("exit 0", "status 0 before the command"), ("echo NOT READY; sleep 120", "within 1.0 s")]
    {
        let project = with_cotenant(script);
        project
            .forkcheck("cotenant --sms 1 --binary busy --wait 1 -- touch ran")
            .gives(1, "")
            .says(cause)
            .says("see cotenant.");
        assert!(!project.path("ran").exists());
    }
}

fn a_cotenant_that_dies_fails_the_command() {
    let project = with_cotenant("echo READY; until [ -e ran ]; do sleep 0.01; done");
    let ran =
        project.forkcheck("cotenant --sms 1 --binary busy --log l -- sh -c 'touch ran; sleep 120'");
    ran.gives(1, "").says("while the command ran; see l");
}

fn the_log_moves_where_the_folder_is_read_only() {
    let project = with_cotenant("echo READY; sleep 120");
    let mut command = project
        .command(&format!("cotenant --sms 1 --binary {} true", project.path("busy").display()));
    // Not even root can write there.
    project
        .finish(command.current_dir("/proc"))
        .gives(0, "")
        .says(&project.path("tmp/cotenant.").display().to_string());
}

fn the_cotenant_always_ends() {
    for (signal, code) in
        [(Signal::SIGINT, Some(130)), (Signal::SIGTERM, Some(130)), (Signal::SIGKILL, None)]
    {
        for script in ["echo READY", "touch ran"] {
            let project =
                with_cotenant(&format!("trap '' TERM; setsid -f sleep 120; {script}; sleep 120"));
            let running = project.start(
                &mut project
                    .command("cotenant --sms 1 --binary busy -- sh -c 'touch ran; sleep 120'"),
            );
            project.await_file("ran");
            running.signal(signal);
            assert_eq!(running.wait().code, code);
            eventually("everything to go", Duration::from_secs(10), || {
                project.leftovers().is_empty()
            });
        }
    }
}
