//! Removes, lists and copies folders that a compiler has written. No link is followed.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

/// Removes a file or a folder.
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

/// The regular files below a folder, relative to it and in order.
pub fn list(folder: &Path) -> Vec<PathBuf> {
    let mut found = Vec::new();
    for entry in folder.read_dir().into_iter().flatten().flatten() {
        let name = PathBuf::from(entry.file_name());
        match entry.file_type() {
            Ok(kind) if kind.is_dir() => {
                found.extend(list(&entry.path()).iter().map(|file| name.join(file)))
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
    from.read_dir()?.try_for_each(|entry| {
        let entry = entry?;
        copy_entry(&entry.path(), &to.join(entry.file_name()))
    })
}

/// The absolute path of a file that need not exist, with the links in it followed.
pub fn real_path(path: &Path) -> PathBuf {
    let absolute = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
    let through = |above: &Path| {
        let rest = absolute.strip_prefix(above).ok()?;
        Some(above.canonicalize().ok()?.iter().chain(rest).collect())
    };
    absolute.ancestors().find_map(through).unwrap_or(absolute)
}

/// Copies a file, a link or a folder to a name that is free.
pub fn copy_entry(source: &Path, target: &Path) -> io::Result<()> {
    let facts = source.symlink_metadata()?;
    if facts.is_dir() {
        fs::create_dir(target)?;
        copy(source, target)?;
        fs::set_permissions(target, facts.permissions())?;
    } else if facts.is_symlink() {
        std::os::unix::fs::symlink(source.read_link()?, target)?;
    } else if facts.is_file() {
        fs::copy(source, target)?;
        fs::File::open(target)?.set_modified(facts.modified()?)?;
    }
    Ok(())
}

/// Renames a file or a folder where the kernel cannot, as from one mount to another.
pub fn move_by_copy(old: &Path, new: &Path) -> io::Result<()> {
    let draft = new.with_file_name(".forkcheck-moving");
    let moved = copy_entry(old, &draft).and_then(|()| fs::rename(&draft, new));
    remove(if moved.is_ok() { old } else { &draft })?;
    moved
}

pub fn matching(folder: &Path, pattern: &str) -> impl DoubleEndedIterator<Item = PathBuf> + use<> {
    let pattern = format!("{}/{pattern}", glob::Pattern::escape(&folder.to_string_lossy()));
    glob::glob(&pattern).into_iter().flatten().flatten().collect::<Vec<_>>().into_iter()
}
