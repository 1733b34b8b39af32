//! Notes which files the tracees look for, read and change.

use std::collections::HashMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use nix::libc;
use nix::unistd::Pid;

use crate::sys::calls::path_use::{PathUse, access_of};
use crate::sys::files;
use crate::sys::ptrace::Stopped;
use crate::trace::Observer;

/// A file's inode, time and size.
type Stamp = (u64, (i64, i64), u64);

fn stamp(path: &Path) -> Option<Stamp> {
    let file = path.symlink_metadata().ok()?;
    Some((file.ino(), (file.mtime(), file.mtime_nsec()), file.len()))
}

/// What was done to one regular file or link.
#[derive(Clone, Copy, Default)]
pub struct FileUse {
    pub was_looked_for: bool,
    /// The file was opened for reading, with the content that an earlier process had left.
    pub was_read: bool,
    /// By how many bytes the file grew, if it changed.
    pub growth: Option<i64>,
    pub is_new: bool,
    pub size: u64,
}

#[derive(Default)]
struct Touched {
    seen: FileUse,
    was_replaced: bool,
    /// For a file that may be written: how it was before.
    before: Option<Option<Stamp>>,
}

#[derive(Default)]
pub struct FileRecorder(HashMap<PathBuf, Touched>);

impl FileRecorder {
    /// Takes the files as they are now for unchanged.
    pub fn forget_changes(&mut self) {
        for (path, touched) in &mut self.0 {
            touched.before = touched.before.map(|_| stamp(path));
        }
    }

    /// The files that were used and still exist, with the real paths of their folders.
    pub fn uses(&self) -> HashMap<PathBuf, FileUse> {
        let mut uses = HashMap::<PathBuf, FileUse>::new();
        let mut add = |path: &Path, seen: FileUse, before: Option<Option<Stamp>>| {
            let kind = path.symlink_metadata().ok()?.file_type();
            let real = path
                .parent()?
                .canonicalize()
                .ok()
                .filter(|_| kind.is_file() || kind.is_symlink())?
                .join(path.file_name()?);
            let (now, all) = (stamp(&real)?, uses.entry(real).or_default());
            let changed = before.filter(|before| *before != Some(now));
            let growth = changed.map(|before| now.2 as i64 - before.map_or(0, |old| old.2 as i64));
            all.was_looked_for |= seen.was_looked_for;
            all.was_read |= seen.was_read;
            all.is_new |= before == Some(None);
            (all.growth, all.size) = (all.growth.or(growth), now.2);
            Some(())
        };
        for (path, touched) in &self.0 {
            add(path, touched.seen, touched.before);
            // What is read through a link is read in its target too.
            if path.is_symlink() {
                path.canonicalize().ok().and_then(|target| add(&target, touched.seen, None));
            }
            // A whole folder may be renamed into place.
            if touched.before.is_some_and(|before| path.is_dir() && before != stamp(path)) {
                for file in files::list(path) {
                    add(&path.join(file), FileUse::default(), Some(None));
                }
            }
        }
        uses
    }
}

impl Observer for FileRecorder {
    fn on_syscall(&mut self, thread: Stopped) -> Option<Stopped> {
        let registers = thread.registers().filter(|it| it.is_entering_syscall(thread.tid()));
        let Some((path, access)) = registers.and_then(|call| access_of(thread.tid(), &call)) else {
            return Some(thread);
        };
        let (reads, writes, replaces) = match access {
            PathUse::MakeFolder => return Some(thread),
            PathUse::Lookup => (false, false, false),
            PathUse::Replace => (false, true, true),
            PathUse::Open(flags) => {
                let mode = flags & libc::O_ACCMODE;
                let writes = mode != libc::O_RDONLY || flags & libc::O_CREAT != 0;
                (
                    mode != libc::O_WRONLY,
                    writes && flags & libc::O_DIRECTORY == 0,
                    flags & libc::O_TRUNC != 0,
                )
            }
        };
        let touched = self.0.entry(path.clone()).or_default();
        touched.was_replaced |= replaces;
        touched.seen.was_looked_for |= matches!(access, PathUse::Lookup);
        touched.seen.was_read |= reads && !touched.was_replaced;
        if writes {
            touched.before.get_or_insert_with(|| stamp(&path));
        }
        Some(thread)
    }

    fn follows_syscalls(&self, _tid: Pid) -> bool {
        true
    }
}
