//! What a check is run on.

use std::sync::Arc;
use std::time::Duration;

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

    /// How long each of its runs lasts at most, if it is a job that is ended as healthy.
    pub fn stop_after(&self) -> Option<Duration> {
        match self {
            Target::Subject(_) => None,
            Target::Command(program) => program.stop_after,
        }
    }

    /// The options that a replay needs in order to launch it alike, each after a space.
    pub fn flags(&self) -> String {
        let stop =
            self.stop_after().map(|time| format!(" --stop-after {}", text::typed_time(time)));
        self.fake_gpu().map(FakeDevices::flags).unwrap_or_default() + &stop.unwrap_or_default()
    }

    /// What a shell needs in order to run one of forkcheck's commands on it, up to that command's name.
    pub fn invocation(&self, name: &str) -> String {
        let Target::Command(program) = self else { return format!("forkcheck {name}") };
        let word = |text: &std::ffi::OsStr| text::exact_command_line(&[text.to_owned()]);
        let folder = program.folder.iter().map(|it| format!("cd {} && ", word(it.as_os_str())));
        let path = program.python_path().map(|path| format!("PYTHONPATH={} ", word(&path)));
        format!("{}forkcheck {name}", String::from_iter(folder.chain(path)))
    }
}
