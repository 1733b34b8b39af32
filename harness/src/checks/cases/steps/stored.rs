//! What a compile has stored in the cache, by which a later compile is known for a hit or a miss.

use std::collections::BTreeMap;
use std::path::Path;

use crate::cache::{Names, Operation};
use crate::sys::calls::Verb;

pub const OTHER_KEY: &str = "it compiled again, under another key";

/// The files that a compile has changed and that are still there, each with its size.
fn entries(cache: &Path, operations: &[Operation]) -> BTreeMap<String, u64> {
    let mut entries = BTreeMap::new();
    for changed in operations.iter().filter(|it| it.is_change && it.verb != Verb::Mkdir) {
        let path = cache.join(&changed.path);
        // A whole folder may be renamed into place.
        let within = crate::sys::files::list(&path).into_iter().map(|file| path.join(file));
        for file in within.chain(path.is_file().then(|| path.clone())) {
            let name = file.strip_prefix(cache).unwrap_or(&file).display().to_string();
            entries.insert(name, file.metadata().map_or(0, |facts| facts.len()));
        }
    }
    entries.retain(|_, size| *size > 0);
    entries
}

/// Whether a compile looked for this file, or for something beside it, and found nothing.
fn looked_for(operations: &[Operation], file: &str) -> bool {
    let folder = Path::new(file).parent().filter(|folder| !folder.as_os_str().is_empty());
    let is_near = |path: &str| {
        Path::new(file).starts_with(path) || folder.is_some() && Path::new(path).parent() == folder
    };
    let is_in_vain = |it: &Operation| !it.is_write && it.error.is_some() && is_near(&it.path);
    operations.iter().any(is_in_vain)
}

/// What a process has put in the cache by its first compile of a kernel.
pub struct Stored {
    process: String,
    pub entries: BTreeMap<String, u64>,
    /// A log or a dump is written without a look at what is there.
    pub was_looked_for: bool,
}

impl Stored {
    pub fn new(process: &str, cache: &Path, operations: &[Operation]) -> Stored {
        let entries = entries(cache, operations);
        let reads = |it: &Operation| matches!(it.verb, Verb::List | Verb::Read | Verb::Mmap);
        let was_looked_for =
            operations.iter().any(reads) || entries.keys().any(|file| looked_for(operations, file));
        Stored { process: process.to_owned(), entries, was_looked_for }
    }

    /// What shows that a later compile missed, in a line for the cause and lines for the files.
    pub fn miss(&self, cache: &Path, operations: &[Operation]) -> Option<(&'static str, String)> {
        let (written, names, first) = (entries(cache, operations), Names::default(), &self.process);
        let mut by_size = Vec::from_iter(&self.entries);
        by_size.sort_by_key(|(_, size)| std::cmp::Reverse(**size));
        let is_new = |file: &&String| !self.entries.contains_key(*file);
        let twins = by_size.iter().find_map(|(old, _)| {
            let is_twin =
                |new: &&String| names.shape(new) == names.shape(old) && looked_for(operations, new);
            Some((*old, written.keys().filter(is_new).find(is_twin)?))
        });
        let &(largest, size) = by_size.first()?;
        let reads_entry = |it: &Operation| {
            it.verb != Verb::Write && it.bytes > 0 && self.entries.contains_key(&it.path)
        };
        let has_read = operations.iter().any(reads_entry);
        let other = written.keys().max_by_key(|file| written[*file]).filter(is_new);
        if let Some((old, new)) = twins.or(other.filter(|_| !has_read).map(|new| (largest, new))) {
            let keys = format!("{first} stored `{old}`\nthis process stored `{new}`");
            return Some((OTHER_KEY, keys));
        }
        let bytes: u64 =
            operations.iter().filter(|it| it.verb == Verb::Write).map(|it| it.bytes).sum();
        if written.contains_key(largest) && 2 * bytes >= *size {
            let key = format!("{first} stored `{largest}`, and this process wrote it anew");
            return Some(("it compiled again, under the same key", key));
        }
        let unread = format!("{first} stored `{largest}`");
        (!has_read).then_some(("it read nothing of what was stored", unread))
    }
}
