//! What a check is run on.

use std::sync::Arc;

use super::launcher::Program;
use super::prepare::Prepared;
use crate::gpu::fake::FakeDevices;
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

    pub fn fake_gpu(&self) -> Option<FakeDevices> {
        match self {
            Target::Subject(subject) => subject.spec.fake_gpu,
            Target::Command(program) => program.fake_gpu,
        }
    }

    /// The options that a replay needs in order to launch it alike, each after a space.
    pub fn flags(&self) -> String {
        self.fake_gpu().map(FakeDevices::flags).unwrap_or_default()
    }
}
