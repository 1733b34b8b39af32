//! The subjects whose absence is a failure.

use crate::input::InputError;
use crate::subject::{Builtin, Spec};
use crate::text;

const VARIABLE: &str = "FORKCHECK_REQUIRE";
/// Not a subject, and not a part of `all`: most machines that want every compiler have no GPU.
const GPU: &str = "gpu";
const EVERY: [&str; 4] = ["all", "1", "true", "yes"];
const NONE: [&str; 4] = ["", "0", "false", "no"];

#[derive(Default)]
pub struct Required(Vec<String>);

fn names(list: &str) -> impl Iterator<Item = String> {
    // What has an `=` is an option of the subject before it.
    let words = list.split([',', ' ']).filter(|word| !word.contains('='));
    words.map(str::to_lowercase).filter(|word| !NONE.contains(&word.as_str()))
}

fn matches(name: &str, spec: &Spec) -> bool {
    let full = spec.version.as_ref().map(|version| format!("{}@{version}", spec.name));
    EVERY.contains(&name) || spec.name.eq_ignore_ascii_case(name) || full.as_deref() == Some(name)
}

impl Required {
    /// Joins `--require`, the project's list and the variable. A slip would quietly require nothing.
    pub fn new(
        flags: &[String],
        project: &[String],
        specs: &[Spec],
    ) -> Result<Required, InputError> {
        let variable = std::env::var(VARIABLE).unwrap_or_default();
        let own = || specs.iter().map(|spec| spec.name.as_str());
        let unmatched =
            |name: &String| name != GPU && !specs.iter().any(|spec| matches(name, spec));
        if let Some(name) = flags.iter().flat_map(|list| names(list)).find(unmatched) {
            let error = InputError::new(format!(
                "--require names `{name}`, which is not a subject of this run"
            ));
            return Err(error.help(text::suggest(&name, own().chain(["all", GPU]))));
        }
        // One variable serves many runs, so it may name a built-in subject that this run lacks.

        let unknown =
            |name: &String| !Builtin::names().any(|known| name.split('@').next() == Some(known));
        for (source, list) in
            project.iter().map(|list| ("`require`", list)).chain([(VARIABLE, &variable)])
        {
            // The project's list may name its own adapter, which this run has left out.
            let is_file = |name: &String| source != VARIABLE && name.ends_with(".py");
            if let Some(name) =
                names(list).filter(unmatched).filter(unknown).find(|name| !is_file(name))
            {
                let error = InputError::new(format!("{source} names the unknown subject `{name}`"));
                return Err(error.help(text::suggest(&name, Builtin::names().chain(["all", GPU]))));
            }
        }
        Ok(Required(
            flags.iter().chain(project).chain([&variable]).flat_map(|list| names(list)).collect(),
        ))
    }

    pub fn gpu(&self) -> bool {
        self.0.iter().any(|name| name == GPU)
    }

    pub fn covers(&self, spec: &Spec) -> bool {
        self.0.iter().any(|name| matches(name, spec))
    }
}
