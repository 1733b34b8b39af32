//! The error of pools, hot swaps and saved artifacts.

use std::fmt;

use crate::input::Mistake;
use crate::verdict::Verdict;

/// What went wrong. It prints as a message, with the diagnosis where there is one.
#[derive(Clone)]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

/// The kinds of [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A subject, kernel or setting is wrong, or over a limit.
    Input,
    /// The subject is absent or does not load, or the pool cannot be used.
    Setup,
    /// The compiler reported an error. Its process goes on.
    Compiler,
    /// A process died or hung, with this verdict. If it was a worker, it is replaced.
    Process(Verdict),
    /// A saved artifact cannot be written or read, or is damaged.
    Artifact,
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Error {
        Error { kind, message: message.into() }
    }

    /// Its kind.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

/// Readable when `main` returns it, or a test unwraps it.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {}", self.kind, self.message)
    }
}

impl std::error::Error for Error {}

#[doc(hidden)]
impl From<Mistake> for Error {
    fn from(mistake: Mistake) -> Error {
        Error::new(ErrorKind::Input, mistake.summary())
    }
}
