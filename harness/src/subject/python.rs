//! Asks a Python interpreter what it has.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use super::interpreter::Interpreter;
use crate::protocol::{SetupError, probe};

/// An interpreter, or why it cannot serve, in words that say what to do.
type Found = Result<Interpreter, String>;

impl Interpreter {
    /// The chosen interpreter, else the one on `PATH`.
    pub fn find(chosen: Option<&Path>) -> Found {
        Interpreter::find_within(chosen, probe::DEFAULT_LIMIT)
            .map_err(|error| error.why().to_owned())?
    }

    /// The outer error is for an interpreter that does not answer. Each interpreter is asked once.
    pub fn find_within(chosen: Option<&Path>, limit: Duration) -> Result<Found, SetupError> {
        type Answers = BTreeMap<Option<PathBuf>, Result<Found, SetupError>>;
        static ANSWERS: Mutex<Answers> = Mutex::new(BTreeMap::new());
        let mut answers = ANSWERS.lock().unwrap_or_else(PoisonError::into_inner);
        let answer = answers.entry(chosen.map(Path::to_owned)).or_insert_with(|| match chosen {
            // A chosen program stays as it is: it may be a script that sets the environment up.
            Some(path) => {
                Ok(ask(path, limit)?.map(|found| Interpreter { executable: path.into(), ..found }))
            }
            // One on `PATH` is often a slow shim, so agents run what it leads to.
            None => match which::which("python3").or_else(|_| which::which("python")) {
                Ok(path) => ask(&path, limit),
                Err(_) => {
                    Ok(Err("there is no python3 on PATH; install it, or add `,python=PATH`".into()))
                }
            },
        });
        answer.clone()
    }

    /// The folders of a package that `probe.py` was asked about; none if it is not installed.
    pub fn package(&self, name: &str) -> &[PathBuf] {
        self.packages.get(name).map_or(&[], Vec::as_slice)
    }
}

fn ask(path: &Path, limit: Duration) -> Result<Found, SetupError> {
    let mut command = Command::new(path);
    command.args(["-c", include_str!("../../python/probe.py"), "ensurepip", "pip"]);
    command.args(super::builtin::BUILTINS.iter().filter_map(|builtin| builtin.package));
    Ok(probe::output_within(&command, limit)?.and_then(|output| read_answer(path, &output)))
}

fn read_answer(path: &Path, output: &str) -> Found {
    let shown = path.display();
    let found = output.lines().rev().find_map(|line| serde_json::from_str(line).ok());
    match found {
        Some(found @ Interpreter { version, .. }) if version >= (3, 9, 0) => Ok(found),
        Some(_) => Err(format!("{shown} is older than Python 3.9")),
        None => Err(format!("{shown} did not answer as a Python 3 interpreter")),
    }
}
