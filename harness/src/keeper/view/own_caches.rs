//! The caches that a program keeps among the user's files. A view hides what the user has in them.

use std::io;
use std::path::{Path, PathBuf};

use super::PrivateView;
use crate::keeper::Scratch;
use crate::sys::files;
use crate::trace::Tracer;

impl PrivateView {
    pub(super) fn is_in_own_cache(&self, path: &Path) -> bool {
        let mut caches = self.overlays.iter().flat_map(|overlays| &overlays.hidden);
        caches.any(|cache| path.starts_with(cache))
    }

    /// Brings back the user's files as they were, without these caches. `caches` are real paths.
    pub fn renew_without(
        caches: &[PathBuf],
        tracer: &mut Tracer,
        scratch: &mut Scratch,
    ) -> io::Result<()> {
        tracer.remove_observer::<PrivateView>();
        let mut view = PrivateView::new(scratch)?;
        view.overlays.iter_mut().for_each(|overlays| overlays.hidden = caches.to_vec());
        let folders = caches.iter().filter_map(|cache| cache.ancestors().find(|it| it.is_dir()));
        // A folder cannot be covered once one within it is.
        let mut folders = Vec::from_iter(folders);
        folders.sort();
        for folder in folders {
            view.cover(folder).map_err(|why| {
                let folder = folder.display();
                io::Error::other(format!("the cache in {folder} can have no private copy: {why}"))
            })?;
        }
        view.open()?;
        tracer.observe(view);
        Ok(())
    }

    /// The same, but the caches stay as the last run has left them.
    pub fn renew_keeping(
        caches: &[PathBuf],
        tracer: &mut Tracer,
        scratch: &mut Scratch,
    ) -> io::Result<()> {
        let store = scratch.folder("kept")?;
        let filled = caches.iter().filter(|cache| cache.symlink_metadata().is_ok()).enumerate();
        let copies = Vec::from_iter(filled.map(|(at, cache)| (cache, store.join(at.to_string()))));
        copies.iter().try_for_each(|(cache, copy)| files::copy_entry(cache, copy))?;
        PrivateView::renew_without(caches, tracer, scratch)?;
        copies.iter().try_for_each(|(cache, copy)| match cache.is_dir() {
            true => files::copy(copy, cache),
            false => {
                cache.parent().map(std::fs::create_dir_all).transpose()?;
                files::copy_entry(copy, cache)
            }
        })
    }
}
