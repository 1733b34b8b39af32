//! A mount namespace for this process, and the mounts that it makes there.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use nix::mount::{MntFlags, MsFlags, mount, umount2};
use nix::sched::{CloneFlags, unshare};
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::{getegid, geteuid};
use rustix::fs::{AtFlags, CWD, StatxFlags};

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
