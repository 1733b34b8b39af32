//! Runs an installer, so that neither it nor a half-built folder outlives the runner.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use crate::keeper::Perform;
use crate::keeper::helper::Helper;
use crate::keeper::{Context, JobAbort, Scratch};
use crate::protocol::Job;
use crate::subject::Release;
use crate::sys::{Status, files};
use crate::text;

/// The longest that one release may take to install.
pub const INSTALL_LIMIT: Duration = Duration::from_secs(3600);

#[derive(Debug, Serialize, Deserialize)]
pub struct InstallJob {
    pub release: Release,
    /// A folder to make, on the file system of the release's. It is removed whatever happens.
    pub staging: PathBuf,
    /// What the commands build, inside `staging`.
    pub built: PathBuf,
    /// Lists of commands. Each is tried in turn, until one gives the release.
    pub recipes: Vec<Vec<Vec<String>>>,
}

impl Job for InstallJob {
    const NAME: &str = "install";
    const INSTALLS: bool = true;
    /// A line that an installer wrote.
    type Update = String;
    type Output = ();
}

impl Perform for InstallJob {
    fn perform(&self, context: &mut Context) -> Result<(), JobAbort> {
        let (mut staging, began) = (Scratch::new(self.staging.clone()), Instant::now());
        let tmp = staging.folder("tmp")?;
        let mut first_failure = None;
        for recipe in &self.recipes {
            files::remove(&self.built)?;
            let built = recipe.iter().try_for_each(|words| {
                context.tracer.reset(false);
                let ran = run(installer(words, &tmp), context, began);
                // Nothing may write to the staging folder once it is renamed or removed.
                context.tracer.end_all();
                ran
            });
            match built
                .and_then(|()| self.release.check_version_in(&self.built).map_err(JobAbort::Failed))
            {
                Ok(()) => {
                    // A folder that is there already holds another version, or has lost its interpreter.
                    files::remove(&self.release.folder)?;
                    return Ok(std::fs::rename(&self.built, &self.release.folder)?);
                }
                Err(JobAbort::Failed(why)) => _ = first_failure.get_or_insert(why),
                Err(other) => return Err(other),
            }
        }
        Err(JobAbort::Failed(first_failure.unwrap_or_default()))
    }
}

/// A release has an environment of its own, so the limits on the user's versions do not apply to it.
fn installer(words: &[String], tmp: &Path) -> Command {
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]).env("TMPDIR", tmp).env("NO_COLOR", "1");
    // An empty file takes the place of the constraints in `pip.conf` too.
    command.env("PIP_CONSTRAINT", "/dev/null");
    for variable in ["UV_CONSTRAINT", "UV_OVERRIDE", "UV_EXCLUDE"] {
        command.env_remove(variable);
    }
    command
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
