//! What the server knows of each file. Its names are those of the local folder.

use std::collections::{HashMap, HashSet};
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use nix::unistd::Pid;
use tempfile::TempPath;

use crate::sys::descriptors::Descriptor;
use crate::sys::proc;

/// Names a file for one run, as a handle of NFS does. A later file may get the same inode.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Handle(usize);

pub struct ServerFile {
    /// Those of the local file, when it was last seen.
    pub facts: Metadata,
    /// Counts the changes that have reached the server.
    pub version: u64,
    /// The bytes that have. `None` while they are those of the local file.
    pub bytes: Option<Rc<Vec<u8>>>,
    /// The file is too large for the model, or changes by means that the model cannot follow.
    pub is_local: bool,
    /// The paths that it has had.
    paths: Vec<PathBuf>,
    /// The processes that have opened it, each with its node.
    pub openers: HashSet<(usize, Pid)>,
}

/// A file that a node has removed while it had it open.
pub struct HiddenFile {
    pub file: Handle,
    pub node: usize,
    /// The folder that has the hidden name on NFS.
    pub folder: PathBuf,
    pub name: TempPath,
}

#[derive(Default)]
pub struct Server {
    by_inode: HashMap<u64, Handle>,
    files: Vec<ServerFile>,
    pub hidden: Vec<HiddenFile>,
    /// As version 4 does, the server keeps a removed file while any node has it open.
    pub keeps_open_files: bool,
}

impl std::ops::Index<Handle> for Server {
    type Output = ServerFile;

    fn index(&self, file: Handle) -> &ServerFile {
        &self.files[file.0]
    }
}

impl std::ops::IndexMut<Handle> for Server {
    fn index_mut(&mut self, file: Handle) -> &mut ServerFile {
        &mut self.files[file.0]
    }
}

impl ServerFile {
    pub fn size(&self) -> u64 {
        self.bytes.as_ref().map_or(self.facts.len(), |bytes| bytes.len() as u64)
    }
}

impl Server {
    pub fn handle_of(&mut self, path: &Path, facts: &Metadata) -> Handle {
        let file = *self.by_inode.entry(facts.ino()).or_insert_with(|| {
            let (version, bytes, is_local, paths, openers) = Default::default();
            let facts = facts.clone();
            self.files.push(ServerFile { facts, version, bytes, is_local, paths, openers });
            Handle(self.files.len() - 1)
        });
        self[file].facts = facts.clone();
        if !self[file].paths.iter().any(|known| known == path) {
            self[file].paths.push(path.to_owned());
        }
        file
    }

    pub fn find(&mut self, path: &Path) -> Option<Handle> {
        Some(self.handle_of(path, &path.symlink_metadata().ok()?))
    }

    /// For a file that has just been made.
    pub fn add(&mut self, path: &Path) -> Option<Handle> {
        self.by_inode.remove(&path.symlink_metadata().ok()?.ino());
        self.find(path)
    }

    fn is_same(&self, file: Handle, facts: Option<Metadata>) -> bool {
        facts.is_some_and(|facts| {
            self.by_inode.get(&facts.ino()) == Some(&file) && facts.dev() == self[file].facts.dev()
        })
    }

    /// Each descriptor that is open on a file, with its node.
    pub fn descriptors(&self, file: Handle) -> impl Iterator<Item = (usize, Descriptor)> {
        let all = |&(node, pid): &(usize, Pid)| {
            proc::descriptors(pid).map(move |number| (node, Descriptor { pid, number }))
        };
        self[file]
            .openers
            .iter()
            .flat_map(all)
            .filter(move |(_, open)| self.is_same(file, open.metadata()))
    }

    pub fn path_to(&self, file: Handle) -> Option<PathBuf> {
        let named =
            self[file].paths.iter().find(|path| self.is_same(file, path.symlink_metadata().ok()));
        let is_kept = self.keeps_open_files || self.hidden.iter().any(|it| it.file == file);
        named.cloned().or_else(|| Some(self.descriptors(file).find(|_| is_kept)?.1.link().into()))
    }

    /// A local name that a file still has, be it a hidden one.
    pub fn name_of(&self, file: Handle) -> Option<PathBuf> {
        let hidden = self.hidden.iter().find(|it| it.file == file).map(|it| it.name.to_path_buf());
        hidden.or_else(|| self.path_to(file).filter(|path| !path.starts_with("/proc")))
    }

    /// Takes in that a folder has moved, with all that it holds.
    pub fn note_move(&mut self, old: &Path, new: &Path) {
        for path in self.files.iter_mut().flat_map(|file| &mut file.paths) {
            if let Ok(rest) = path.strip_prefix(old) {
                *path = new.components().chain(rest.components()).collect();
            }
        }
    }

    /// Removes the hidden name of each file that its node has closed.
    pub fn remove_closed_files(&mut self) {
        let mut hidden = std::mem::take(&mut self.hidden);
        hidden.retain(|it| self.descriptors(it.file).any(|(node, _)| node == it.node));
        self.hidden = hidden;
    }
}
