//! One operation on the cache, once it has been made.

use nix::errno::Errno;
use serde::{Deserialize, Serialize};

use crate::model::NfsBehaviour;
use crate::sys::calls::Verb;

/// The errors that are injected. An id holds a place in this list, so the order never changes.
pub const ERRORS: [Errno; 5] =
    [Errno::ENOSPC, Errno::EDQUOT, Errno::EROFS, Errno::EIO, Errno::EBUSY];

/// Names one operation of a rank in every run: the `nth` of those with one verb and one shape of path.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Point {
    pub kind: u16,
    pub nth: u32,
}

/// Why an operation did not do what a local disk would have.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Alteration {
    Injected,
    Nfs(NfsBehaviour),
    /// The rank was held before the call, which it never made.
    Stopped,
    /// The call waits for a lock, and is made again later.
    Waits,
}

/// What an operation depends on and what it changes, each as a number that holds within one run.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Footprint {
    pub reads: Vec<u32>,
    pub writes: Vec<u32>,
}

impl Footprint {
    pub fn conflicts_with(&self, other: &Footprint) -> bool {
        let disturbs = |writer: &Footprint, user: &Footprint| {
            writer.writes.iter().any(|key| user.reads.contains(key) || user.writes.contains(key))
        };
        disturbs(self, other) || disturbs(other, self)
    }

    pub fn add(&mut self, other: Footprint) {
        self.reads.extend(other.reads);
        self.writes.extend(other.writes);
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Operation {
    pub rank: usize,
    pub point: Point,
    pub verb: Verb,
    /// Within the cache folder.
    pub path: String,
    /// For a rename or a link, the old name.
    pub old_path: Option<String>,
    /// Counts the threads of the run, in the order of their first operations.
    pub thread: usize,
    pub error: Option<i32>,
    /// How many bytes were read, mapped or written.
    pub bytes: u64,
    /// The call asked to change something.
    pub is_write: bool,
    /// The call left the cache other than it was.
    pub is_change: bool,
    /// The rank repeated an earlier operation, to see whether another rank had acted.
    pub is_poll: bool,
    /// Which of [`ERRORS`] the call could really have given, a bit for each.
    pub possible_errors: u8,
    pub footprint: Footprint,
    pub alteration: Option<Alteration>,
    pub source: Option<String>,
}

impl Operation {
    /// An operation that has succeeded, and has touched nothing.
    pub fn new(rank: usize, point: Point, verb: Verb, path: String) -> Operation {
        Operation {
            rank,
            point,
            verb,
            path,
            old_path: None,
            thread: 0,
            error: None,
            bytes: 0,
            is_write: false,
            is_change: false,
            is_poll: false,
            possible_errors: 0,
            footprint: Footprint::default(),
            alteration: None,
            source: None,
        }
    }

    /// Whether swapping the two could change what either does.
    pub fn conflicts_with(&self, other: &Operation) -> bool {
        self.footprint.conflicts_with(&other.footprint)
    }

    /// `error` is a place in [`ERRORS`].
    pub fn can_give(&self, error: usize) -> bool {
        self.possible_errors & (1 << error) != 0
    }
}

/// The bits of [`Operation::possible_errors`] for these errors.
pub fn error_bits(errors: &[Errno]) -> u8 {
    let places = (0..ERRORS.len()).filter(|&place| errors.contains(&ERRORS[place]));
    places.map(|place| 1 << place).sum()
}
