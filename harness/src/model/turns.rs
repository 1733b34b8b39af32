//! A race or a kill in terms that a plain script can follow: who runs when, and where each one pauses.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Turns {
    /// Each rank here runs until its next pause or its end.
    pub order: Vec<usize>,
    /// A script sees only the calls that name a file, so there may be several ways to place the
    /// pauses. The likeliest comes first.
    pub ways: Vec<Vec<Pause>>,
    /// The rank that is killed at its last pause.
    pub killed: Option<usize>,
    /// How many processes use the cache afterwards, one by one.
    pub later: usize,
    pub world_size: usize,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pause {
    pub rank: usize,
    pub is_after: bool,
    /// As operations name them.
    pub call: String,
    pub path: String,
    /// Which of the rank's calls of that kind it is, from 1.
    pub nth: usize,
}
