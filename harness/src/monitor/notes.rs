//! What the monitor has to tell the pytest plugin.

use serde::Serialize;

use crate::model::{Finding, Record};
use crate::report::Style;

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum NoteKind {
    /// The test could not go on, and fails.
    Blocked,
    /// A process could not wake, which may be why a test has failed.
    Stuck,
    Crashed,
    LeftOver,
    /// A hang that is not proved.
    Warning,
}

#[derive(Serialize)]
pub struct Note {
    pub kind: NoteKind,
    /// The test to which it is put down. Empty outside any test.
    pub test: String,
    pub text: String,
}

impl Note {
    pub fn new(kind: NoteKind, test: &str, finding: &Finding, style: Style) -> Note {
        let mut text = format!("{}: {}", finding.verdict, style.diagnosis(finding));
        if let Some(remedy) = Record::of(finding).advised(&[]).remedy {
            text += &format!("\nremedy: {remedy}");
        }
        Note { kind, test: test.to_owned(), text }
    }
}
