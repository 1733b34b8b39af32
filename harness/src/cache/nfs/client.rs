//! One node and the server, while the node makes one call.

use super::change::Change;
use super::node::{Cached, Node};
use super::server::{Handle, Server};
use crate::cache::footprint::Access;
use crate::cache::roots::Roots;
use crate::model::NfsBehaviour;

pub struct Client<'a> {
    pub server: &'a mut Server,
    pub node: &'a mut Node,
    /// The nodes but this one.
    pub others: [&'a [Node]; 2],
    pub behaviours: &'a [NfsBehaviour],
    /// See [`Nfs::is_version_3`](super::Nfs::is_version_3).
    pub is_version_3: bool,
    pub roots: &'a Roots,
}

/// A change to a call, and the behaviour of NFS that it stands for.
pub type Altered = Option<(NfsBehaviour, Change)>;

impl Client<'_> {
    pub fn has(&self, behaviour: NfsBehaviour) -> bool {
        self.behaviours.contains(&behaviour)
    }

    pub fn cached(&mut self, file: Handle) -> &mut Cached {
        self.node.cached(self.server, file)
    }

    pub fn refresh(&mut self, file: Handle) {
        self.node.refresh(self.server, file);
    }

    pub fn is_gone(&self, file: Handle) -> bool {
        self.server.path_to(file).is_none()
    }

    /// The file that a call finds on the local disk.
    pub fn local_file(&mut self, access: &Access) -> Option<Handle> {
        let (_, facts) = access.found.as_ref()?;
        Some(self.server.handle_of(&access.call.path, facts))
    }

    /// The other nodes' copies of a file.
    pub fn elsewhere(&self, file: Handle) -> impl Iterator<Item = &Cached> {
        self.others.into_iter().flatten().filter_map(move |node| node.files.get(&file))
    }
}
