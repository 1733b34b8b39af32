//! Joins what `Suite::expect` asserts of a test with what `forkcheck.toml` knows of it.

use crate::model::{KnownFinding, Verdict};

/// An expected verdict takes the place of the file's findings. The file's gaps stay known.
pub fn known(expected: Option<Verdict>, mut in_file: Vec<KnownFinding>) -> Vec<KnownFinding> {
    if let Some(verdict) = expected {
        in_file.retain(|known| known.verdict == Verdict::Inconclusive);
        in_file.splice(..0, KnownFinding::expected(verdict));
    }
    in_file
}
