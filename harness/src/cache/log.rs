//! What the scheduler saw in one run.

use crate::model::Gap;
use crate::model::GapKind;
use crate::sys::calls::Verb;
use std::collections::BTreeSet;
use std::collections::HashMap;
use std::collections::HashSet;

use serde::{Deserialize, Serialize};

use super::guide::Turnout;
use super::operation::{Alteration, Operation};
use super::plan::{Fault, MOST_RANKS, Switch};

/// The operations of one run past this many are scheduled, but not recorded.
pub const OPERATION_LIMIT: usize = 20_000;
const FOLDER_LIMIT: usize = 16;

const UNSEEN_USE: GapKind =
    GapKind { name: "unseen-file-use", remedy: "check that part of the cache by other means" };
const MANY_RANKS: GapKind =
    GapKind { name: "too-many-ranks", remedy: "explore a job with fewer ranks" };

/// The gap of a run that has [unrecorded](Log::unrecorded) operations.
pub fn too_many_operations() -> Gap {
    const KIND: GapKind = GapKind {
        name: "too-many-operations",
        remedy: "test a smaller compile, with fewer kernels or files",
    };
    KIND.gap(format!(
        "a run makes over {OPERATION_LIMIT} operations on the cache, and the rest were not tried"
    ))
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Log {
    /// In the order in which they were made.
    pub operations: Vec<Operation>,
    pub unrecorded: usize,
    /// For each of [`Self::switches`], how many operations came before it.
    pub switched_at: Vec<usize>,
    /// The switches that were made, by the plan or by a guide.
    pub switches: Vec<Switch>,
    /// The last fault that was reached.
    pub fired: Option<Fault>,
    /// How each meeting, fault or step aside of a guide has turned out, if the run came to it.
    pub turnouts: Vec<Turnout>,
    /// The folders outside the cache in which files were opened for writing.
    pub written_elsewhere: BTreeSet<String>,
    /// The ways of using files that the ranks had, and that cannot be seen.
    pub unseen: BTreeSet<String>,
    /// The files that one thread or process of a rank changed and another used, in an order that nothing fixed.
    pub shared_by_threads: BTreeSet<String>,
    /// How many ranks a command has started by itself: the highest rank, and one.
    pub own_ranks: usize,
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

    /// What the run did to the cache that could not be seen or ordered.
    pub fn gaps(&self) -> Vec<Gap> {
        let unseen = self
            .unseen
            .iter()
            .map(|way| UNSEEN_USE.gap(format!("a rank used {way}, which forkcheck cannot follow")));
        let unordered = (self.own_ranks > MOST_RANKS).then(|| {
            MANY_RANKS.gap(format!("of {} ranks, only {MOST_RANKS} were ordered", self.own_ranks))
        });
        unseen.chain(unordered).chain((self.unrecorded > 0).then(too_many_operations)).collect()
    }

    /// Whether one rank used a file that another had written, or was about to. In a cache that holds
    /// no file, the folders are all that there is to share.
    pub fn has_shared_file(&self) -> bool {
        let uses =
            || self.operations.iter().filter(|it| it.verb != Verb::Mkdir && it.verb != Verb::Exit);
        let folders = HashSet::<&str>::from_iter(
            self.operations.iter().filter(|it| it.verb == Verb::Mkdir).map(|it| &*it.path),
        );
        let writes = uses().filter(|it| it.is_write && !folders.contains(&*it.path));
        let writers = HashMap::<&str, usize>::from_iter(writes.map(|it| (&*it.path, it.rank)));
        let has_only_folders = writers.is_empty() && !folders.is_empty();
        has_only_folders
            || uses().any(|it| writers.get(&*it.path).is_some_and(|&writer| writer != it.rank))
    }

    pub fn of_rank(&self, rank: usize) -> impl DoubleEndedIterator<Item = &Operation> {
        self.operations.iter().filter(move |operation| operation.rank == rank)
    }
}
