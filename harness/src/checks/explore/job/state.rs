//! A digest of a cache folder, by which a state that has been checked is not checked again.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::time::SystemTime;

use sha2::{Digest, Sha256};

use crate::cache::Names;
use crate::cache::roots::Roots;

const BYTE_LIMIT: u64 = 64 << 20;
const ENTRY_LIMIT: usize = 4096;

/// Covers each name, mode and content. `with_times` adds the order of the files' times, by which
/// a build tool judges them.
pub fn digest(roots: &Roots, names: &Names, with_times: bool) -> Option<String> {
    let (mut entries, mut bytes) = (Vec::<(Option<SystemTime>, String)>::new(), 0);
    let mut paths = roots.paths().to_vec();
    paths.retain(|root| root.exists());
    while let Some(path) = paths.pop() {
        let facts = path.symlink_metadata().ok()?;
        bytes += facts.len();
        if bytes > BYTE_LIMIT || entries.len() > ENTRY_LIMIT {
            return None;
        }
        let content = match facts.file_type() {
            kind if kind.is_file() => format!("{:x}", Sha256::digest(fs::read(&path).ok()?)),
            kind if kind.is_symlink() => path.read_link().ok()?.display().to_string(),
            _ => String::new(),
        };
        let name = names.without_random(&roots.name(&path));
        let time = facts.modified().ok().filter(|_| with_times && facts.is_file());
        entries.push((time, format!("{name} {} {content}\n", facts.mode())));
        if facts.is_dir() {
            paths.extend(path.read_dir().ok()?.flatten().map(|entry| entry.path()));
        }
    }
    entries.sort();
    let listing = String::from_iter(entries.into_iter().map(|(_, line)| line));
    Some(format!("{:x}", Sha256::digest(listing)))
}
