//! Holds what was observed against what was known.

use serde::{Deserialize, Serialize};

use super::Record;
use crate::verdict::Verdict;

/// A finding that a project expects.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Known {
    pub verdict: Verdict,
    pub reason: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Standing {
    Passed,
    Known,
    /// A finding, where none or another was known.
    Failed,
    /// A pass, where a finding was known and the case is not racy.
    UnexpectedPass,
    Skipped,
    Broken,
}

impl Record {
    /// Each kind of finding that its runs gave.
    pub fn faults(&self) -> Vec<Verdict> {
        let all = [self.verdict].into_iter().chain(self.other_verdicts.iter().copied());
        all.filter(|verdict| verdict.is_finding()).collect()
    }

    pub fn standing(&self) -> Standing {
        let is_known = |verdict: &Verdict| self.known.iter().any(|known| known.verdict == *verdict);
        match self.verdict {
            Verdict::Skipped => Standing::Skipped,
            Verdict::Broken => Standing::Broken,
            Verdict::Pass if self.known.is_empty() || self.racing.is_some() => Standing::Passed,
            Verdict::Pass => Standing::UnexpectedPass,
            _ if self.faults().iter().all(is_known) => Standing::Known,
            _ => Standing::Failed,
        }
    }

    /// Whether a reader must be told of it.
    pub fn is_news(&self) -> bool {
        matches!(self.standing(), Standing::Failed | Standing::UnexpectedPass | Standing::Broken)
    }

    /// Its verdict, and how that stands.
    pub fn cell(&self) -> String {
        match self.standing() {
            Standing::Known => format!("{} (known)", self.verdict),
            Standing::UnexpectedPass => "unexpected pass".to_owned(),
            _ => self.verdict.to_string(),
        }
    }

    pub(super) fn known_lines(&self) -> Vec<String> {
        let mut lines = Vec::from_iter(
            self.known
                .iter()
                .map(|Known { verdict, reason }| format!("known as {verdict}: {reason}")),
        );
        if self.standing() == Standing::UnexpectedPass {
            lines.push(
                "if the fault is fixed, remove its entry; `forkcheck run --accept` does".to_owned(),
            );
        }
        lines
    }
}
