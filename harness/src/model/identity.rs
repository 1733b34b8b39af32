//! What a subject says of itself.

use serde::{Deserialize, Serialize};

/// What was really loaded, by its own account.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Identity {
    pub version: Option<String>,
    /// The library, interpreter or program.
    pub path: Option<String>,
    /// Python's version, for a subject that runs in it.
    pub python: Option<String>,
}

/// What decides whether a binary suits a subject, and the tiers that it can compile for.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Traits {
    pub target: Option<String>,
    pub tiers: Vec<String>,
}
