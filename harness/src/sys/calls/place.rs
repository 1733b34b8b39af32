//! Finds the file that the arguments of a call name.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use nix::libc;
use nix::unistd::Pid;

use super::row::{Detail, Place, Row};
use crate::sys::proc;

impl Place {
    /// The file's absolute path, and the descriptor if that alone names the file.
    pub(super) fn resolve(self, tid: Pid, arguments: [u64; 6]) -> Option<(PathBuf, Option<i32>)> {
        let (folder, name) = match self {
            Place::Path(name) => (libc::AT_FDCWD, string_at(tid, arguments[name])),
            Place::PathAt(folder, name) => {
                (arguments[folder] as i32, string_at(tid, arguments[name]))
            }
            Place::Descriptor(descriptor) => (arguments[descriptor] as i32, Vec::new()),
        };
        let name = Path::new(OsStr::from_bytes(&name));
        let base = match folder {
            _ if name.is_absolute() => PathBuf::new(),
            libc::AT_FDCWD => std::fs::read_link(format!("/proc/{tid}/cwd")).ok()?,
            descriptor => path_of(tid, descriptor)?,
        };
        let is_descriptor = name.as_os_str().is_empty() && folder != libc::AT_FDCWD;
        Some((base.join(name), is_descriptor.then_some(folder)))
    }
}

/// The path that an open file has, or had until it was removed.
pub(super) fn path_of(tid: Pid, descriptor: i32) -> Option<PathBuf> {
    let target = proc::target(tid, descriptor)?;
    Some(target.strip_suffix(" (deleted)").unwrap_or(&target).into())
}

impl Row {
    /// The flags with which the call opens its file, and 0 if it opens none.
    pub(super) fn open_flags(&self, tid: Pid, arguments: [u64; 6]) -> Option<i32> {
        Some(match self.detail {
            Some(Detail::OpenFlags(index)) => arguments[index] as i32,
            Some(Detail::OpenHow(index)) => proc::word(tid, arguments[index])? as i32,
            Some(Detail::Creates) => libc::O_CREAT | libc::O_WRONLY | libc::O_TRUNC,
            _ => 0,
        })
    }
}

fn string_at(tid: Pid, address: u64) -> Vec<u8> {
    /// Enough for most paths, and quicker to read than the longest.
    const USUAL: usize = 512;
    let mut bytes = proc::memory(tid, address, USUAL);
    if !bytes.contains(&0) {
        bytes = proc::memory(tid, address, libc::PATH_MAX as usize);
    }
    bytes.truncate(bytes.iter().position(|&byte| byte == 0).unwrap_or(0));
    bytes
}
