//! What one node remembers: names, whether it found them or not, and the size and bytes of files.

use std::collections::{HashMap, HashSet};
use std::ffi::OsString;
use std::fs::Metadata;
use std::rc::Rc;

use nix::libc;

use super::server::{Handle, Server};

/// What a node has learnt of one name.
#[derive(Clone, Copy, PartialEq)]
pub enum Entry {
    Missing,
    /// It was missing, and its folder has changed since.
    WasMissing,
    Found(Handle),
    /// It was found, and its folder has changed since.
    Doubted(Handle),
}

/// A node's own copy of a file or a folder.
pub struct Cached {
    pub facts: Metadata,
    version: u64,
    pub size: u64,
    /// The node has the bytes, and does not ask the server for them.
    pub has_bytes: bool,
    /// Those bytes, unless they are the local file's.
    pub bytes: Option<Rc<Vec<u8>>>,
    /// What it has written and not sent, each with its offset.
    pub unsent: Vec<(usize, Vec<u8>)>,
    /// It asks the server for the size before it next uses that.
    pub is_doubted: bool,
    /// The server has said that the file is gone.
    pub is_stale: bool,
    /// The server has said that the file has no name left, and keeps it only while it is open.
    pub is_nameless: bool,
    /// The server has refused what the node wrote.
    pub has_lost_writes: bool,
    /// It has read the file, and so asks for the time of that at the next `stat`.
    pub has_old_access_time: bool,
    pub was_locked: bool,
    pub entries: HashMap<OsString, Entry>,

    /// The names by which the node has it open.
    pub opened_as: HashSet<OsString>,
}

#[derive(Default)]
pub struct Node {
    pub number: usize,
    pub files: HashMap<Handle, Cached>,
}

/// Writes over bytes, which grow with zeros as far as they must.
pub fn overwrite(bytes: &mut Vec<u8>, offset: usize, new: &[u8]) {
    bytes.resize(bytes.len().max(offset + new.len()), 0);
    bytes[offset..offset + new.len()].copy_from_slice(new);
}

impl Node {
    pub fn cached(&mut self, server: &Server, file: Handle) -> &mut Cached {
        self.files.entry(file).or_insert_with(|| Cached {
            facts: server[file].facts.clone(),
            version: server[file].version,
            size: server[file].size(),
            has_bytes: false,
            bytes: None,
            unsent: Vec::new(),
            is_doubted: false,
            is_stale: false,
            is_nameless: false,
            has_lost_writes: false,
            has_old_access_time: false,
            was_locked: false,
            entries: HashMap::new(),

            opened_as: HashSet::new(),
        })
    }

    pub fn is_behind(&mut self, server: &Server, file: Handle) -> bool {
        self.cached(server, file).version != server[file].version
    }

    /// Asks the server about a file. If another node has changed it, what was kept of it is dropped.
    pub fn refresh(&mut self, server: &Server, file: Handle) {
        if self.is_behind(server, file) {
            // Linux takes a change to a file that it has open for writing to be its own.
            let is_writer = server.descriptors(file).any(|(node, open)| {
                node == self.number
                    && open.flags().is_some_and(|flags| flags & libc::O_ACCMODE != libc::O_RDONLY)
            });
            let own = self.cached(server, file);
            own.has_bytes &= is_writer;
            own.doubt_entries();
        }
        let own = self.cached(server, file);
        own.size = server[file].size().max(if own.unsent.is_empty() { 0 } else { own.size });
        own.has_old_access_time = false;
        (own.facts, own.version, own.is_doubted) =
            (server[file].facts.clone(), server[file].version, false);
    }

    /// Takes in a change that this node has made on the server.
    pub fn note_own_change(&mut self, server: &mut Server, file: Handle) {
        let was_behind = self.is_behind(server, file);
        server[file].version += 1;
        if !was_behind {
            self.cached(server, file).version += 1;
        }
        self.refresh(server, file);
    }

    /// What becomes of a node's memory after some seconds.
    pub fn forget(&mut self) {
        for own in self.files.values_mut() {
            own.is_doubted = true;
            own.doubt_entries();
        }
    }
}

impl Cached {
    /// Whether the node answers a `stat` from its memory alone.
    pub fn needs_no_server(&self) -> bool {
        !(self.is_doubted || self.is_stale || self.has_old_access_time) && self.unsent.is_empty()
    }

    /// A node that has a page sends all of it for a write to a part, unless a lock may cover only that part.
    /// The model does not know which pages of a longer file a node has.
    pub fn only_page(&self) -> Option<Vec<u8>> {
        const PAGE: u64 = 4096;
        let is_sent = self.has_bytes && !self.is_doubted && !self.was_locked && self.size <= PAGE;
        Some(self.bytes.as_ref().filter(|_| is_sent)?.get(..self.size as usize)?.to_vec())
    }

    fn doubt_entries(&mut self) {
        self.entries.values_mut().for_each(|entry| *entry = entry.doubted());
    }
}

impl Entry {
    /// The entry that has the node ask the server at its next use.
    pub fn doubted(self) -> Entry {
        match self {
            Entry::Found(file) | Entry::Doubted(file) => Entry::Doubted(file),
            Entry::Missing | Entry::WasMissing => Entry::WasMissing,
        }
    }
}
