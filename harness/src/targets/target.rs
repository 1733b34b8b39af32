//! What a check is run on.

use std::sync::Arc;

use super::launcher::Program;
use super::prepare::Prepared;
use crate::text;

pub enum Target {
    Subject(Arc<Prepared>),
    Command(Program),
}

impl Target {
    /// What reports and known findings call it.
    pub fn label(&self) -> String {
        match self {
            Target::Subject(subject) => subject.spec.label.clone(),
            Target::Command(program) => text::command_line(&program.words),
        }
    }

    /// The words that name it to a check, after any other option.
    pub fn words(&self) -> String {
        match self {
            Target::Subject(subject) => format!("-s {}", text::operand(&subject.spec.label)),
            Target::Command(program) => format!("-- {}", text::exact_command_line(&program.words)),
        }
    }

    pub fn has_fake_gpu(&self) -> bool {
        match self {
            Target::Subject(subject) => subject.spec.has_fake_gpu,
            Target::Command(program) => program.has_fake_gpu,
        }
    }

    /// The option that a replay needs in order to launch it alike, after a space.
    pub fn flags(&self) -> &'static str {
        if self.has_fake_gpu() { " --fake-gpu" } else { "" }
    }
}
