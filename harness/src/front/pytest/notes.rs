//! What the monitor has to tell the pytest plugin.

use serde::Serialize;

use crate::model::{Finding, Record};
use crate::report::Style;
use crate::text::printable;

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum NoteKind {
    /// The test could not go on, and fails.
    Blocked,
    /// A process could not wake, which may be why a test has failed.
    Stuck,
    Crashed,
    LeftOver,
    /// A child used CUDA in vain, or something happened that is denied. The test fails.
    Cuda,
    /// A fork after CUDA was initialised.
    Hazard,
    /// What the faked GPU may have changed.
    FakeGpu,
    /// The faked GPU has made up a value. A test that then fails is skipped.
    MadeUp,
    /// It has refused a call. A test that then fails is skipped, and one that passes has a gap.
    Refused,
    /// Something that is not proved, such as a hang.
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
        Note::of_record(kind, test, Record::of(finding), style)
    }

    pub fn of_record(kind: NoteKind, test: &str, record: Record, style: Style) -> Note {
        let mut text = format!("{}: {}", record.verdict(), style.diagnosis(&record));
        if let Some(remedy) = record.advised(&[]).remedy {
            text += &format!("\nremedy: {remedy}");
        }
        Note { kind, test: test.to_owned(), text }
    }

    pub fn plain(kind: NoteKind, test: &str, text: &str) -> Note {
        let text = Vec::from_iter(text.split('\n').map(printable)).join("\n");
        Note { kind, test: test.to_owned(), text }
    }
}
