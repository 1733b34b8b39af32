//! Whether a system call would change a file, were it made now.

use std::path::Path;

use nix::libc::{O_ACCMODE, O_CREAT, O_EXCL, O_RDONLY, O_TRUNC};
use nix::unistd::{AccessFlags, access};

use crate::sys::calls::{FileCall, Verb};

fn is_writable(path: &Path) -> bool {
    access(path, AccessFlags::W_OK).is_ok()
}

/// The paths that the call would change. There are none for a call that is bound to fail, such as
/// the `mkdir` of a folder that is there.
pub fn changed_paths(call: &FileCall) -> Vec<&Path> {
    let found = call.path.symlink_metadata().ok();
    let can_change_name = call.path.parent().is_some_and(is_writable);
    let writes = call.flags & O_ACCMODE != O_RDONLY || call.has_flag(O_TRUNC);
    let would_change = match (call.verb, found) {
        (Verb::Open, None) => call.has_flag(O_CREAT) && can_change_name,
        (Verb::Open, Some(_)) if !writes || call.has_flag(O_CREAT | O_EXCL) => false,
        (Verb::Open | Verb::Truncate, Some(facts)) => facts.is_file() && is_writable(&call.path),
        (Verb::Mkdir | Verb::Link | Verb::Symlink | Verb::Mknod, found) => {
            found.is_none() && can_change_name
        }
        (Verb::Unlink | Verb::Rmdir, found) => found.is_some() && can_change_name,
        (Verb::Rename, _) => {
            can_change_name && call.old_path.iter().any(|old| old.symlink_metadata().is_ok())
        }
        (verb, found) => verb.changes_attributes() && found.is_some(),
    };
    let old = call.old_path.as_deref().filter(|_| call.verb == Verb::Rename);
    old.into_iter().chain([&*call.path]).filter(|_| would_change).collect()
}
