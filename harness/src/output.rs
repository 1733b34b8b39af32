//! Writes a user's file whole or not at all.

use std::fs::{self, File, Permissions, TryLockError};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::fs::{AtFlags, CWD, Mode, OFlags};
use tempfile::TempPath;

const DRAFT_PREFIX: &str = ".forkcheck-";

/// A file that is being written. A draft with no name leaves nothing behind if the writer is killed.
struct Draft {
    file: File,
    /// Only on a file system that has no unnamed files, such as NFS.
    name: Option<TempPath>,
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Through a link, it is the link's target that is written.
fn target_of(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| path.to_owned())
}

impl Draft {
    /// A draft that holds `bytes`, in the folder of `path`. That folder is made.
    fn beside(path: &Path, bytes: &[u8]) -> io::Result<Draft> {
        let (folder, flags) = (folder_of(path), OFlags::TMPFILE | OFlags::WRONLY | OFlags::CLOEXEC);
        fs::create_dir_all(folder)?;
        let mut draft = match rustix::fs::open(folder, flags, Mode::from_raw_mode(0o666)) {
            Ok(file) => Draft { file: file.into(), name: None },
            Err(_) => {
                let mut builder = tempfile::Builder::new();
                builder.prefix(DRAFT_PREFIX).permissions(Permissions::from_mode(0o666));
                let (file, name) = builder.tempfile_in(folder)?.into_parts();
                Draft { file, name: Some(name) }
            }
        };
        draft.file.write_all(bytes)?;
        Ok(draft)
    }

    /// Gives an unnamed draft a name that is not taken.
    fn link(&self, path: &Path) -> io::Result<()> {
        let unnamed = format!("/proc/self/fd/{}", self.file.as_raw_fd());
        Ok(rustix::fs::linkat(CWD, unnamed, CWD, path, AtFlags::SYMLINK_FOLLOW)?)
    }

    fn publish(self, path: &Path, may_replace: bool) -> io::Result<()> {
        self.file.sync_all()?;
        match self.name {
            Some(name) if may_replace => Ok(name.persist(path)?),
            Some(name) => Ok(name.persist_noclobber(path)?),
            None => match self.link(path) {
                Err(error) if may_replace && error.kind() == io::ErrorKind::AlreadyExists => {
                    let mut builder = tempfile::Builder::new();
                    builder.prefix(DRAFT_PREFIX);
                    let named = builder.make_in(folder_of(path), |name| self.link(name))?;
                    Ok(named.into_temp_path().persist(path)?)
                }
                linked => linked,
            },
        }
    }
}

/// Makes the folder of `path`, and checks that a file can be made there.
pub fn check_writable(path: &Path) -> io::Result<()> {
    Draft::beside(&target_of(path), &[]).map(drop)
}

/// Writes a file that must not exist yet.
pub fn create(path: &Path, bytes: &[u8]) -> io::Result<()> {
    Draft::beside(path, bytes)?.publish(path, false)
}

/// Writes a file. One that was there keeps its owner and its permissions.
pub fn replace(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let path = &target_of(path);
    let old = match path.metadata() {
        Ok(old) if old.is_dir() => return Err(io::ErrorKind::IsADirectory.into()),
        Ok(old) if !old.is_file() => return Err(io::ErrorKind::InvalidInput.into()),
        old => old.ok(),
    };
    let draft = Draft::beside(path, bytes)?;
    if let Some(old) = old {
        // Only root may give a file away, so another user's file is written in place. The draft has
        // shown that the disk has room.
        if fchown(&draft.file, Some(old.uid()), Some(old.gid())).is_err()
            && let Ok(mut file) = File::options().write(true).open(path)
        {
            drop(draft);
            file.write_all(bytes)?;
            file.set_len(bytes.len() as u64)?;
            return file.sync_all();
        }
        draft.file.set_permissions(old.permissions())?;
    }
    draft.publish(path, true)
}

/// While this lives, no other forkcheck reads a file in order to rewrite it.
pub struct EditLock {
    path: PathBuf,
    _file: File,
}

impl EditLock {
    /// The lock is a file beside `edited`, as `edited` itself is replaced and may not exist yet.
    pub fn take(edited: &Path) -> io::Result<EditLock> {
        const PATIENCE: Duration = Duration::from_secs(60);
        let path = folder_of(&target_of(edited)).join(format!("{DRAFT_PREFIX}lock"));
        let began = Instant::now();
        while began.elapsed() < PATIENCE {
            let file = File::create(&path)?;
            let inode = file.metadata()?.ino();
            match file.try_lock() {
                // The last holder may have removed the file since it was opened here.
                Ok(()) if path.metadata().is_ok_and(|now| now.ino() == inode) => {
                    return Ok(EditLock { path, _file: file });
                }
                Ok(()) | Err(TryLockError::WouldBlock) => {
                    std::thread::sleep(Duration::from_millis(5))
                }
                Err(TryLockError::Error(error)) => return Err(error),
            }
        }
        Err(io::ErrorKind::ResourceBusy.into())
    }
}

impl Drop for EditLock {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}
