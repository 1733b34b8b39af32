//! What `attach` saw of a running tree of processes.

use crate::model::{Clue, Finding, Position, Stack};

pub struct Inspection {
    /// Of the top process.
    pub name: String,
    pub tree: Vec<TreeMember>,
    pub deadlocks: Vec<Finding>,
    /// Hangs that are likely, and not proved.
    pub warnings: Vec<Finding>,
    pub clues: Vec<Clue>,
    pub positions: Vec<Position>,
    /// Of every thread.
    pub stacks: Vec<Stack>,
}

pub struct TreeMember {
    pub pid: i32,
    /// How many processes of the tree are above it.
    pub depth: usize,
    pub command: String,
}
