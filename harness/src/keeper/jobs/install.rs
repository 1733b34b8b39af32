//! Runs an installer, so that neither it nor a half-built folder outlives the runner.

use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use crate::keeper::abort::JobAbort;
use crate::keeper::context::Context;
use crate::keeper::helper::Helper;
use crate::keeper::scratch::Scratch;
use crate::protocol::Job;
use crate::sys::{Status, files};
use crate::text;

/// The longest that one release may take to install.
pub const INSTALL_LIMIT: Duration = Duration::from_secs(3600);

#[derive(Debug, Serialize, Deserialize)]
pub struct InstallJob {
    /// A folder to make, on the file system of `destination`. It is removed whatever happens.
    pub staging: PathBuf,
    /// What the commands build, inside `staging`.
    pub built: PathBuf,
    pub destination: PathBuf,
    pub commands: Vec<Vec<String>>,
}

impl Job for InstallJob {
    const NAME: &str = "install";
    /// A line that an installer wrote.
    type Update = String;
    type Output = ();
}

pub fn perform(job: &InstallJob, context: &mut Context) -> Result<(), JobAbort> {
    let (mut staging, began) = (Scratch::new(job.staging.clone()), Instant::now());
    let tmp = staging.folder("tmp")?;
    for (program, arguments) in job.commands.iter().filter_map(|words| words.split_first()) {
        let mut command = Command::new(program);
        command.args(arguments).env("TMPDIR", &tmp).env("NO_COLOR", "1");
        context.tracer.reset(false);
        let ran = run(command, context, began);
        // Nothing may write to the staging folder once it is renamed or removed.
        context.tracer.end_all();
        ran?;
    }
    // A folder that is there already was made from an interpreter that is gone.
    files::remove(&job.destination)?;
    Ok(std::fs::rename(&job.built, &job.destination)?)
}

fn run(command: Command, context: &mut Context, began: Instant) -> Result<(), JobAbort> {
    let program = command.get_program().display().to_string();
    let mut helper = Helper::start(&mut context.tracer, &command, true)?;
    let mut unsent = Vec::new();
    let ending = loop {
        let (chunk, status) = helper.turn(context)?;
        unsent.extend(chunk);
        let whole = unsent.iter().rposition(|&byte| byte == b'\n').map_or(0, |at| at + 1);
        for line in text::from_bytes(unsent.drain(..whole).as_slice()).lines() {
            context.runner.update(line)?;
        }
        match status {
            None if began.elapsed() < INSTALL_LIMIT => {}
            None => break format!("was not done after {}", text::duration(INSTALL_LIMIT)),
            Some(Status::Exited(0)) => return Ok(()),
            Some(status) => break status.to_string(),
        }
    };
    Err(JobAbort::Failed(match helper.gate.failure() {
        Some(why) => format!("cannot start {why}"),
        None => format!("{program} {ending}\n{}", helper.output.tail()),
    }))
}
