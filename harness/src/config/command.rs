//! One table `[[command]]`: a program of the project's that `check` is run on.

use std::ffi::OsString;
use std::time::Duration;

use serde::de::Error;
use serde::{Deserialize, Deserializer};

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct ListedCommand {
    #[serde(rename = "run", deserialize_with = "words")]
    pub words: Vec<OsString>,
    #[serde(default, deserialize_with = "super::defaults::timeout")]
    pub stop_after: Option<Duration>,
}

fn words<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<OsString>, D::Error> {
    const OF_A_SHELL: [&str; 7] = ["&&", "||", "|", ";", "<", ">", ">>"];
    let words = shlex::split(&String::deserialize(from)?);
    let words = words.ok_or_else(|| Error::custom("a quote in the command is not closed"))?;
    match words.first() {
        None => Err(Error::custom("the command is empty")),
        Some(first) if first.contains('=') && !first.starts_with(['/', '.']) => {
            Err(Error::custom("no shell runs the command; put `env` before the variables"))
        }
        _ if words.iter().any(|word| OF_A_SHELL.contains(&word.as_str())) => {
            Err(Error::custom("no shell runs the command; write it as `sh -c '...'`"))
        }
        Some(_) => Ok(words.into_iter().map(OsString::from).collect()),
    }
}
