//! What the scheduler is to do in one run.

use serde::{Deserialize, Serialize};

use super::operation::Point;
use crate::model::NfsBehaviour;

/// An id has three bits for a rank.
pub const MOST_RANKS: usize = 8;

/// Without a switch, a rank keeps its turn until it ends or waits. The next by number then gets it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct FaultPlan {
    /// The rank that has the first turn.
    pub first: usize,
    pub switches: Vec<Switch>,
    /// The ranks from this one on pass the turn among themselves after every operation.
    pub alternate_from: Option<usize>,
    pub fault: Option<Fault>,
    /// With none of these, the cache is on a local disk.
    pub nfs: Vec<NfsBehaviour>,
}

/// Before an operation of one rank, the turn goes to another.
///
/// A switch of a rank to itself orders its threads and processes. The one that makes the operation
/// steps aside until the others have come to rest, and one that has stepped aside earlier goes on.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Switch {
    pub rank: usize,
    pub before: Point,
    pub to: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Fault {
    pub rank: usize,
    pub at: Point,
    pub action: Action,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Action {
    /// Holds the rank before the operation, for the job to kill it or to delete its cache.
    Stop,
    /// Fails the operation with this one of [`ERRORS`](super::ERRORS). A lasting error also fails
    /// each later operation of the rank that can give it.
    Fail { error: usize, is_lasting: bool },
}
