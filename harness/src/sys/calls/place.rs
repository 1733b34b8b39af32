//! Finds the file that the arguments of a call name.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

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
        Some((
            base.components().chain(name.components()).collect(),
            is_descriptor.then_some(folder),
        ))
    }

    /// The descriptor at which the search for the file begins, unless its path is absolute.
    pub(super) fn base(self, tid: Pid, arguments: [u64; 6]) -> Option<i32> {
        let is_relative =
            |name: usize| arguments[name] == 0 || proc::memory(tid, arguments[name], 1) != b"/";
        match self {
            Place::Path(name) => is_relative(name).then_some(libc::AT_FDCWD),
            Place::PathAt(folder, name) => is_relative(name).then_some(arguments[folder] as i32),
            Place::Descriptor(descriptor) => Some(arguments[descriptor] as i32),
        }
    }
}

/// Where an absolute path leads for the thread `tid`. No link within the folders `as_typed` is followed.
pub(super) fn follow_links(
    tid: Pid,
    path: &Path,
    follows_last: bool,
    as_typed: &[PathBuf],
) -> PathBuf {
    /// Linux gives up after so many.
    const LINK_LIMIT: usize = 40;
    let (mut reached, mut rest, mut links) = (PathBuf::new(), path.to_owned(), 0);
    loop {
        let mut parts = rest.components();
        match parts.next() {
            None => return reached,
            Some(Component::ParentDir) => _ = reached.pop(),
            Some(Component::CurDir) => {}
            Some(part) => reached.push(part),
        }
        rest = parts.as_path().to_owned();
        if reached == Path::new("/proc/self") || reached == Path::new("/proc/thread-self") {
            reached.set_file_name(tid.to_string());
        }
        let is_kept = as_typed.iter().any(|folder| reached.starts_with(folder))
            || !follows_last && rest.as_os_str().is_empty();
        if !is_kept
            && links < LINK_LIMIT
            && let Ok(target) = reached.read_link()
        {
            reached.pop();
            (rest, links) = (without_deleted_mark(target).join(rest), links + 1);
        }
    }
}

/// In `/proc`, the link to a file that was removed ends with a mark.
fn without_deleted_mark(target: PathBuf) -> PathBuf {
    let plain = target.as_os_str().as_bytes().strip_suffix(b" (deleted)");
    plain.map(|plain| OsStr::from_bytes(plain).into()).unwrap_or(target)
}

/// The path that an open file has, or had until it was removed.
pub(super) fn path_of(tid: Pid, descriptor: i32) -> Option<PathBuf> {
    std::fs::read_link(format!("/proc/{tid}/fd/{descriptor}")).ok().map(without_deleted_mark)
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
