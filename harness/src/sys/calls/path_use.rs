//! The path that a system call of a stopped thread names.

use std::path::PathBuf;

use nix::libc;
use nix::unistd::Pid;

use super::row::{Detail, Place, Row, Verb};
use crate::sys::arch::Registers;

pub enum PathUse {
    Lookup,
    Open(i32),
    /// The path gets other content, by a rename or a link.
    Replace,
    MakeFolder,
}

impl PathUse {
    pub fn may_create(&self) -> bool {
        match self {
            PathUse::Lookup => false,
            PathUse::Open(flags) => flags & libc::O_CREAT != 0,
            PathUse::Replace | PathUse::MakeFolder => true,
        }
    }
}

/// The path that a system call is about to use, and how.
pub fn access_of(tid: Pid, call: &Registers) -> Option<(PathBuf, PathUse)> {
    let (row, arguments) = (Row::of(call.syscall()?)?, call.syscall_arguments());
    let (verb, place) = row.file.filter(|(_, place)| !matches!(place, Place::Descriptor(_)))?;
    let access = match verb {
        Verb::Stat if row.detail == Some(Detail::ReadsLink) => PathUse::Open(libc::O_RDONLY),
        Verb::Stat => PathUse::Lookup,
        Verb::Open => PathUse::Open(row.open_flags(tid, arguments)?),
        Verb::Rename | Verb::Link | Verb::Symlink => PathUse::Replace,
        Verb::Mkdir => PathUse::MakeFolder,
        _ => return None,
    };
    let (path, None) = place.resolve(tid, arguments)? else { return None };
    // These name what is open in the process that asks.
    let is_own = ["/proc", "/sys", "/dev/fd", "/dev/stdout", "/dev/stderr"]
        .iter()
        .any(|root| path.starts_with(root));
    (!is_own).then_some((path, access))
}
