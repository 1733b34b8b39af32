//! What every subcommand writes to: standard output, standard error and the JSON report.

use std::io::Write;
use std::path::PathBuf;
use std::sync::OnceLock;

use crate::input::InputError;
use crate::report::Destination;

/// The first failure to write to standard output. The work goes on, so that its files are written.
pub static STDOUT_ERROR: OnceLock<std::io::Error> = OnceLock::new();

/// Writes to standard output, without colour where that is not wanted. A closed pipe is no error.
pub fn say(text: &str) {
    let mut stdout = anstream::stdout();
    if let Err(error) = stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush())
        && error.kind() != std::io::ErrorKind::BrokenPipe
    {
        STDOUT_ERROR.get_or_init(|| error);
    }
}

/// Writes to standard error, without colour where that is not wanted.
pub fn say_on_stderr(text: &str) {
    let _ = anstream::stderr().write_all(text.as_bytes());
}

/// Where a report is to go, if one was asked for. `inputs` are the files that it must not replace.
pub fn destination(
    path: &Option<PathBuf>,
    inputs: &[PathBuf],
) -> Result<Option<Destination>, InputError> {
    path.as_deref().map(|path| Destination::new(path, inputs)).transpose()
}

/// Writes the JSON if it was asked for, and prints the text, out of its way and even if that fails.
pub fn tell(
    to: Option<&Destination>,
    json: impl FnOnce() -> String,
    text: &str,
) -> Result<(), InputError> {
    let written = to.map_or(Ok(()), |to| to.write(&json()));
    if to.is_some_and(Destination::is_stdout) {
        say_on_stderr(text)
    } else {
        say(text)
    }
    written
}

/// From now on, SIGINT and SIGTERM end the work in good order, with a report of what was done.
pub fn listen_for_interrupt() -> Result<(), InputError> {
    let listening = crate::sys::interrupt::listen(&[nix::libc::SIGINT, nix::libc::SIGTERM]);
    listening.map_err(|error| InputError::new(format!("cannot handle signals: {error}")))
}
