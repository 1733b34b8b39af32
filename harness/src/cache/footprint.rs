//! What a call finds in the cache, and so what it depends on, what it changes and how it can fail.

use std::collections::{HashMap, HashSet};
use std::fs::Metadata;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use indexmap::IndexSet;
use nix::errno::Errno::{EBUSY, EDQUOT, EIO, ENOSPC, EROFS};
use nix::libc;
use nix::unistd::Pid;

use super::log::OPERATION_LIMIT;
use super::operation::{Footprint, error_bits};
use super::roots::Roots;
use crate::sys::calls::{FileCall, Verb};
use crate::sys::descriptors::Descriptor;

/// Names a file for one run. Its inode's number would not do, as a later file may get that.
pub type FileId = u32;

#[derive(Hash)]
enum Key<'a> {
    Name(&'a Path),
    /// Whether there is a file of this name, which a rename over it does not change.
    Presence(&'a Path),
    /// Each change in a folder reads this and a listing writes it. So those two conflict, and two
    /// changes to different names do not.
    Listing(&'a Path),
    Content(FileId),
    /// Whether the file still has a name, on which a handle of NFS depends.
    Existence(FileId),
    Lock(FileId),
}

impl Key<'_> {
    fn number(self) -> u32 {
        let mut hasher = DefaultHasher::new();
        self.hash(&mut hasher);
        hasher.finish() as u32
    }
}

/// A call, and the file that it found at its path or behind its descriptor.
pub struct Access {
    pub rank: usize,
    pub pid: Pid,
    pub tid: Pid,
    pub call: FileCall,
    pub found: Option<(FileId, Metadata)>,
}

impl Access {
    pub fn file(&self) -> Option<FileId> {
        self.found.as_ref().map(|(file, _)| *file)
    }

    pub fn size(&self) -> u64 {
        self.found.as_ref().map_or(0, |(_, facts)| facts.len())
    }

    pub fn is_folder(&self) -> bool {
        self.found.as_ref().is_some_and(|(_, facts)| facts.is_dir())
    }

    pub fn descriptor(&self) -> Option<Descriptor> {
        Some(Descriptor { pid: self.tid, number: self.call.descriptor? })
    }

    /// Whether the call adds or removes a name, if it succeeds.
    pub fn changes_name(&self) -> bool {
        match self.call.verb {
            Verb::Open => self.call.has_flag(libc::O_CREAT) && self.found.is_none(),
            verb => verb.changes_name(),
        }
    }

    /// Whether the call changes a file's bytes, if it succeeds.
    pub fn changes_content(&self) -> bool {
        match self.call.verb {
            Verb::Open => self.call.has_flag(libc::O_TRUNC) && self.size() > 0,
            verb => verb.changes_content(),
        }
    }
}

/// The files that a run has met.
#[derive(Default)]
pub struct Files {
    ids: HashMap<u64, FileId>,
    count: FileId,
    /// The files that each process has written, mapped or locked, and has not closed.
    written: HashSet<(Pid, FileId)>,
    mapped: HashSet<(Pid, FileId)>,
    locked: HashMap<(Pid, FileId), PathBuf>,
    /// The files that each rank has ever locked, and ever written. A lock may cover some bytes, or
    /// pass to a child, so any later close by that rank may be the one that frees or sends something.
    ever_locked: HashSet<(usize, FileId)>,
    ever_written: HashSet<(usize, FileId)>,
    /// The order in which names have appeared.
    appeared: IndexSet<PathBuf>,
    pub is_on_nfs: bool,
    has_links: bool,
}

impl Files {
    /// Looks at the file that a call is about to use.
    pub fn find(&mut self, tid: Pid, call: &FileCall) -> Option<(FileId, Metadata)> {
        let facts = match (call.descriptor, call.verb) {
            (Some(number), _) => Descriptor { pid: tid, number }.metadata()?,
            (_, Verb::Stat | Verb::Open | Verb::Exec | Verb::Truncate) => {
                call.path.metadata().ok()?
            }
            _ => call.path.symlink_metadata().ok()?,
        };
        let id = *self.ids.entry(facts.ino()).or_insert_with(|| {
            self.count += 1;
            self.count
        });
        Some((id, facts))
    }

    /// Whether it can matter that a rank closes a descriptor. On NFS the close tells it the file's size.
    pub fn has_effect_of_close(&mut self, rank: usize, tid: Pid, call: &FileCall) -> bool {
        let used = self.find(tid, call).map(|(file, _)| (rank, file));
        used.is_some_and(|used| {
            self.is_on_nfs || self.ever_locked.contains(&used) || self.ever_written.contains(&used)
        })
    }

    /// The bits of the errors that a real file system can give for this call.
    pub fn possible_errors(&self, access: &Access) -> u8 {
        let is_written = access.file().is_some_and(|id| self.written.contains(&(access.pid, id)));
        error_bits(match access.call.verb {
            Verb::Open if access.changes_name() => &[ENOSPC, EDQUOT, EROFS, EIO],
            Verb::Mkdir | Verb::Link | Verb::Symlink | Verb::Mknod if access.found.is_none() => {
                &[ENOSPC, EDQUOT, EROFS, EIO]
            }
            Verb::Rename => &[ENOSPC, EDQUOT, EROFS, EIO, EBUSY],
            _ if access.found.is_none() => &[],
            Verb::Open if access.call.is_write() => &[EROFS, EIO],
            Verb::Open | Verb::Read | Verb::List => &[EIO],
            Verb::Write | Verb::Clone | Verb::Setxattr => &[ENOSPC, EDQUOT, EROFS, EIO],
            Verb::Truncate if access.call.allocates() => &[ENOSPC, EDQUOT, EROFS, EIO],
            Verb::Fsync => &[ENOSPC, EDQUOT, EIO],
            // NFS sends the bytes when the file is closed, and only then learns that they do not fit.
            Verb::Close if is_written && self.is_on_nfs => &[ENOSPC, EDQUOT, EIO],
            Verb::Truncate | Verb::Setattr | Verb::Chown => &[EROFS, EIO],
            Verb::Unlink | Verb::Rmdir => &[EROFS, EIO, EBUSY],
            _ => &[],
        })
    }

    /// Takes in a call that has returned.
    pub fn note(&mut self, roots: &Roots, access: &Access, has_succeeded: bool) -> Footprint {
        let (mut reads, mut writes, call) = (Vec::new(), Vec::new(), &access.call);
        let given = || {
            std::iter::once(&call.path).chain(&call.old_path).filter(|_| call.descriptor.is_none())
        };
        let behind = Vec::from_iter(
            given().filter(|_| self.has_links).flat_map(|path| paths_behind(path, roots)),
        );
        for name in given().chain(&behind) {
            let base = roots.base_of(name);
            reads.extend(name.ancestors().take_while(|above| Some(*above) != base).map(Key::Name));
            if has_succeeded && access.changes_name() {
                writes.push(Key::Name(name));
                reads.extend(name.parent().map(Key::Listing));
                let is_replaced =
                    call.verb == Verb::Rename && *name == call.path && access.found.is_some();
                writes.extend((!is_replaced).then_some(Key::Presence(name)));
            }
        }
        if has_succeeded && access.changes_name() && self.appeared.len() < OPERATION_LIMIT {
            self.appeared.insert(call.path.clone());
        }
        // One entry is enough to keep a folder, whatever happens to the others.
        let is_refused = call.verb == Verb::Rmdir && !has_succeeded;
        let kept_by = is_refused.then(|| self.oldest_entry(&call.path)).flatten();
        if let Some(entry) = &kept_by {
            reads.push(Key::Presence(entry));
        } else if matches!(call.verb, Verb::List | Verb::Rmdir)
            || call.verb == Verb::Rename && access.is_folder()
        {
            writes.push(Key::Listing(&call.path));
        }
        self.has_links |= call.verb == Verb::Symlink;
        if has_succeeded && access.changes_name() && matches!(call.verb, Verb::Open | Verb::Mkdir) {
            call.path.metadata().ok().and_then(|new| self.ids.remove(&new.ino()));
        }
        if let Some(file) = access.file() {
            self.note_lock(access, file, has_succeeded, &mut reads, &mut writes);
            if !access.is_folder() {
                self.note_content(access, file, has_succeeded, &mut reads, &mut writes);
            }
        }
        let numbers = |keys: Vec<Key>| keys.into_iter().map(Key::number).collect();
        Footprint { reads: numbers(reads), writes: numbers(writes) }
    }

    /// Of the first entries of a folder, the one that has been there longest. Files go before folders.
    fn oldest_entry(&self, folder: &Path) -> Option<PathBuf> {
        let entries = folder.read_dir().ok()?.flatten().take(64).map(|entry| entry.path());
        entries.min_by_key(|entry| (entry.is_dir(), self.appeared.get_index_of(entry)))
    }

    fn note_lock(
        &mut self,
        access: &Access,
        file: FileId,
        has_succeeded: bool,
        reads: &mut Vec<Key>,
        writes: &mut Vec<Key>,
    ) {
        match access.call.verb {
            // A `flock` that fails to change a lock's kind has still released the lock.
            Verb::Lock if has_succeeded || self.ever_locked.contains(&(access.rank, file)) => {
                writes.push(Key::Lock(file));
                self.ever_locked.insert((access.rank, file));
                self.locked.insert((access.pid, file), access.call.path.clone());
            }
            Verb::Lock | Verb::TestLock => reads.push(Key::Lock(file)),
            Verb::Unlock | Verb::Close | Verb::Autoclose
                if self.ever_locked.contains(&(access.rank, file)) =>
            {
                writes.push(Key::Lock(file));
                if access.call.verb.closes() {
                    self.locked.remove(&(access.pid, file));
                }
            }
            _ => {}
        }
    }

    fn note_content(
        &mut self,
        access: &Access,
        file: FileId,
        has_succeeded: bool,
        reads: &mut Vec<Key>,
        writes: &mut Vec<Key>,
    ) {
        let (verb, own) = (access.call.verb, (access.pid, file));
        if has_succeeded && (access.changes_content() || verb.changes_attributes()) {
            writes.push(Key::Content(file));
        } else if access.call.has_flag(libc::O_TRUNC) || access.call.has_flag(libc::O_APPEND) {
            reads.push(Key::Content(file));
        }
        match verb {
            // On NFS a node learns the file's size when it opens it.
            Verb::Open if self.is_on_nfs => reads.push(Key::Content(file)),
            Verb::Stat | Verb::Exec | Verb::Getxattr => reads.push(Key::Content(file)),
            Verb::Fstat | Verb::Read | Verb::Mmap | Verb::Seek => {
                reads.push(Key::Content(file));
                reads.extend(self.is_on_nfs.then_some(Key::Existence(file)));
                self.mapped.extend((verb == Verb::Mmap).then_some(own));
            }
            Verb::Write => {
                self.written.insert(own);
                self.ever_written.insert((access.rank, file));
            }
            Verb::Unlink | Verb::Rename if has_succeeded => writes.push(Key::Existence(file)),
            _ => {}
        }
        if verb.closes() || verb == Verb::Fsync {
            self.written.remove(&own);
        }
        // On NFS each of these sends the bytes that the node has written.
        let sends = verb.closes()
            || matches!(verb, Verb::Fsync | Verb::Stat | Verb::Fstat | Verb::Lock | Verb::Unlock);
        if sends && self.is_on_nfs && self.ever_written.contains(&(access.rank, file)) {
            writes.push(Key::Content(file));
        }
        // The use of a mapping cannot be seen. The close after it is the last chance to come between.
        if verb == Verb::Close && self.mapped.remove(&own) {
            reads.extend([Key::Content(file), Key::Existence(file)]);
        }
    }

    /// The locks that the end of a process frees, each with its file's path.
    pub fn note_end(&mut self, pid: Pid) -> Vec<(PathBuf, Footprint)> {
        self.written.retain(|(owner, _)| *owner != pid);
        self.mapped.retain(|(owner, _)| *owner != pid);
        let freed = self.locked.extract_if(|(owner, _), _| *owner == pid);
        let footprint = |file| Footprint { reads: vec![], writes: vec![Key::Lock(file).number()] };
        freed.map(|((_, file), path)| (path, footprint(file))).collect()
    }
}

/// Each path that this one becomes as its symbolic links are followed, whether or not a file is there.
fn paths_behind(path: &Path, roots: &Roots) -> Vec<PathBuf> {
    const LINK_LIMIT: usize = 40;
    let follow_first_link = |path: &PathBuf| {
        let link = path
            .ancestors()
            .take_while(|above| Some(*above) != roots.base_of(path))
            .filter(|it| it.is_symlink())
            .last()?;
        let mut followed = PathBuf::new();
        let target = link.parent()?.join(link.read_link().ok()?);
        for part in target.components().chain(path.strip_prefix(link).ok()?.components()) {
            match part {
                Component::ParentDir => _ = followed.pop(),
                part => followed.push(part),
            }
        }
        Some(followed)
    };
    std::iter::successors(Some(path.to_owned()), follow_first_link)
        .skip(1)
        .take(LINK_LIMIT)
        .collect()
}
