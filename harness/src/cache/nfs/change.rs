//! What the model of NFS does to one call.

use nix::errno::Errno;

use crate::sys::arch::Registers;

/// How the model changes a call before it is made.
#[derive(Clone, Copy)]
#[allow(clippy::large_enum_variant)] // A change lives for one call.
pub enum Change {
    /// The call is not made, and has this result.
    Answer(i64),
    /// The call is made with these registers.
    Rewrite(Registers),
    /// The call with these registers is made in its place, and it has this result.
    Replace(Registers, i64),
}

impl Change {
    pub fn fail(error: Errno) -> Option<Change> {
        Some(Change::Answer(-(error as i64)))
    }
}
