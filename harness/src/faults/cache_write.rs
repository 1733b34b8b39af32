//! Counts the changes to a cache folder, and holds the thread that makes a chosen one.
//!
//! The trap looks at every system call, so no change is missed and no call has to be understood.

use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};

use nix::sys::inotify::{AddWatchFlags as Flags, InitFlags, Inotify, WatchDescriptor};
use nix::unistd::Pid;

use crate::sys::ptrace::Stopped;
use crate::trace::{Observer, ProcessTable};

const CHANGES: [(Flags, &str); 4] = [
    (Flags::IN_CREATE, "creating"),
    (Flags::IN_MODIFY, "writing to"),
    (Flags::IN_MOVED_TO, "renaming to"),
    (Flags::IN_DELETE, "removing"),
];

/// Dropping the trap lets the held thread go on.
pub struct CacheWriteTrap {
    inotify: Inotify,
    root: PathBuf,
    folders: HashMap<WatchDescriptor, PathBuf>,
    target: Option<usize>,
    held: Option<Stopped>,
    repeats: usize,
    pub writes: usize,
    /// The latest change, in words.
    pub last: String,

    open_file: Option<PathBuf>,
}

impl CacheWriteTrap {
    /// `target` counts from 1. With none, the trap only counts.
    pub fn new(root: &Path, target: Option<usize>) -> io::Result<CacheWriteTrap> {
        let inotify =
            Inotify::init(InitFlags::IN_NONBLOCK | InitFlags::IN_CLOEXEC).map_err(|error| {
                io::Error::other(format!(
                    "cannot watch the cache folder with inotify: {}",
                    error.desc()
                ))
            })?;
        let (folders, last) = Default::default();
        let mut trap = CacheWriteTrap {
            inotify,
            root: root.to_owned(),
            folders,
            target,
            held: None,
            repeats: 0,
            writes: 0,
            last,
            open_file: None,
        };
        trap.watch(PathBuf::new());
        Ok(trap)
    }

    fn watch(&mut self, folder: PathBuf) {
        let flags =
            CHANGES.iter().fold(Flags::IN_ONLYDIR | Flags::IN_DONT_FOLLOW, |all, c| all | c.0);
        let path = self.root.join(&folder);
        let Ok(watch) = self.inotify.add_watch(&path, flags) else { return };
        for entry in path.read_dir().into_iter().flatten().flatten() {
            self.watch(folder.join(entry.file_name()));
        }
        self.folders.insert(watch, folder);
    }

    /// The file that the latest change created or wrote to, and its size now.
    pub fn open_file(&self) -> Option<(String, u64)> {
        let file = self.open_file.as_ref()?;
        Some((file.display().to_string(), self.root.join(file).metadata().ok()?.len()))
    }

    pub fn is_armed(&self) -> bool {
        self.target != Some(self.writes)
    }

    /// Takes in what has changed. Returns whether the change that the trap aims at is among that.
    pub fn count_changes(&mut self) -> bool {
        let mut changed = false;
        while let Some(events) = self.is_armed().then(|| self.inotify.read_events().ok()).flatten()
        {
            for event in events {
                let what = CHANGES.iter().find(|(flag, _)| event.mask.contains(*flag));
                let path =
                    self.folders.get(&event.wd).zip(event.name).map(|(f, name)| f.join(name));
                let Some(((_, what), path)) = what.zip(path) else { continue };
                let is_folder = event.mask.contains(Flags::IN_ISDIR);
                // An empty folder is no entry yet.
                if !is_folder || event.mask.contains(Flags::IN_MOVED_TO) {
                    let change = format!("{what} `{}`", path.display());
                    let is_written = event.mask.intersects(Flags::IN_CREATE | Flags::IN_MODIFY);
                    self.open_file = is_written.then(|| path.clone());
                    // Only some repeats count, or the many writes of one large file would crowd out the rest.
                    self.repeats = if change == self.last { self.repeats + 1 } else { 1 };
                    (changed, self.last) = (changed || self.repeats.is_power_of_two(), change);
                }
                if is_folder {
                    self.watch(path);
                }
            }
        }
        self.writes += usize::from(changed);
        changed && !self.is_armed()
    }
}

impl Observer for CacheWriteTrap {
    fn on_syscall(&mut self, thread: Stopped) -> Option<Stopped> {
        if !self.count_changes() {
            return Some(thread);
        }
        self.held = Some(thread);
        None
    }

    fn on_turn(&mut self, table: &ProcessTable) {
        if !table.is_traced() {
            self.count_changes();
        }
    }

    fn follows_syscalls(&self, _tid: Pid) -> bool {
        self.is_armed()
    }
}
