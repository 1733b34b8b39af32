//! The calls that name a file by its path. A node answers them from its memory as far as it can.

use std::path::Path;

use nix::errno::Errno;
use nix::libc;

use super::change::Change;
use super::client::{Altered, Client};
use super::node::Entry;
use super::server::{Handle, HiddenFile};
use crate::cache::footprint::Access;
use crate::model::NfsBehaviour::{CachedNames, RefusedCalls, StaleHandles};
use crate::sys::calls::Verb;

/// Where a node's search for the folder of a path ends.
enum Folder {
    Found(Handle),
    Missing,
    /// The path leaves the cache, or passes a symbolic link.
    Unknown,
}

fn from_memory(change: Option<Change>) -> Altered {
    Some((CachedNames, change?))
}

impl Client<'_> {
    fn entry(&mut self, folder: Handle, path: &Path) -> Option<Entry> {
        let entry = self.cached(folder).entries.get(path.file_name()?).copied();
        entry.filter(|entry| self.has(CachedNames) && *entry != Entry::WasMissing)
    }

    fn set_entry(&mut self, folder: Handle, path: &Path, entry: Option<Entry>) {
        let (entries, name) =
            (&mut self.cached(folder).entries, path.file_name().unwrap_or_default());
        match entry {
            Some(entry) => entries.insert(name.to_owned(), entry),
            None => entries.remove(name),
        };
    }

    /// `shows_folder` says that the server's answer also tells whether the folder has changed.
    fn ask_server(&mut self, folder: Handle, path: &Path, shows_folder: bool) -> Option<Handle> {
        let is_news = shows_folder && self.node.is_behind(self.server, folder);
        if is_news {
            self.refresh(folder);
        }
        let file = self.server.find(path);
        file.inspect(|&file| self.refresh(file));
        // An answer that came with news of its folder is itself asked for again.
        let entry = file.map_or(Entry::Missing, Entry::Found);
        self.set_entry(folder, path, Some(if is_news { entry.doubted() } else { entry }));
        file
    }

    fn look_up(&mut self, folder: Handle, path: &Path) -> Option<Handle> {
        match self.entry(folder, path) {
            Some(Entry::Missing) => None,
            Some(Entry::Found(file)) => Some(file),
            Some(Entry::Doubted(_) | Entry::WasMissing) | None => {
                self.ask_server(folder, path, self.is_version_3)
            }
        }
    }

    /// For a name that is to be made. The node checks one that it has found, and no other.
    fn check_new_name(&mut self, folder: Handle, path: &Path) -> Option<Handle> {
        let entry = self.entry(folder, path).filter(|entry| *entry != Entry::Missing)?;
        // A name that has changed unnoticed makes the node doubt its whole folder.
        let has_changed = matches!(entry, Entry::Found(file) if self.server.find(path).is_some_and(|now| now != file));
        self.ask_server(folder, path, self.is_version_3 || has_changed)
    }

    fn folder_of(&mut self, path: &Path) -> Folder {
        let Some(base) = self.roots.base_of(path) else { return Folder::Unknown };
        let mut steps = Vec::from_iter(path.ancestors().take_while(|above| *above != base));
        let root = self.server.find(base);
        let Some(mut folder) = root.filter(|_| !steps.is_empty()) else { return Folder::Unknown };
        while let Some(step) = steps.pop().filter(|_| !steps.is_empty()) {
            let mut next = self.look_up(folder, step);
            // A folder that is gone still answers for the names that the node has looked up in it.
            if let Some(old) = next.filter(|&old| Some(old) != self.server.find(step))
                && self.entry(old, steps[steps.len() - 1]).is_none()
            {
                next = self.ask_server(folder, step, self.is_version_3);
            }
            folder = match next {
                Some(next) if self.server[next].facts.is_dir() => next,
                Some(_) => return Folder::Unknown,
                None => return Folder::Missing,
            };
        }
        Folder::Found(folder)
    }

    /// Returns the file that the call uses for this node, if it is to use one.
    pub fn before_path_call(&mut self, access: &Access) -> (Option<Handle>, Altered) {
        let (call, local) = (&access.call, self.local_file(access));
        if let Some(old) = call.old_path.as_deref() {
            if self.seems_missing(old) {
                let is_there = old.symlink_metadata().is_ok();
                return (None, from_memory(Change::fail(Errno::ENOENT).filter(|_| is_there)));
            } else if let Some(change) = self.check_old_name(access, old) {
                return (None, Some(change));
            }
        }
        let missing =
            |is_there: bool| (None, from_memory(Change::fail(Errno::ENOENT).filter(|_| is_there)));
        let folder = match self.folder_of(&call.path) {
            Folder::Found(folder) => folder,
            Folder::Missing => return missing(call.path.parent().is_some_and(Path::exists)),
            Folder::Unknown => return (local, None),
        };
        let is_new_name = call.has_flag(libc::O_CREAT | libc::O_EXCL)
            || matches!(call.verb, Verb::Mkdir | Verb::Link | Verb::Symlink | Verb::Mknod);
        let remembered = match self.entry(folder, &call.path) {
            _ if call.verb == Verb::Rename => return (local, None),
            _ if is_new_name => {
                if self.check_new_name(folder, &call.path).is_none() {
                    self.set_entry(folder, &call.path, None);
                }
                return (None, None);
            }
            Some(Entry::Found(file)) => Some(file),
            _ if call.has_flag(libc::O_CREAT)
                && self.is_version_3
                && self.was_missing(folder, &call.path) =>
            {
                self.refresh(folder);
                self.ask_server(folder, &call.path, false)
            }
            _ if call.has_flag(libc::O_CREAT) => self.ask_server(folder, &call.path, true),
            _ => self.look_up(folder, &call.path),
        };
        let Some(file) = remembered else {
            return missing(local.is_some() && !call.has_flag(libc::O_CREAT));
        };
        let is_link = self.server[file].facts.is_symlink();
        if is_link || Some(file) == local {
            return (local, None);
        }
        // The name has gone, or is another file's now.
        let path = self.server.path_to(file);
        match call.verb {
            Verb::Stat if self.cached(file).is_nameless => {
                (self.ask_server(folder, &call.path, true), None)
            }
            Verb::Stat if path.is_some() || self.cached(file).needs_no_server() => {
                (Some(file), None)
            }
            Verb::Open if path.is_some() => {
                self.cached(file).is_nameless = self.server.name_of(file).is_none();
                let registers = path.and_then(|path| call.with_path(access.tid, &path));
                (Some(file), from_memory(registers.map(Change::Rewrite)))
            }
            // On version 4 the node fails to hide a file that it has open, and keeps its name.
            Verb::Unlink
                if !self.is_version_3 && local.is_none() && self.descriptor_count(file) > 0 =>
            {
                (None, None)
            }
            Verb::Unlink | Verb::Rmdir => {
                self.set_entry(folder, &call.path, Some(Entry::Missing));
                (local, None)
            }
            _ => {
                self.cached(file).is_stale |= path.is_none() && self.has(StaleHandles);
                let shows_folder = self.is_version_3 || call.has_flag(libc::O_CREAT);
                (self.ask_server(folder, &call.path, shows_folder), None)
            }
        }
    }

    /// Version 3 creates a file that it remembers as missing. If that is there, it is not truncated.
    pub fn skips_truncation(&mut self, access: &Access) -> bool {
        let call = &access.call;
        let creates = call.has_flag(libc::O_CREAT | libc::O_TRUNC) && !call.has_flag(libc::O_EXCL);
        if !(self.is_version_3 && creates && access.found.is_some()) {
            return false;
        }
        let Folder::Found(folder) = self.folder_of(&call.path) else { return false };
        self.was_missing(folder, &call.path)
    }

    fn was_missing(&mut self, folder: Handle, path: &Path) -> bool {
        let entry = path.file_name().and_then(|name| self.cached(folder).entries.get(name));
        matches!(entry, Some(Entry::Missing | Entry::WasMissing))
    }

    fn seems_missing(&mut self, path: &Path) -> bool {
        match self.folder_of(path) {
            Folder::Found(folder) => self.look_up(folder, path).is_none(),
            Folder::Missing => true,
            Folder::Unknown => false,
        }
    }

    /// For a rename or a link.
    fn check_old_name(&mut self, access: &Access, old: &Path) -> Altered {
        let (call, local) = (&access.call, self.server.find(old));
        let Folder::Found(folder) = self.folder_of(old) else { return None };
        let file = self.look_up(folder, old)?;
        let Folder::Found(new_folder) = self.folder_of(&call.path) else { return None };
        if call.verb == Verb::Link {
            if self.check_new_name(new_folder, &call.path).is_some() {
                return from_memory(Change::fail(Errno::EEXIST).filter(|_| local.is_none()));
            }
            self.send(file);
            if Some(file) == local {
                return None;
            } else if self.is_gone(file) {
                // After ESTALE, Linux checks every part of the path again.
                self.refresh(folder);
                self.ask_server(folder, old, false);
                return None;
            }
            // A file that is only kept open has no name to link from.
            return from_memory(match self.server.name_of(file) {
                Some(name) => call.with_old_path(access.tid, &name).map(Change::Rewrite),
                None => Change::fail(Errno::ENOENT).filter(|_| access.found.is_none()),
            });
        }
        let replaced = match self.entry(new_folder, &call.path) {
            Some(Entry::Found(replaced)) => Some(replaced),
            _ if call.rename_flags != 0 => self.check_new_name(new_folder, &call.path),
            _ => None,
        };
        if let Some(refusal) = self.refuse_rename_flags(access, replaced.is_some()) {
            return Some(refusal);
        }
        if replaced == Some(file) && call.rename_flags == 0 {
            // Linux takes the two names to be of one file, and does nothing.
            let is_so = local == self.server.find(&call.path) && local.is_some();
            return from_memory((!is_so).then_some(Change::Answer(0)));
        }
        if local.is_none() {
            self.set_entry(folder, old, Some(Entry::Missing));
        }
        None
    }

    /// On version 3, the server's refusal of a name also tells whether its folder has changed.
    pub fn note_refusal(&mut self, access: &Access) {
        let path = &access.call.path;
        if let (true, Folder::Found(folder)) = (self.is_version_3, self.folder_of(path))
            && self.entry(folder, path).is_none()
        {
            self.refresh(folder);
        }
    }

    /// A listing that the node does not have yet comes with the facts of each file in it.
    pub fn note_listing(&mut self, folder: Handle, path: &Path) {
        if !std::mem::replace(&mut self.cached(folder).has_bytes, true) {
            for entry in path.read_dir().into_iter().flatten().flatten() {
                self.ask_server(folder, &entry.path(), false);
            }
        }
    }

    /// Takes in a call that has added or removed a name.
    pub fn note_name_change(&mut self, access: &Access, hidden: Option<HiddenFile>) {
        let (call, removed) = (&access.call, self.local_file(access));
        let is_moved = matches!(call.verb, Verb::Rename | Verb::Link);
        let now = if is_moved { self.server.find(&call.path) } else { self.server.add(&call.path) };
        let mut entry = Some(now.map_or(Entry::Missing, Entry::Found));
        if let Some((file, old)) = now.zip(call.old_path.as_deref()).filter(|_| removed == now) {
            return self.note_vain_rename(file, old, &call.path);
        }
        // The search before a plain `open` has left no entry if it brought news of the folder.
        if let (Some(file), Folder::Found(folder)) = (now, self.folder_of(&call.path))
            && call.verb == Verb::Open
            && !self.is_version_3
            && (self.node.is_behind(self.server, folder)
                || !call.has_flag(libc::O_EXCL) && self.entry(folder, &call.path).is_none())
        {
            entry = Some(Entry::Doubted(file));
        }
        if let Some(file) = removed {
            self.server[file].version += 1;
            self.cached(file).is_doubted = true;
            if let Some(hidden) = hidden {
                self.server.hidden.push(hidden);
                entry = entry.filter(|entry| *entry != Entry::Missing);
            }
        }
        if let Some((old, file)) = call.old_path.as_deref().zip(now) {
            self.server[file].version += 1;
            if call.verb == Verb::Link {
                self.refresh(file);
            } else {
                if self.server[file].facts.is_dir() {
                    self.server.note_move(old, &call.path);
                }
                let opened_as = &mut self.cached(file).opened_as;
                if old.file_name().is_some_and(|name| opened_as.remove(name)) {
                    opened_as.extend(call.path.file_name().map(ToOwned::to_owned));
                }
                // The node moves its entry, even one of a file that the name no longer had.
                if let Some(Entry::Found(moved)) = self.note_in_folder(old, None) {
                    entry = Some(Entry::Found(moved));
                    self.cached(moved).is_doubted = true;
                }
                self.cached(file).is_doubted = true;
            }
        }
        now.inspect(|&file| _ = self.cached(file));
        self.note_in_folder(&call.path, entry);
    }

    /// A rename between two names of one file does nothing. A node that does not know that moves its entry.
    fn note_vain_rename(&mut self, file: Handle, old: &Path, new: &Path) {
        let (Folder::Found(from), Folder::Found(to)) = (self.folder_of(old), self.folder_of(new))
        else {
            return;
        };
        if self.entry(to, new) != Some(Entry::Found(file)) {
            self.set_entry(from, old, None);
            self.set_entry(to, new, Some(Entry::Found(file)));
            self.cached(file).is_doubted = true;
        }
    }

    /// Takes in this node's change to one name. Returns the entry that the name had.
    fn note_in_folder(&mut self, path: &Path, entry: Option<Entry>) -> Option<Entry> {
        let folder =
            self.server.find(path.parent().filter(|it| self.roots.base_of(it).is_some())?)?;
        let earlier = self.entry(folder, path);
        // A removal that brings news of the folder leaves no entry.
        let entry = entry
            .filter(|entry| *entry != Entry::Missing || !self.node.is_behind(self.server, folder));
        self.node.note_own_change(self.server, folder);
        self.cached(folder).has_bytes = false;
        self.cached(folder).is_doubted = !self.is_version_3;
        self.set_entry(folder, path, entry);
        earlier
    }

    /// Linux's client has no `renameat2`. It first checks whether it knows the new name to be taken.
    fn refuse_rename_flags(&self, access: &Access, is_taken: bool) -> Altered {
        let flags = access.call.rename_flags;
        if is_taken && flags == libc::RENAME_NOREPLACE {
            let is_so =
                access.found.is_some() && access.call.old_path.iter().all(|old| old.exists());
            return from_memory(Change::fail(Errno::EEXIST).filter(|_| !is_so));
        }
        // A local disk would tell the node of a name that it does not know.
        let behaviour = if access.found.is_some() && !self.has(RefusedCalls) {
            CachedNames
        } else {
            RefusedCalls
        };
        Some((
            behaviour,
            Change::fail(Errno::EINVAL).filter(|_| flags != 0 && self.has(behaviour))?,
        ))
    }
}
