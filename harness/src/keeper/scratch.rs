//! The folders that a job may write to. They are all that forkcheck ever deletes.

use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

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
            remove(&path)?;
            fs::create_dir_all(&path)?;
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
        entries.filter(|path| !is_empty_folder(path)).try_for_each(|path| remove(&path))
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

/// Removes a file or a folder, and never follows a link.
pub fn remove(path: &Path) -> io::Result<()> {
    let mut tries = 0;
    loop {
        let removed = match path.symlink_metadata() {
            Ok(found) if found.is_dir() => fs::remove_dir_all(path),
            Ok(_) => fs::remove_file(path),
            Err(error) => Err(error),
        };
        match removed {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
            // A folder may be read-only, or a compiler's thread may be adding to it.
            Err(_) if tries < 20 => unlock(path),
            done => return done,
        }
        tries += 1;
    }
}

fn unlock(path: &Path) {
    if path.symlink_metadata().is_ok_and(|found| found.is_dir()) {
        let _ = fs::set_permissions(path, fs::Permissions::from_mode(0o700));
        path.read_dir().into_iter().flatten().flatten().for_each(|entry| unlock(&entry.path()));
    }
}

/// The regular files below a folder, relative to it and in order. No link is followed.
pub fn files(folder: &Path) -> Vec<PathBuf> {
    let mut found = Vec::new();
    for entry in folder.read_dir().into_iter().flatten().flatten() {
        let name = PathBuf::from(entry.file_name());
        match entry.file_type() {
            Ok(kind) if kind.is_dir() => {
                found.extend(files(&entry.path()).iter().map(|file| name.join(file)))
            }
            Ok(kind) if kind.is_file() => found.push(name),
            _ => {}
        }
    }
    found.sort();
    found
}

/// Copies what a folder holds into another, with the times by which a cache may judge it.
pub fn copy(from: &Path, to: &Path) -> io::Result<()> {
    for entry in from.read_dir()? {
        let entry = entry?;
        let (source, target, facts) = (entry.path(), to.join(entry.file_name()), entry.metadata()?);
        if facts.is_dir() {
            fs::create_dir(&target)?;
            copy(&source, &target)?;
            fs::set_permissions(&target, facts.permissions())?;
        } else if facts.is_symlink() {
            std::os::unix::fs::symlink(source.read_link()?, &target)?;
        } else if facts.is_file() {
            fs::copy(&source, &target)?;
            fs::File::open(&target)?.set_modified(facts.modified()?)?;
        }
    }
    Ok(())
}
