//! The private folder that holds a job's caches and temporary files.

use crate::sys::files::remove;
use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

/// Holds the changes of a private view, which removes them itself.
pub const VIEW_FOLDER: &str = "view";

/// A private folder, made on first use and removed on drop.
pub struct Scratch {
    root: PathBuf,
    made: bool,
}

impl Scratch {
    pub fn new(root: PathBuf) -> Scratch {
        Scratch { root, made: false }
    }

    /// A path inside, where nothing is made yet.
    pub fn path(&mut self, name: &str) -> io::Result<PathBuf> {
        if !self.made {
            // This fails if the name is taken, so we never adopt, and then delete, another's folder.
            DirBuilder::new().mode(0o700).create(&self.root).map_err(|error| {
                let why =
                    format!("cannot make the scratch folder {}: {error}", self.root.display());
                io::Error::new(error.kind(), why)
            })?;
            self.made = true;
        }
        Ok(self.root.join(name))
    }

    /// An empty folder inside.
    pub fn folder(&mut self, name: &str) -> io::Result<PathBuf> {
        let path = self.path(name)?;
        if !is_empty_folder(&path) {
            // A compiler's thread could add files faster than they are removed, so they are moved first.
            let doomed = self.root.join("removed");
            let _ = fs::rename(&path, &doomed);
            fs::create_dir_all(&path)?;
            remove(&doomed)?;
        }
        Ok(path)
    }

    /// Removes all that a job left. Empty folders stay, as making them again is slow.
    pub fn clear(&mut self) -> io::Result<()> {
        if !self.made {
            return Ok(());
        }
        if !self.root.symlink_metadata().is_ok_and(|found| found.is_dir()) {
            self.made = false;
            return remove(&self.root);
        }
        let entries = self.root.read_dir()?.flatten().map(|entry| entry.path());
        entries
            .filter(|path| !is_empty_folder(path) && !path.ends_with(VIEW_FOLDER))
            .try_for_each(|path| remove(&path))
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        if self.made
            && let Err(error) = remove(&self.root)
        {
            eprintln!("forkcheck: cannot remove {}: {error}", self.root.display());
        }
    }
}

fn is_empty_folder(path: &Path) -> bool {
    let usable =
        |found: fs::Metadata| found.is_dir() && found.permissions().mode() & 0o700 == 0o700;
    path.symlink_metadata().is_ok_and(usable)
        && path.read_dir().is_ok_and(|mut entries| entries.next().is_none())
}
