//! The error of pools, hot swaps and saved artifacts.

use super::finding::Finding;
use super::verdict::Verdict;

/// What went wrong. It prints as a message, with the diagnosis where there is one.
#[derive(Clone)]
pub struct Error {
    kind: ErrorKind,
    pub(crate) cause: Cause,
}

#[derive(Clone)]
pub enum Cause {
    Message(String),
    /// A process died or hung.
    Finding(Box<Finding>),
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
        Error { kind, cause: Cause::Message(message.into()) }
    }

    pub(crate) fn of(finding: Box<Finding>) -> Error {
        Error { kind: ErrorKind::Process(finding.verdict), cause: Cause::Finding(finding) }
    }

    pub(crate) fn with_kind(self, kind: ErrorKind) -> Error {
        Error { kind, ..self }
    }

    /// The kind of the error.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }
}
