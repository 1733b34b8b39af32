//! `forkcheck list`.

use std::path::PathBuf;

use clap::Args;

use super::console::say;
use crate::case::Case;
use crate::config::Config;
use crate::input::InputError;
use crate::model::Start;
use crate::report::Exit;
use crate::subject::{BUILTINS, Builtin};
use crate::text::{self, printable};

#[derive(Args)]
pub struct Arguments {
    /// Check these cases and show their steps
    #[arg(value_name = "CASE")]
    cases: Vec<PathBuf>,
}

pub fn list(arguments: &Arguments) -> Result<Exit, InputError> {
    let cases = Config::load(None)?.all_cases(&arguments.cases)?;
    if !arguments.cases.is_empty() {
        say(&cases.iter().map(in_full).collect::<Vec<_>>().join("\n"));
        return Ok(Exit::Success);
    }
    let cases = cases.iter().map(|case| (case.name.as_str(), about(case)));
    let subjects = BUILTINS.iter().map(|Builtin { name, about, keys, .. }| {
        (*name, format!("{about}. Options: {}", keys.join(", ")))
    });
    let adapter =
        ("path/to/adapter.py", "Your own compiler. Options: python, and any of its own".to_owned());
    let kernels = text::list(forkcheck_kernels::ALL.iter().map(|kernel| kernel.name), "and");
    let (cases, subjects) = (columns(cases), columns(subjects.chain([adapter])));
    say(&format!(
        "Cases\n{cases}\nSubjects\n{subjects}\nKernels\n  {kernels}, or a file of your own\n"
    ));
    Ok(Exit::Success)
}

fn about(case: &Case) -> String {
    let starts =
        (case.starts != Start::ALL).then(|| format!(" ({} only)", text::list(&case.starts, "and")));
    format!(
        "{}{}{}{}",
        case.tags.iter().map(|tag| format!("[{tag}] ")).collect::<String>(),
        case.about,
        starts.unwrap_or_default(),
        match (case.needs_launch, case.needs_gpu) {
            (true, _) => " (needs a GPU)",
            (false, true) => " (needs a GPU, or --fake-gpu)",
            (false, false) => "",
        }
    )
}

fn in_full(case: &Case) -> String {
    let steps = case
        .script
        .steps
        .iter()
        .map(|step| format!("{:4}  {}: {}", step.number, step.process, step.action));
    let lines = [format!("{}  {}", case.name, about(case))].into_iter().chain(steps);
    lines.map(|line| format!("{}\n", printable(line.trim_end()))).collect()
}

pub fn columns<'a>(rows: impl Iterator<Item = (&'a str, String)>) -> String {
    let rows: Vec<_> = rows.collect();
    let width = rows.iter().map(|(name, _)| name.len()).max().unwrap_or(0);
    rows.iter()
        .map(|(name, about)| format!("  {:width$}  {}\n", printable(name), printable(about)))
        .collect()
}
