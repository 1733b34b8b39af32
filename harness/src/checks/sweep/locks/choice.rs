//! Which of the sites that a thread comes to are to be tried.

use std::collections::HashSet;

use serde::Deserialize;
use serde::Serialize;

use crate::model::LockKind;

/// The sites to try.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Choice {
    /// The site's id, and its kind if that is known.
    Only(String, Option<LockKind>),
    AllBut(HashSet<String>),
}

impl Choice {
    pub fn covers(&self, id: &str) -> bool {
        match self {
            Choice::Only(only, _) => only == id,
            Choice::AllBut(done) => !done.contains(id),
        }
    }
}
