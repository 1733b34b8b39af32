//! The size and the bytes of a file. A node sends what it has written when it closes the file, and
//! asks for what others have sent when it opens the file.
//!
//! Every write goes to the local file at once, so the model keeps what the server has beside that.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::rc::Rc;

use nix::errno::Errno;
use nix::libc;

use super::change::Change;
use super::client::{Altered, Client};
use super::node::overwrite;
use super::server::Handle;
use crate::cache::footprint::Access;
use crate::model::NfsBehaviour::{CachedNames, DataAtClose, StaleHandles};
use crate::sys::arch::Syscall;
use crate::sys::calls::Verb;
use crate::sys::proc;

/// The bytes of a larger file are those of a local disk.
const SIZE_LIMIT: u64 = 64 << 20;

fn stale() -> Altered {
    Some((StaleHandles, Change::fail(Errno::ESTALE)?))
}

fn local_bytes(access: &Access, offset: u64, length: usize) -> Option<Vec<u8>> {
    let (file, mut bytes) = (File::open(access.descriptor()?.link()).ok()?, vec![0; length]);
    let length = file.read_at(&mut bytes, offset).ok()?;
    bytes.truncate(length);
    Some(bytes)
}

impl Client<'_> {
    /// Whether the server has said that a file is gone. `asks` says that the node asks it now.
    fn is_stale(&mut self, file: Handle, asks: bool) -> bool {
        let is_gone = asks && self.has(StaleHandles) && self.is_gone(file);
        self.cached(file).is_stale |= is_gone;
        self.cached(file).is_stale
    }

    /// Returns whether the size that the node has is good to use.
    fn check_size(&mut self, file: Handle, trusts_memory: bool) -> bool {
        let asks = self.cached(file).is_doubted || !trusts_memory;
        let is_stale = self.is_stale(file, asks);
        if asks && !is_stale {
            self.refresh(file);
        }
        !is_stale
    }

    /// Sends what the node has written. Returns whether the server took it.
    pub fn send(&mut self, file: Handle) -> bool {
        let unsent = std::mem::take(&mut self.cached(file).unsent);
        if unsent.is_empty() {
            return true;
        } else if self.is_stale(file, true) {
            self.cached(file).has_lost_writes = true;
            return false;
        }
        if let Some(bytes) = self.server[file].bytes.as_mut().map(Rc::make_mut) {
            unsent.iter().for_each(|(offset, new)| overwrite(bytes, *offset, new));
        }
        self.update_local_file(file);
        self.node.note_own_change(self.server, file);
        true
    }

    /// Makes the local file what the server would have once every node has sent its bytes.
    fn update_local_file(&mut self, file: Handle) -> Option<()> {
        let (mut bytes, path) = (self.server[file].bytes.clone()?, self.server.path_to(file)?);
        for (offset, new) in self.elsewhere(file).flat_map(|other| &other.unsent) {
            overwrite(Rc::make_mut(&mut bytes), *offset, new);
        }
        if std::fs::read(&path).ok()? != *bytes {
            let local = File::options().write(true).open(&path).ok()?;
            local.write_all_at(&bytes, 0).and_then(|()| local.set_len(bytes.len() as u64)).ok()?;
        }
        self.server[file].facts = path.metadata().ok()?;
        Some(())
    }

    /// For `stat` and `fstat`.
    pub fn answer_stat(&mut self, access: &Access, file: Handle) -> Altered {
        let trusts_memory = self.has(CachedNames) && !self.cached(file).has_old_access_time;
        if !self.send(file) || !self.check_size(file, trusts_memory) {
            return stale();
        } else if self.cached(file).is_nameless && access.call.verb == Verb::Fstat {
            return Some((CachedNames, Change::fail(Errno::ESTALE)?));
        }
        let is_same_file = self.local_file(access) == Some(file);
        let is_behind = self.node.is_behind(self.server, file) || !is_same_file;
        let own = self.cached(file);
        if !is_behind && (own.size == access.size() || own.facts.is_dir()) {
            return None;
        }
        match access.call.stat_buffer {
            Some(buffer) => buffer.fill(access.tid, &own.facts, own.size)?,
            None if access.found.is_none() && access.call.only_checks_access() => {}
            None => return None,
        }
        Some((if is_behind { CachedNames } else { DataAtClose }, Change::Answer(0)))
    }

    pub fn answer_seek(&mut self, access: &Access, file: Handle) -> Altered {
        let [descriptor, offset, origin, ..] = access.call.registers.syscall_arguments();
        if !self.send(file) || !self.check_size(file, self.has(DataAtClose)) {
            return stale();
        }
        let size = Some(self.cached(file).size)
            .filter(|&size| size != access.size() && origin == libc::SEEK_END as u64)?;
        let from_start = [descriptor, size.wrapping_add(offset), libc::SEEK_SET as u64, 0, 0, 0];
        Some((
            DataAtClose,
            Change::Rewrite(access.call.registers.with_syscall_arguments(from_start)),
        ))
    }

    pub fn answer_read(&mut self, access: &Access, file: Handle) -> Altered {
        let is_gone = self.is_gone(file);
        self.cached(file).is_doubted &= !is_gone;
        if !self.check_size(file, self.has(DataAtClose) || is_gone) {
            return stale();
        }
        let own = self.cached(file);
        if !own.has_bytes && own.size > 0 {
            if self.is_stale(file, true) {
                return stale();
            }
            // The use of a mapping cannot be seen, so its bytes may be fetched at any later time.
            if access.call.verb == Verb::Mmap {
                return None;
            }
            self.fetch(file);
        }
        self.read_from_memory(access, file).map(|change| (DataAtClose, change))
    }

    fn fetch(&mut self, file: Handle) {
        self.cached(file).has_old_access_time = true;
        if self.is_version_3 {
            self.refresh(file);
        }
        let (mut bytes, size) = (self.server[file].bytes.clone(), self.server[file].size());
        let own = self.cached(file);
        if let Some(bytes) = &mut bytes {
            own.unsent
                .iter()
                .for_each(|(offset, new)| overwrite(Rc::make_mut(bytes), *offset, new));
        }
        own.is_doubted |= size < own.size && own.unsent.is_empty();
        (own.bytes, own.has_bytes) = (bytes, true);
    }

    /// `None` if the local file gives the same bytes.
    fn read_from_memory(&mut self, access: &Access, file: Handle) -> Option<Change> {
        let (registers, is_modelled) = (access.call.registers, self.server[file].bytes.is_some());
        let [descriptor, buffer, length, offset, ..] = registers.syscall_arguments();
        let start = match registers.syscall().filter(|_| is_modelled)? {
            Syscall::read => access.descriptor()?.position()? as u64,
            Syscall::pread64 => offset,
            _ => return None,
        };
        let own = self.cached(file);
        let kept = own.bytes.as_ref().filter(|_| own.has_bytes).map_or(&[][..], |bytes| bytes);
        let mut bytes = kept
            .get(start as usize..)
            .unwrap_or_default()
            .iter()
            .take(length as usize)
            .copied()
            .collect::<Vec<u8>>();
        bytes.resize(own.size.saturating_sub(start).min(length) as usize, 0);
        let is_readable = access.descriptor()?.flags()? & libc::O_ACCMODE != libc::O_WRONLY;
        if !is_readable
            || local_bytes(access, start, length.min(bytes.len() as u64 + 1) as usize)? == bytes
        {
            return None;
        }
        proc::write_memory(access.tid, buffer, &bytes)?;
        let seek = [descriptor, start + bytes.len() as u64, libc::SEEK_SET as u64, 0, 0, 0];
        Some(match registers.syscall()? {
            Syscall::read => {
                Change::Replace(registers.with_syscall(Syscall::lseek, seek), bytes.len() as i64)
            }
            _ => Change::Answer(bytes.len() as i64),
        })
    }

    /// An append needs the file's size.
    pub fn before_write(&mut self, access: &Access, file: Handle) -> Altered {
        let appends = access.descriptor()?.flags()? & libc::O_APPEND != 0;
        let is_good = if appends {
            self.check_size(file, self.has(DataAtClose))
        } else {
            !self.cached(file).has_lost_writes
        };
        stale().filter(|_| !is_good)
    }

    /// For a file that is about to be opened or used. From now on its bytes on the server are kept
    /// apart from the local file's.
    pub fn load(&mut self, file: Handle) {
        let known = &self.server[file];
        if known.bytes.is_none()
            && !known.is_local
            && known.facts.is_file()
            && known.size() <= SIZE_LIMIT
        {
            self.server[file].bytes =
                self.server.path_to(file).and_then(|path| std::fs::read(path).ok()).map(Rc::new);
        }
    }

    /// Takes in a write of so many bytes. Returns whether it has gone elsewhere than on a local disk.
    pub fn note_write(&mut self, access: &Access, file: Handle, length: u64) -> bool {
        let flags = access.descriptor().and_then(|open| open.flags()).unwrap_or_default();
        let start = match access.call.registers.syscall() {
            _ if flags & libc::O_APPEND != 0 => Some(access.size()),
            Some(Syscall::pwrite64 | Syscall::pwritev) => {
                Some(access.call.registers.syscall_arguments()[3])
            }
            Some(Syscall::write | Syscall::writev | Syscall::sendfile) => {
                access.descriptor().and_then(|open| (open.position()? as u64).checked_sub(length))
            }
            _ => None,
        };
        let start =
            start.filter(|start| start + length <= SIZE_LIMIT && self.server[file].bytes.is_some());
        let Some((start, new)) =
            start.and_then(|start| Some((start, local_bytes(access, start, length as usize)?)))
        else {
            self.note_direct_change(file);
            return false;
        };
        let is_sent_at_once =
            flags & (libc::O_DSYNC | libc::O_DIRECT) != 0 || !self.has(DataAtClose);
        // A node appends at the end that it knows, over what others have appended since.
        let own = self.cached(file);
        let offset = if flags & libc::O_APPEND != 0 { own.size } else { start };
        if !own.has_bytes && offset == 0 && length >= own.size {
            (own.bytes, own.has_bytes) = (Some(Rc::default()), true);
        }
        if let Some(bytes) = own.bytes.as_mut().filter(|_| own.has_bytes) {
            overwrite(Rc::make_mut(bytes), offset as usize, &new);
        }
        own.size = own.size.max(offset + length);
        let page = own.only_page().filter(|_| !is_sent_at_once);
        own.unsent.push(page.map_or((offset as usize, new), |page| (0, page)));
        if is_sent_at_once {
            self.send(file);
        }
        offset != start
    }

    /// Takes in a change that the server has at once, such as a truncation.
    pub fn note_direct_change(&mut self, file: Handle) {
        let path = self.server.path_to(file);
        if let Some(facts) = path.and_then(|path| path.metadata().ok()) {
            self.server[file].facts = facts;
        }
        self.server[file].bytes = None;
        self.load(file);
        self.cached(file).unsent.clear();
        self.node.note_own_change(self.server, file);
        self.cached(file).has_bytes = false;
    }
}
