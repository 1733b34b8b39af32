//! Runs a short program for what it prints. A keeper runs it, so nothing of it is left behind.

use std::ffi::OsString;
use std::process::Command;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::client::{Job, Keeper, SetupError};
use super::user_files::UserFiles;

pub const DEFAULT_LIMIT: Duration = Duration::from_secs(20);

#[derive(Serialize, Deserialize)]
pub struct ProbeJob {
    pub program: OsString,
    pub arguments: Vec<OsString>,
    pub variables: Vec<(OsString, OsString)>,
    pub limit: Duration,
}

impl Job for ProbeJob {
    const NAME: &str = "probe";
    type Update = ();
    /// The program's standard output, or why it could not be started.
    type Output = Result<String, String>;
}

/// The outer error is for a program that does not end in time, the inner for one that cannot start.
pub fn output_within(
    command: &Command,
    limit: Duration,
) -> Result<Result<String, String>, SetupError> {
    let variables =
        command.get_envs().filter_map(|(name, value)| Some((name.into(), value?.into())));
    let job = ProbeJob {
        program: command.get_program().into(),
        arguments: command.get_args().map(Into::into).collect(),
        variables: variables.collect(),
        limit,
    };
    Keeper::run(&mut None, &job, &UserFiles::Unguarded, drop)
}

pub fn output_of(command: &Command) -> Result<String, String> {
    output_within(command, DEFAULT_LIMIT).map_err(|error| error.why().to_owned())?
}
