//! A model of NFS over one local folder, in which each rank is a node. `docs/explore.md` has the
//! behaviours, and `ci/nfs` holds the model to a real server and client.

pub mod change;
mod client;
mod data;
mod hidden;
mod mappings;
mod names;
mod node;
mod server;

use std::collections::HashMap;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::libc;
use nix::unistd::Pid;

use super::footprint::Access;
use crate::cache::roots::Roots;
use crate::model::NfsBehaviour::{self, *};
use crate::sys::calls::Verb;
use change::Change;
use client::{Altered, Client};
use mappings::Mappings;
use node::Node;
use server::{Handle, HiddenFile, Server};

/// A real node forgets within a minute. A rank that polls is spared most of that wait.
const MOST_POLLS: u32 = 20;
const LONGEST_POLL: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Nfs {
    roots: Roots,
    behaviours: Vec<NfsBehaviour>,
    /// Where the versions differ, an exploration takes the rule of 4.2, which shows more faults. On
    /// version 3 a node learns sooner that a folder or a file has changed, and may skip a truncation.
    pub is_version_3: bool,
    server: Server,
    nodes: Vec<Node>,
    mappings: Mappings,
    /// The node that last got a lock on each file.
    lockers: HashMap<Handle, usize>,
    /// For each node and path that it polls and remembers wrongly: since when, and how often.
    polls: HashMap<(usize, PathBuf), (Instant, u32)>,
}

/// What the model has decided about a call that is yet to return.
#[derive(Default)]
pub struct Decision {
    /// The file that the call uses for its node, which need not be the one that has its name now.
    file: Option<Handle>,
    pub change: Altered,
    /// What becomes of the file that the call removes, if the call succeeds.
    hidden: Option<HiddenFile>,
    skips_truncation: bool,
}

impl Nfs {
    pub fn new(roots: Roots, behaviours: Vec<NfsBehaviour>) -> Nfs {
        let mut nfs = Nfs { roots, behaviours, ..Nfs::default() };
        nfs.server.keeps_open_files = !nfs.behaviours.contains(&StaleHandles);
        nfs
    }

    fn client(&mut self, rank: usize) -> (Client<'_>, &mut Mappings) {
        let added = (self.nodes.len()..=rank).map(|number| Node { number, ..Node::default() });
        self.nodes.extend(added);
        let (before, rest) = self.nodes.split_at_mut(rank);
        let (node, after) = rest.split_first_mut().expect("the node was just added");
        let Nfs { roots, behaviours, is_version_3, server, mappings, .. } = self;
        (
            Client {
                server,
                node,
                others: [before, after],
                behaviours,
                is_version_3: *is_version_3,
                roots,
            },
            mappings,
        )
    }

    /// `is_poll` says that the node has waited since it last made the same call.
    pub fn before(&mut self, access: &Access, is_poll: bool) -> Decision {
        if self.behaviours.is_empty() {
            return Decision::default();
        }
        let decision = self.decide(access);
        let is_outdated = matches!(decision.change, Some((CachedNames | DataAtClose, _)));
        // A rank that reads a growing file polls too.
        if is_outdated && (is_poll || access.call.verb == Verb::Read) {
            let key = (access.rank, access.call.path.clone());
            let (since, count) = self.polls.entry(key.clone()).or_insert((Instant::now(), 0));
            *count += 1;
            if *count > MOST_POLLS || since.elapsed() > LONGEST_POLL {
                self.polls.remove(&key);
                self.nodes[access.rank].forget();
            }
        }
        decision
    }

    fn decide(&mut self, access: &Access) -> Decision {
        self.server.remove_closed_files();
        let (call, (mut client, mappings)) = (&access.call, self.client(access.rank));
        let skips_truncation = client.skips_truncation(access);
        let (file, by_name) = match call.descriptor {
            Some(_) => (client.local_file(access), None),
            None => client.before_path_call(access),
        };
        let refused =
            client.behaviours.iter().find_map(|&it| Some((it, refusal(it, &client, access)?)));
        let change = by_name.or(refused);
        let Some(file) = file.filter(|_| !matches!(change, Some((_, Change::Answer(_))))) else {
            return Decision { change, ..Decision::default() };
        };
        if !matches!(call.verb, Verb::Stat | Verb::Unlink | Verb::Rename) {
            client.load(file);
        }
        let mut hidden = None;
        let of_data = match call.verb {
            Verb::Stat | Verb::Fstat => client.answer_stat(access, file),
            Verb::Seek if !access.is_folder() => client.answer_seek(access, file),
            Verb::Read | Verb::Mmap if !access.is_folder() => client.answer_read(access, file),
            Verb::Write => client.before_write(access, file),
            Verb::Open => {
                client.refresh(file);
                if call.has_flag(libc::O_TRUNC) {
                    client.send(file);
                }
                let registers = call.without_flag(libc::O_TRUNC).filter(|_| skips_truncation);
                registers.map(|it| (CachedNames, Change::Rewrite(it)))
            }
            Verb::Unlink | Verb::Rename => {
                mappings.before_removal(access, file);
                hidden = client.hide_if_open(access, file);
                None
            }
            Verb::Close | Verb::Autoclose if !may_write(access) => None,
            // These drop the error of the write.
            Verb::Lock | Verb::Unlock => {
                client.send(file);
                client.cached(file).has_lost_writes = false;
                None
            }
            // Each other call on a file sends its node's bytes first.
            verb if !client.send(file) && verb != Verb::Autoclose => {
                Some((StaleHandles, Change::Replace(call.registers, -(Errno::ESTALE as i64))))
            }
            _ => None,
        };
        Decision { file: Some(file), change: change.or(of_data), hidden, skips_truncation }
    }

