//! A gap: something that a check should have seen or tried in this run, and did not.

use serde::{Deserialize, Serialize};

/// One kind of gap. The code that can notice it declares it, and `docs/verdicts.md` lists them all.
pub struct GapKind {
    /// Users store this name in `forkcheck.toml`, so it never changes.
    pub name: &'static str,
    pub remedy: &'static str,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Gap {
    pub kind: String,
    pub detail: String,
    pub remedy: String,
}

impl GapKind {
    pub fn gap(&self, detail: impl Into<String>) -> Gap {
        Gap { kind: self.name.to_owned(), detail: detail.into(), remedy: self.remedy.to_owned() }
    }
}
