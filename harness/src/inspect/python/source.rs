//! The text of a line of a process's source file.

use std::cell::RefCell;
use std::collections::HashMap;
use std::os::unix::fs::MetadataExt;
use std::time::SystemTime;

use nix::unistd::Pid;

use crate::sys::proc;
use crate::text;

const FILE_LIMIT: u64 = 4 << 20;
const WIDTH: usize = 120;

/// A file's device, its inode, and when it was changed.
type Version = (u64, u64, SystemTime);

thread_local! {
    /// The files read so far. The processes of one job mostly run the same ones.
    static READ: RefCell<HashMap<Version, String>> = RefCell::default();
}

pub fn line(tid: Pid, file: &str, number: u32) -> Option<String> {
    let path = proc::path_for(tid, file.as_ref());
    let metadata = path.metadata().ok().filter(|it| it.is_file() && it.len() <= FILE_LIMIT)?;
    let version = (metadata.dev(), metadata.ino(), metadata.modified().ok()?);
    READ.with_borrow_mut(|read| {
        let load = || text::from_bytes(&std::fs::read(&path).unwrap_or_default());
        let mut lines = read.entry(version).or_insert_with(load).lines();
        let line = lines.nth(number.checked_sub(1)? as usize)?.trim();
        (!line.is_empty()).then(|| text::shorten(line, WIDTH))
    })
}
