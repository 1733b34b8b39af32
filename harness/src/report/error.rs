//! The library's error as text.

use std::fmt;

use super::record::headline;
use super::style::Style;
use crate::model::{Cause, Error, ErrorKind, Record};

impl Error {
    /// The error on one line.
    pub(crate) fn gist(&self) -> String {
        let message = match (&self.cause, self.kind()) {
            (Cause::Finding(finding), ErrorKind::Process(verdict)) => {
                let detail = finding.detail.lines().next().unwrap_or_default();
                return format!("{verdict}: {}: {detail}", headline(finding));
            }
            (Cause::Finding(finding), _) => &finding.detail,
            (Cause::Message(message), _) => message,
        };
        // A C++ compiler marks its errors among its warnings. Python's last line is the cause.
        let mut lines = message.lines().filter(|line| line.contains(char::is_alphabetic));
        let is_marked = |line: &&str| line.contains("error: ") || line.contains("error directive");
        lines.clone().find(is_marked).or(lines.next_back()).unwrap_or_default().trim().to_owned()
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.cause {
            Cause::Message(message) => f.write_str(message),
            Cause::Finding(finding) => {
                f.write_str(&Style::default().diagnosis(&Record::of(finding)))
            }
        }
    }
}

/// Readable when `main` returns the error, or a test unwraps it.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {self}", self.kind())
    }
}

impl std::error::Error for Error {}
