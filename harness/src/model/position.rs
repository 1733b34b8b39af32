//! Where one process of a job is, and which processes are at one place.

use serde::{Deserialize, Serialize};

use super::stack::PythonFrame;
use crate::text;

/// What the main thread of a process was doing at one moment.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Position {
    pub pid: i32,
    pub parent: i32,
    pub host: String,
    pub command: String,
    pub rank: Option<usize>,
    /// The number of ranks that its launcher gave.
    pub world_size: Option<usize>,
    /// How it waits, as the rest of a sentence about it, up to the names of the holders.
    pub waits: String,
    /// The processes of this machine that could end the wait.
    pub held_by: Vec<i32>,
    /// The function of the distributed backend in which it waits, such as `all_reduce`.
    pub backend_call: Option<String>,
    /// Its own lines of Python, innermost first.
    pub lines: Vec<PythonFrame>,
    pub collective: Option<Collective>,
}

/// A call that waits for other ranks, as the stand-in for NCCL knows it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Collective {
    pub name: String,
    /// The same for all ranks of one process group.
    pub communicator: String,
    /// Its place among the collectives of its communicator, from 1. A receive has none.
    pub number: Option<u64>,
    pub bytes: u64,
    /// The root, or the sender, by its rank within the group.
    pub peer: Option<u64>,
}

impl Position {
    pub fn has_ranks(all: &[Position]) -> bool {
        all.iter().any(|position| position.rank.is_some())
    }

    /// The processes that are at one place, together. Ranks come first, and the odd ones first of those.
    pub fn groups<'a>(all: impl IntoIterator<Item = &'a Position>) -> Vec<Vec<&'a Position>> {
        let mut groups = text::grouped(all, |&position| {
            let lines = Vec::from_iter(position.lines.iter().map(|it| (&it.file, it.line)));
            // Inside the backend, how a rank waits says nothing more.
            let how = position.backend_call.as_ref().unwrap_or(&position.waits);
            let program = lines.is_empty().then_some(&position.command);
            let holders = (!position.held_by.is_empty()).then_some(&position.host);
            let holders = holders.map(|host| (host, &position.held_by));
            (position.rank.is_some(), how, holders, lines, program, &position.collective)
        });
        groups.iter_mut().for_each(|group| group.sort_by_key(|position| position.rank));
        groups.sort_by_key(|group| {
            let Position { rank, backend_call, .. } = group[0];
            (rank.is_none(), rank.map(|rank| (backend_call.is_some(), group.len(), rank)))
        });
        groups
    }

    /// The rank that the others are likeliest to wait for.
    pub fn odd_rank(all: &[Position]) -> Option<&Position> {
        Some(Position::groups(all).first()?[0]).filter(|position| position.rank.is_some())
    }
}
