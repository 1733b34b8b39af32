//! Asks a Python interpreter what it has.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Mutex, PoisonError};

use serde::Deserialize;

#[derive(Clone, Debug, Deserialize)]
pub struct Interpreter {
    pub executable: PathBuf,
    pub version: (u32, u32, u32),
    packages: BTreeMap<String, Vec<PathBuf>>,
}

impl Interpreter {
    /// The chosen interpreter, else the one on `PATH`. The error says what to do.
    pub fn find(chosen: Option<&Path>) -> Result<Interpreter, String> {
        type Answers = BTreeMap<Option<PathBuf>, Result<Interpreter, String>>;
        static ANSWERS: Mutex<Answers> = Mutex::new(BTreeMap::new());
        let mut answers = ANSWERS.lock().unwrap_or_else(PoisonError::into_inner);
        let answer = answers.entry(chosen.map(Path::to_owned)).or_insert_with(|| match chosen {
            // A chosen program stays as it is: it may be a script that sets the environment up.
            Some(path) => ask(path).map(|found| Interpreter { executable: path.into(), ..found }),
            // One on `PATH` is often a slow shim, so agents run what it leads to.
            None => match which::which("python3").or_else(|_| which::which("python")) {
                Ok(path) => ask(&path),
                Err(_) => {
                    Err("there is no python3 on PATH; install it, or add `,python=PATH`".into())
                }
            },
        });
        answer.clone()
    }

    /// The folders of a package that `probe.py` asks about; none if it is not installed.
    pub fn package(&self, name: &str) -> &[PathBuf] {
        self.packages.get(name).map_or(&[], Vec::as_slice)
    }
}

fn ask(path: &Path) -> Result<Interpreter, String> {
    let shown = path.display();
    let output = crate::sys::output_of(
        Command::new(path).args(["-c", include_str!("../../python/probe.py")]),
    )
    .map_err(|error| format!("cannot run {shown}: {error}"))?;
    let found = output.lines().rev().find_map(|line| serde_json::from_str(line).ok());
    match found {
        Some(found @ Interpreter { version, .. }) if version >= (3, 9, 0) => Ok(found),
        Some(_) => Err(format!("{shown} is older than Python 3.9")),
        None => Err(format!("{shown} did not answer as a Python 3 interpreter")),
    }
}