    /// Takes in a call that has returned, and may change its result. Returns the behaviour that
    /// made a difference, if one did.
    pub fn after(
        &mut self,
        access: &Access,
        decision: Decision,
        result: &mut i64,
    ) -> Option<NfsBehaviour> {
        if self.behaviours.is_empty() || matches!(decision.change, Some((_, Change::Answer(_)))) {
            return None;
        }
        let (call, file) = (&access.call, decision.file);
        let shared_lock = file
            .filter(|_| call.verb == Verb::Lock)
            .and_then(|file| self.share_lock(access, file, result));
        let (mut client, mappings) = self.client(access.rank);
        let is_redirected = call.verb == Verb::Open && decision.change.is_some();
        if matches!(Errno::from_raw(-*result as i32), Errno::EEXIST | Errno::ENOTEMPTY) {
            client.note_refusal(access);
        }
        let changes_name = *result >= 0 && access.changes_name() && !is_redirected;
        if changes_name {
            client.note_name_change(access, decision.hidden);
        }
        if mappings.after_removal(&client) {
            return Some(StaleHandles);
        }
        let made =
            || client.server.find(&call.path).filter(|_| changes_name && call.verb == Verb::Open);
        let file = file.or_else(made).filter(|_| *result >= 0)?;
        match call.verb {
            Verb::Open => {
                client.note_open(access, file);
                client.load(file);
                if call.has_flag(libc::O_TRUNC) && !changes_name && !decision.skips_truncation {
                    client.note_direct_change(file);
                }
            }
            Verb::Write if client.note_write(access, file, *result as u64) => {
                return Some(DataAtClose);
            }
            Verb::Truncate | Verb::Clone => client.note_direct_change(file),
            Verb::Setattr | Verb::Chown | Verb::Setxattr => {
                client.server.find(&call.path);
                client.node.note_own_change(client.server, file);
            }
            Verb::Mmap if call.maps_for_writing() => {
                (client.server[file].is_local, client.server[file].bytes) = (true, None)
            }
            Verb::Mmap => mappings.note_mapping(access, file),
            // A node that has got a lock trusts nothing that it had of the file.
            Verb::Lock if !access.is_folder() => {
                let own = client.cached(file);
                (own.has_bytes, own.is_doubted, own.was_locked) = (false, true, true);
            }
            Verb::List => client.note_listing(file, &call.path),
            // On version 4 the answer to a close has the file's size.
            Verb::Close | Verb::Autoclose if !client.is_version_3 && !access.is_folder() => {
                client.refresh(file)
            }
            _ => {}
        }
        shared_lock
    }

    /// Gives a node a lock that only another node holds, where locks do not reach the server.
    fn share_lock(
        &mut self,
        access: &Access,
        file: Handle,
        result: &mut i64,
    ) -> Option<NfsBehaviour> {
        let is_folder_lock = access.is_folder() && self.behaviours.contains(&FolderLocks);
        let behaviour = if is_folder_lock { FolderLocks } else { LocalLocks };
        let is_taken = [Errno::EAGAIN, Errno::EACCES].map(|error| -(error as i64)).contains(result);
        let is_elsewhere = self.lockers.get(&file).is_some_and(|&node| node != access.rank);
        if self.behaviours.contains(&behaviour) && is_taken && is_elsewhere {
            *result = 0;
            return Some(behaviour);
        }
        self.lockers.extend((*result == 0).then_some((file, access.rank)));
        None
    }

    /// The end of a process closes its files, which sends their bytes.
    pub fn note_end(&mut self, rank: usize, pid: Pid) {
        let (mut client, mappings) = self.client(rank);
        mappings.note_end(pid);
        for file in Vec::from_iter(client.node.files.keys().copied()) {
            if client.server[file].openers.remove(&(rank, pid)) {
                client.send(file);
            }
        }
        self.server.remove_closed_files();
    }
}

fn may_write(access: &Access) -> bool {
    let flags = access.descriptor().and_then(|open| open.flags());
    flags.is_some_and(|flags| flags & libc::O_ACCMODE != libc::O_RDONLY)
}

/// What one behaviour has a node refuse, though a local disk would do it.
fn refusal(behaviour: NfsBehaviour, client: &Client, access: &Access) -> Option<Change> {
    let call = &access.call;
    let is_in_cache = |path: &PathBuf| client.roots.base_of(path).is_some();
    Change::fail(match behaviour {
        OtherDevice
            if call.old_path.iter().any(|old| is_in_cache(old) != is_in_cache(&call.path)) =>
        {
            Errno::EXDEV
        }
        SillyRename
            if call.verb == Verb::Rmdir
                && client.server.hidden.iter().any(|it| it.folder == call.path) =>
        {
            Errno::ENOTEMPTY
        }
        RefusedCalls if call.has_flag(libc::O_TMPFILE) && access.is_folder() => Errno::EOPNOTSUPP,
        RefusedCalls
            if call.is_exclusive_flock()
                && !may_write(access)
                && !access.is_folder()
                && !client.has(LocalLocks) =>
        {
            Errno::EBADF
        }
        _ => return None,
    })
}
