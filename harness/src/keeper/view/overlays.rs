//! The overlays that take a program's changes in place of the user's folders.

use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use nix::unistd::{getegid, geteuid};

use crate::sys::files;
use crate::sys::mounts::{self, Namespaces};

struct Overlay {
    top: PathBuf,
    mount: Option<u64>,
    /// The user's own folder, which the overlay hides.
    lower: File,
    /// The folder of its changes, if that is a mount in memory.
    memory_disk: Option<PathBuf>,
}

/// Dropping this forgets every change.
pub struct Overlays {
    namespaces: Namespaces,
    /// The keeper's scratch folder, which stays as it is, and the folder in it that holds the changes.
    scratch: PathBuf,
    store: PathBuf,
    /// The files that no overlay shows, and the folders that each shows empty.
    pub hidden: Vec<PathBuf>,
    mounted: Vec<Overlay>,
}

/// A path to an open folder that has no comma or colon, and that no later mount hides.
fn through(folder: &File) -> String {
    format!("/proc/self/fd/{}", folder.as_raw_fd())
}

impl Overlays {
    pub fn new(namespaces: Namespaces, scratch: PathBuf, store: PathBuf) -> Overlays {
        Overlays { namespaces, scratch, store, hidden: Vec::new(), mounted: Vec::new() }
    }

    fn over(&self, path: &Path) -> Option<&Overlay> {
        let overlay = self.mounted.iter().find(|overlay| path.starts_with(&overlay.top));
        overlay.filter(|_| !path.starts_with(&self.scratch))
    }

    pub fn covers(&self, path: &Path) -> bool {
        self.over(path).is_some()
    }

    /// Whether a link of `/proc` leads to a folder that was opened before an overlay hid it.
    pub fn is_bypassed_by(&self, link: &Path) -> bool {
        let overlay = link.read_link().ok().and_then(|path| self.over(&path));
        overlay.is_some_and(|overlay| mounts::id_of(link) != overlay.mount)
    }

    /// Whether the user's own folders have a folder at this path. An overlay cannot rename such a one.
    pub fn has_lower_folder(&self, path: &Path) -> bool {
        let lower = |overlay: &Overlay| {
            let within = path.strip_prefix(&overlay.top).ok()?;
            Path::new(&through(&overlay.lower)).join(within).symlink_metadata().ok()
        };
        self.over(path).and_then(lower).is_some_and(|facts| facts.is_dir())
    }

    /// Whether an overlay can make its own copy of a file, which needs an owner that is known here.
    fn can_copy(&self, path: &Path) -> bool {
        let is_own = |facts: fs::Metadata| {
            (facts.uid(), facts.gid()) == (geteuid().as_raw(), getegid().as_raw())
        };
        self.namespaces == Namespaces::Mount || path.symlink_metadata().ok().is_none_or(is_own)
    }

    pub fn can_change(&self, path: &Path) -> bool {
        self.over(path).is_some_and(|overlay| {
            path.ancestors().take_while(|above| *above != overlay.top).all(|it| self.can_copy(it))
        })
    }

    /// Covers a folder, with as many of those above it as are the user's and `may_include`. A folder
    /// with a mount below it cannot be covered, so a wider overlay could not be added later.
    pub fn cover(&mut self, folder: &Path, may_include: impl Fn(&Path) -> bool) -> io::Result<()> {
        if self.covers(folder) {
            return Ok(());
        }
        let mut points = mounts::points()?;
        points.retain(|point| !point.starts_with(&self.scratch));
        let hides_mount =
            |top: &Path| points.iter().any(|point| point != top && point.starts_with(top));
        if hides_mount(folder) {
            return Err(io::Error::other(format!(
                "another file system is mounted below {}",
                folder.display()
            )));
        }
        let is_own =
            |above: &Path| self.can_copy(above) && may_include(above) && !hides_mount(above);
        let above = folder.ancestors().skip(1).take_while(|above| is_own(above));
        let top = above.last().filter(|_| self.can_copy(folder)).unwrap_or(folder).to_owned();
        let own = self.store.join(self.mounted.len().to_string());
        files::remove(&own)?;
        // An overlay cannot keep its changes on NFS, on another overlay, or in the folder that it covers.
        if self.mount(&top, &own, None).is_err() {
            fs::create_dir_all(&own)?;
            mounts::memory_disk(&own)?;
            self.mount(&top, &own, Some(own.clone())).inspect_err(|_| _ = mounts::unmount(&own))?;
        }
        Ok(())
    }

    /// Marks the hidden files below `top` as removed, in the layer of its changes.
    fn hide(&self, top: &Path, upper: &Path) -> io::Result<()> {
        for path in self.hidden.iter().filter(|path| path.starts_with(top)) {
            let names = match path.read_dir() {
                Ok(entries) => Vec::from_iter(entries.flatten().map(|entry| entry.path())),
                Err(_) => Vec::from_iter(path.symlink_metadata().is_ok().then(|| path.clone())),
            };
            for name in &names {
                let mark = upper.join(name.strip_prefix(top).map_err(io::Error::other)?);
                mark.parent().map(fs::create_dir_all).transpose()?;
                mounts::whiteout(&mark)?;
            }
        }
        Ok(())
    }

    /// `own` is a folder for this overlay's changes.
    fn mount(&mut self, top: &Path, own: &Path, memory_disk: Option<PathBuf>) -> io::Result<()> {
        let make = |name: &str| {
            fs::create_dir_all(own.join(name)).and_then(|()| File::open(own.join(name)))
        };
        let (lower, upper, work) = (File::open(top)?, make("upper")?, make("work")?);
        self.hide(top, &own.join("upper"))?;
        let facts = lower.metadata()?;
        upper.set_permissions(facts.permissions())?;
        if self.namespaces == Namespaces::Mount {
            std::os::unix::fs::fchown(&upper, Some(facts.uid()), Some(facts.gid()))?;
        }
        let scratch = File::open(&self.scratch)?;
        mounts::overlay(top, [&through(&lower), &through(&upper), &through(&work)])?;
        self.mounted.push(Overlay {
            top: top.to_owned(),
            mount: mounts::id_of(top),
            lower,
            memory_disk,
        });
        if self.scratch.starts_with(top) {
            mounts::bind(&through(&scratch), &self.scratch)?;
        }
        Ok(())
    }
}

impl Drop for Overlays {
    fn drop(&mut self) {
        for overlay in self.mounted.drain(..).rev() {
            let _ = mounts::unmount(&overlay.top);
            overlay.memory_disk.inspect(|disk| _ = mounts::unmount(disk));
        }
        let _ = files::remove(&self.store);
    }
}
