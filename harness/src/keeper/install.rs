//! Runs an installer, so that neither it nor a half-built folder outlives the runner.

use std::os::fd::AsFd;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use nix::poll::{PollFd, PollFlags};
use nix::unistd::Pid;
use serde::{Deserialize, Serialize};

use super::lifeline::Lifeline;
use super::member::Output;
use super::scratch::{self, Scratch};
use super::tree::Tree;
use super::{Answer, JobAbort};
use crate::diagnosis::Libraries;
use crate::sys::Status;

#[derive(Debug, Serialize, Deserialize)]
pub struct Install {
    /// A folder to make, on the file system of `destination`. It is removed whatever happens.
    pub staging: PathBuf,
    /// What the commands build, inside `staging`.
    pub built: PathBuf,
    pub destination: PathBuf,
    pub commands: Vec<Vec<String>>,
}

pub fn install(install: &Install, lifeline: &mut Lifeline) -> Result<Answer, JobAbort> {
    let mut staging = Scratch::new(install.staging.clone());
    let tmp = staging.folder("tmp")?;
    for (program, arguments) in install.commands.iter().filter_map(|words| words.split_first()) {
        let mut command = Command::new(program);
        command.args(arguments).env("TMPDIR", &tmp).env("NO_COLOR", "1");
        run(command, lifeline)?;
    }
    // What is there was made from an interpreter that is gone.
    scratch::remove(&install.destination)?;
    std::fs::rename(&install.built, &install.destination)?;
    Ok(Answer::Installed)
}

fn run(mut command: Command, lifeline: &mut Lifeline) -> Result<(), JobAbort> {
    let mut libraries = Libraries::default();
    let mut tree = Tree::new(false, &mut libraries);
    let (mut output, writer) = Output::new()?;
    let program = command.get_program().display().to_string();
    let child = command.stdout(writer.try_clone()?).stderr(writer).spawn();
    let child =
        child.map_err(|error| JobAbort::Failed(format!("cannot start {program}: {error}")))?;
    let pid = Pid::from_raw(child.id() as i32);
    tree.plant(pid);
    let mut unsent = Vec::new();
    loop {
        let pipe = output.pipe.iter().map(|pipe| PollFd::new(pipe.as_fd(), PollFlags::POLLIN));
        lifeline.wait(&Vec::from_iter(pipe), Duration::from_secs(1))?;
        tree.pump();
        unsent.extend(output.read());
        let whole = unsent.iter().rposition(|&byte| byte == b'\n').map_or(0, |at| at + 1);
        for line in crate::text::from_bytes(unsent.drain(..whole).as_slice()).lines() {
            lifeline.send(&Answer::Line(line.to_owned()))?;
        }
        match tree.processes[&pid].status {
            None => {}
            Some(Status::Exited(0)) => return Ok(()),
            Some(status) => {
                return Err(JobAbort::Failed(format!("{program} {status}\n{}", output.tail())));
            }
        }
    }
}
