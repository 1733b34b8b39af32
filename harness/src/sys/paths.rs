//! The path that a system call of a stopped thread names.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use nix::libc;
use nix::unistd::Pid;

use super::arch::{Registers, Syscall};
use super::proc;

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
    use Syscall::*;
    const HERE: u64 = libc::AT_FDCWD as u64;
    let [first, second, third, fourth, ..] = call.syscall_arguments();
    let (folder, name, access) = match call.syscall()? {
        Open => (HERE, first, PathUse::Open(second as i32)),
        Openat => (first, second, PathUse::Open(third as i32)),
        Openat2 => (first, second, PathUse::Open(proc::word(tid, third)? as i32)),
        Creat => (HERE, first, PathUse::Replace),
        Rename | Link | Symlink => (HERE, second, PathUse::Replace),
        Symlinkat => (second, third, PathUse::Replace),
        Readlink => (HERE, first, PathUse::Open(libc::O_RDONLY)),
        Readlinkat => (first, second, PathUse::Open(libc::O_RDONLY)),
        Renameat | Renameat2 | Linkat => (third, fourth, PathUse::Replace),
        Stat | Lstat | Access => (HERE, first, PathUse::Lookup),
        Newfstatat | Statx | Faccessat | Faccessat2 => (first, second, PathUse::Lookup),
        Mkdir => (HERE, first, PathUse::MakeFolder),
        Mkdirat => (first, second, PathUse::MakeFolder),
        _ => return None,
    };
    let bytes = proc::memory(tid, name, libc::PATH_MAX as usize);
    let name = bytes.split(|&byte| byte == 0).next().filter(|name| !name.is_empty())?;
    let name = Path::new(OsStr::from_bytes(name));
    let path = match folder as i32 {
        _ if name.is_absolute() => name.to_owned(),
        libc::AT_FDCWD => std::fs::read_link(format!("/proc/{tid}/cwd")).ok()?.join(name),
        descriptor => Path::new(&proc::target(tid, descriptor)?).join(name),
    };
    // These name what is open in the process that asks.
    let is_own = ["/proc", "/sys", "/dev/fd", "/dev/stdout", "/dev/stderr"]
        .iter()
        .any(|root| path.starts_with(root));
    (!is_own).then_some((path, access))
}
