//! A mount namespace for this process, and the mounts that it makes there.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use nix::mount::{MntFlags, MsFlags, mount, umount2};
use nix::sched::{CloneFlags, unshare};
use nix::sys::stat::{Mode, SFlag, mknod};
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::{getegid, geteuid};
use procfs::process::MountInfo;
use rustix::fs::{AtFlags, CWD, StatxFlags};

use crate::model::FileSystem;

const NONE: Option<&str> = None;

/// The namespaces that a process has entered.
#[derive(Clone, Copy, PartialEq)]
pub enum Namespaces {
    Mount,
    /// Only the user's own id and group have a meaning there.
    UserAndMount,
}

/// Gives this process, which must have one thread, mounts of its own. `None` if the machine refuses.
pub fn enter_own() -> Option<Namespaces> {
    let kinds = [Namespaces::Mount, Namespaces::UserAndMount];
    kinds.into_iter().find(|&kind| is_allowed(kind) && enter(kind).is_ok())
}

/// A child tries first, as AppArmor lets a process into a user namespace that it then cannot use or leave.
fn is_allowed(kind: Namespaces) -> bool {
    match super::fork() {
        Ok(Some(child)) => matches!(waitpid(child, None), Ok(WaitStatus::Exited(_, 0))),
        Ok(None) => super::exit_now(i32::from(enter(kind).is_err())),
        Err(_) => false,
    }
}

fn enter(kind: Namespaces) -> io::Result<()> {
    if kind == Namespaces::UserAndMount {
        let (user, group) = (geteuid(), getegid());
        unshare(CloneFlags::CLONE_NEWUSER)?;
        fs::write("/proc/self/setgroups", "deny")?;
        fs::write("/proc/self/uid_map", format!("{user} {user} 1"))?;
        fs::write("/proc/self/gid_map", format!("{group} {group} 1"))?;
    }
    unshare(CloneFlags::CLONE_NEWNS)?;
    // The machine's new mounts still come in, as those of an automounter must, and none goes out.
    Ok(mount(NONE, "/", NONE, MsFlags::MS_REC | MsFlags::MS_SLAVE, NONE)?)
}

/// Mounts over `top` a view of `lower` whose changes go to `upper`. No path may hold a comma or a colon.
pub fn overlay(top: &Path, [lower, upper, work]: [&str; 3]) -> io::Result<()> {
    // `volatile` saves syncing a whole disk at the unmount.
    let options = format!("lowerdir={lower},upperdir={upper},workdir={work},userxattr,volatile");
    Ok(mount(Some("forkcheck"), top, Some("overlay"), MsFlags::empty(), Some(&*options))?)
}

/// Makes the file by which an overlay's layer of changes says that a name is removed.
pub fn whiteout(path: &Path) -> io::Result<()> {
    Ok(mknod(path, SFlag::S_IFCHR, Mode::empty(), 0)?)
}

pub fn memory_disk(top: &Path) -> io::Result<()> {
    Ok(mount(Some("forkcheck"), top, Some("tmpfs"), MsFlags::empty(), NONE)?)
}

pub fn bind(source: &str, top: &Path) -> io::Result<()> {
    Ok(mount(Some(source), top, NONE, MsFlags::MS_BIND | MsFlags::MS_REC, NONE)?)
}

/// Removes a mount and those below it.
pub fn unmount(top: &Path) -> io::Result<()> {
    Ok(umount2(top, MntFlags::MNT_DETACH)?)
}

/// The mount that a path leads to.
pub fn id_of(path: &Path) -> Option<u64> {
    let facts = rustix::fs::statx(CWD, path, AtFlags::empty(), StatxFlags::MNT_ID).ok()?;
    (facts.stx_mask & StatxFlags::MNT_ID.bits() != 0).then_some(facts.stx_mnt_id)
}

/// Where each mount is.
pub fn points() -> io::Result<Vec<PathBuf>> {
    let mounts = procfs::process::Process::myself().and_then(|process| process.mountinfo());
    // The kernel writes white space and backslashes in octal.
    let escapes = [("\\040", " "), ("\\011", "\t"), ("\\012", "\n"), ("\\134", "\\")];
    let plain = |path: &Path| {
        let path = path.to_string_lossy().into_owned();
        escapes.iter().fold(path, |path, (escape, plain)| path.replace(escape, plain)).into()
    };
    Ok(mounts.map_err(io::Error::other)?.iter().map(|mount| plain(&mount.mount_point)).collect())
}

/// The kind of file system that a path is on, or would be.
pub fn file_system_at(path: &Path) -> FileSystem {
    let mounts = procfs::process::Process::myself().and_then(|process| process.mountinfo());
    let nfs = mounts.ok().and_then(|mounts| nfs_among(&mounts.0, &super::files::real_path(path)));
    nfs.unwrap_or(FileSystem::Local)
}

fn nfs_among(mounts: &[MountInfo], path: &Path) -> Option<FileSystem> {
    let above = mounts.iter().filter(|mount| path.starts_with(&mount.mount_point));
    // Of two mounts at one point, the later hides the earlier.
    let mount = above.max_by_key(|mount| mount.mount_point.as_os_str().len())?;
    let local_locks = mount.super_options.get("local_lock").cloned().flatten();
    let has_locks = local_locks.is_none_or(|kinds| kinds == "none");
    let kind = if has_locks { FileSystem::Nfs } else { FileSystem::NfsWithoutLocks };
    ["nfs", "nfs4"].contains(&mount.fs_type.as_str()).then_some(kind)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_innermost_mount_tells_nfs_and_its_locks() {
        let lines = [
            "1 0 8:1 / / rw - ext4 /dev/sda1 rw",
            "2 1 0:40 / /home rw - autofs systemd-1 rw",
            "3 2 0:41 / /home rw - nfs4 server:/home rw,vers=4.2,local_lock=none",
            "4 3 0:42 / /home/a/tmp rw - tmpfs tmpfs rw",
            "5 1 0:43 / /old rw - nfs server:/old rw,vers=3,nolock,local_lock=all",
        ];
        let mounts = lines.map(|line| MountInfo::from_line(line).unwrap());
        let paths = ["/home/a/.triton", "/home/a/tmp/cache", "/old", "/older"];
        let expected = [Some(FileSystem::Nfs), None, Some(FileSystem::NfsWithoutLocks), None];
        assert_eq!(paths.map(|path| nfs_among(&mounts, Path::new(path))), expected);
    }
}
