//! A file that a node removes while it has it open. The node only gives it a hidden name, which it
//! removes at its last close. The model keeps that name outside the cache.

use tempfile::TempPath;

use super::client::Client;
use super::server::{Handle, HiddenFile};
use crate::cache::footprint::Access;

impl Client<'_> {
    pub fn descriptor_count(&self, file: Handle) -> usize {
        self.server.descriptors(file).filter(|(node, _)| *node == self.node.number).count()
    }

    /// Takes in that the node has opened a file.
    pub fn note_open(&mut self, access: &Access, file: Handle) {
        self.server[file].openers.insert((access.rank, access.pid));
        if self.descriptor_count(file) <= 1 {
            self.cached(file).opened_as.clear();
        }
        let paths = access.call.path.canonicalize().into_iter().chain([access.call.path.clone()]);
        let names = paths.filter_map(|path| Some(path.file_name()?.to_owned()));
        self.cached(file).opened_as.extend(names);
    }

    /// For a call that is about to remove a name. The file is hidden only if it was opened by that name.
    pub fn hide_if_open(&mut self, access: &Access, file: Handle) -> Option<HiddenFile> {
        let path = &access.call.path;
        if self.descriptor_count(file) == 0
            || !self.cached(file).opened_as.contains(path.file_name()?)
        {
            return None;
        }
        let link = |name: &std::path::Path| std::fs::hard_link(path, name);
        // A link cannot leave its mount, and a program's own cache may be the top of one.
        let own = self.roots.own().iter().find(|own| path.starts_with(own));
        let folders = own.unwrap_or(&self.roots.paths()[0]).ancestors().take(2);
        let folders = Vec::from_iter(folders).into_iter().rev();
        let mut made = folders.map(|folder| tempfile::Builder::new().make_in(folder, link));
        let name: TempPath = made.find_map(Result::ok)?.into_temp_path();
        Some(HiddenFile { file, node: self.node.number, folder: path.parent()?.to_owned(), name })
    }
}
