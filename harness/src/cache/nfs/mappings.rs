//! A mapping of a file that another node removes. Its next use gives SIGBUS, unless its node has the bytes.

use std::collections::{HashMap, HashSet};
use std::fs::File;

use nix::unistd::Pid;

use super::client::Client;
use super::server::Handle;
use crate::cache::footprint::Access;

#[derive(Default)]
pub struct Mappings {
    /// The processes that have mapped each file, with their nodes.
    users: HashMap<Handle, HashSet<(usize, Pid)>>,
    /// A mapped file that the call under way is about to remove.
    doomed: Option<(Handle, File)>,
}

impl Mappings {
    pub fn note_mapping(&mut self, access: &Access, file: Handle) {
        self.users.entry(file).or_default().insert((access.rank, access.pid));
    }

    pub fn before_removal(&mut self, access: &Access, file: Handle) {
        let is_mapped = self.users.get(&file).is_some_and(|users| !users.is_empty());
        let open = || File::options().write(true).open(&access.call.path).ok();
        self.doomed = is_mapped.then(open).flatten().map(|open| (file, open));
    }

    /// Empties the removed file, so that each of its mappings gives SIGBUS. Returns whether it did,
    /// which it must not if any process can still use the file.
    pub fn after_removal(&mut self, client: &Client) -> bool {
        let Some((file, open)) = self.doomed.take() else { return false };
        let has_lost_it = |number: usize| {
            let node = client.others.into_iter().flatten().find(|node| node.number == number);
            node.is_some_and(|node| node.files.get(&file).is_none_or(|own| !own.has_bytes))
        };
        let mut users = client
            .server
            .descriptors(file)
            .map(|(node, _)| node)
            .chain(self.users[&file].iter().map(|it| it.0));
        client.is_gone(file) && users.all(has_lost_it) && open.set_len(0).is_ok()
    }

    pub fn note_end(&mut self, pid: Pid) {
        self.users.values_mut().for_each(|users| users.retain(|(_, user)| *user != pid));
    }
}
