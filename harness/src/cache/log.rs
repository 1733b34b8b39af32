//! What the scheduler saw in one run.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::operation::{Alteration, Operation};

/// The operations of one run past this many are scheduled, but not recorded.
pub const OPERATION_LIMIT: usize = 20_000;
const FOLDER_LIMIT: usize = 16;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Log {
    /// In the order in which they were made.
    pub operations: Vec<Operation>,
    pub unrecorded: usize,
    /// For each switch of the plan that was made, how many operations came before it.
    pub switched_at: Vec<usize>,
    /// Whether the plan's fault was reached.
    pub has_fired: bool,
    /// The folders outside the cache in which files were opened for writing.
    pub written_elsewhere: BTreeSet<String>,
    /// The ways of using files that the ranks had, and that cannot be seen.
    pub unseen: BTreeSet<String>,
    /// Whether a process that a rank started made an operation.
    pub has_helpers: bool,
}

impl Log {
    pub(super) fn push(&mut self, operation: Operation) {
        // What forkcheck did is always shown, but a rank may go on failing without end.
        let is_altered =
            matches!(operation.alteration, Some(Alteration::Stopped | Alteration::Injected));
        match self.operations.len() < OPERATION_LIMIT + if is_altered { 100 } else { 0 } {
            true => self.operations.push(operation),
            false => self.unrecorded += 1,
        }
    }

    pub(super) fn note_write_elsewhere(&mut self, file: &std::path::Path) {
        let is_device = ["/dev", "/proc", "/sys"].iter().any(|root| file.starts_with(root));
        let is_bytecode = file.iter().any(|name| name == "__pycache__");
        let has_room = self.written_elsewhere.len() < FOLDER_LIMIT;
        if (file.starts_with("/dev/shm") || !is_device) && !is_bytecode && has_room {
            self.written_elsewhere.extend(file.parent().map(|folder| folder.display().to_string()));
        }
    }

    pub fn of_rank(&self, rank: usize) -> impl DoubleEndedIterator<Item = &Operation> {
        self.operations.iter().filter(move |operation| operation.rank == rank)
    }
}
