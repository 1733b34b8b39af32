//! `NAME@VERSION` installs whole, once, and only when it must.

use std::process::Command;
use std::time::Duration;

use nix::sys::signal::Signal;

use crate::project::{Project, eventually};

crate::tests! {
    racing_runs_install_once_with_uv: "network", "uv";
    racing_runs_install_once_with_pip: "network";
    a_release_that_does_not_exist_is_broken: "network";
    a_killed_install_leaves_nothing: "python3";
    the_users_overrides_do_not_choose_the_version: "network", "uv";
    pips_constraints_do_not_stop_an_install: "network";
}

/// The smallest real release.
const RELEASE: &str = "nvrtc@12.4.127";

fn command(project: &Project, subject: &str, with_uv: bool) -> Command {
    let mut command = project.command(&format!("run owner-killed --start fork -s {subject}"));
    if !with_uv {
        let python = which::which("python3").unwrap();
        project.write("bin/python3", format!("#!/bin/sh\nexec '{}' \"$@\"\n", python.display()));
        assert!(project.command_of("chmod", "+x bin/python3").status().unwrap().success());
        command.env("PATH", format!("{}:/usr/bin:/bin", project.path("bin").display()));
    }
    command.env("FORKCHECK_HOME", project.path("home é"));
    command
}

fn folders(project: &Project) -> Vec<String> {
    let entries = project.path("home é/releases").read_dir().into_iter().flatten().flatten();
    entries
        .filter(|entry| entry.path().is_dir())
        .map(|entry| entry.file_name().into_string().unwrap())
        .collect()
}

fn race(with_uv: bool) {
    let project = Project::new();
    let mut command = command(&project, RELEASE, with_uv);
    let runs = [project.start(&mut command), project.start(&mut command)].map(|run| run.wait());
    let installs = runs.iter().filter(|ran| ran.gives(0, "").err.contains("installed nvrtc"));
    let installs: Vec<_> = installs.collect();
    assert_eq!((installs.len(), folders(&project)), (1, vec![RELEASE.to_owned()]));
    installs[0].says(if with_uv { "+ nvidia-cuda-nvrtc" } else { "Successfully installed" });
    // With no installer and no Python in reach, nothing could be fetched.
    project
        .finish(command.env("PATH", "/nonexistent"))
        .gives(0, "")
        .says("NVRTC 12.4")
        .omits("install");
}

fn racing_runs_install_once_with_uv() {
    race(true);
}

fn racing_runs_install_once_with_pip() {
    race(false);
}

fn a_release_that_does_not_exist_is_broken() {
    let project = Project::new();
    let ran = project.finish(&mut command(&project, "nvrtc@12.0.0", true));
    ran.gives(2, "").says("cannot install nvrtc@12.0.0").says("nvidia-cuda-nvrtc-cu12");
    assert_eq!(folders(&project), [""; 0]);
}

fn a_killed_install_leaves_nothing() {
    let project = Project::new();
    let running = project.start(command(&project, RELEASE, false).env("PIP_NO_INDEX", "1"));
    running.await_stderr("installing");
    eventually("the staging folder", Duration::from_secs(60), || !folders(&project).is_empty());
    running.signal(Signal::SIGKILL);
    let gone = || project.leftovers().is_empty() && folders(&project).is_empty();
    eventually("everything to go", Duration::from_secs(10), gone);
}

const OTHER_PIN: &str = "nvidia-cuda-nvrtc-cu12==12.9.86";

fn the_users_overrides_do_not_choose_the_version() {
    let project = Project::new();
    project.write("pyproject.toml", format!("[tool.uv]\noverride-dependencies = [{OTHER_PIN:?}]"));
    let run = |subject| project.finish(&mut command(&project, subject, true));
    run(RELEASE).exits(0).says("NVRTC 12.4");
    // An earlier forkcheck may have left one release under the name of another.
    let releases = project.path("home é/releases");
    std::fs::rename(releases.join(RELEASE), releases.join("nvrtc@12.9.86")).unwrap();
    run("nvrtc@12.9.86").exits(0).says("installing").says("NVRTC 12.9");
    // The metadata may be right while the code is another release's.
    std::fs::rename(releases.join("nvrtc@12.9.86"), releases.join(RELEASE)).unwrap();
    let pattern =
        format!("{}/{RELEASE}/lib/*/site-packages/nvidia_cuda_nvrtc*-info", releases.display());
    let metadata = glob::glob(&pattern).unwrap().next().unwrap().unwrap();
    std::fs::rename(
        &metadata,
        metadata.with_file_name("nvidia_cuda_nvrtc_cu12-12.4.127.dist-info"),
    )
    .unwrap();
    run(RELEASE).exits(2).says("NVRTC 12.9 was loaded in place of nvrtc@12.4.127");
}

fn pips_constraints_do_not_stop_an_install() {
    let project = Project::new();
    project.write("constraints.txt", OTHER_PIN);
    let mut command = command(&project, RELEASE, false);
    project
        .finish(command.env("PIP_CONSTRAINT", project.path("constraints.txt")))
        .exits(0)
        .says("NVRTC 12.4");
}
