//! What a process has open, and the file locks that it holds through that.

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::os::unix::fs::MetadataExt;

use nix::libc;
use nix::unistd::Pid;

use super::proc;

/// One descriptor of one process.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Descriptor {
    pub pid: Pid,
    pub number: i32,
}

/// The kinds of file locks. A `flock` never conflicts with one of the others.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum LockFamily {
    Flock,
    /// A lock of `fcntl` that belongs to a process.
    Process,
    /// A lock of `fcntl` that belongs to an open file.
    OpenFile,
}

#[derive(Clone, Debug, PartialEq)]
pub struct FileLock {
    pub family: LockFamily,
    pub is_exclusive: bool,
    pub bytes: RangeInclusive<i64>,
}

/// A process's descriptors, by what each is open on.
pub fn by_target(pid: Pid) -> HashMap<String, Vec<Descriptor>> {
    let mut all = HashMap::<_, Vec<_>>::new();
    for number in proc::descriptors(pid) {
        if let Some(target) = proc::target(pid, number) {
            all.entry(target).or_default().push(Descriptor { pid, number });
        }
    }
    all
}

impl Descriptor {
    /// A path by which the file can be opened anew, even if it has no name left.
    pub fn link(self) -> String {
        format!("/proc/{}/fd/{}", self.pid, self.number)
    }

    pub fn metadata(self) -> Option<std::fs::Metadata> {
        std::fs::metadata(self.link()).ok()
    }

    /// The values of the lines of `fdinfo` that have this key.
    fn info(self, key: &str) -> Vec<String> {
        let text = proc::read(self.pid, &format!("fdinfo/{}", self.number)).unwrap_or_default();
        let values = text.lines().filter_map(|line| line.strip_prefix(key)?.strip_prefix(':'));
        values.map(|value| value.trim().to_owned()).collect()
    }

    /// The flags of `open`.
    pub fn flags(self) -> Option<i32> {
        i32::from_str_radix(self.info("flags").first()?, 8).ok()
    }

    pub fn position(self) -> Option<i64> {
        self.info("pos").first()?.parse().ok()
    }

    /// The process that a pidfd names, if it has not been reaped.
    pub fn process(self) -> Option<Pid> {
        self.info("Pid").first()?.parse().ok().filter(|&pid| pid > 0).map(Pid::from_raw)
    }

    /// Whether this is a socket with descriptors in its queue, which no process shows meanwhile.
    pub fn carries_descriptors(self) -> bool {
        self.info("scm_fds").iter().any(|count| count != "0")
    }

    pub fn is_same_file(self, other: Descriptor) -> bool {
        let identity = |of: Descriptor| of.metadata().map(|file| (file.dev(), file.ino()));
        identity(self).is_some_and(|own| Some(own) == identity(other))
    }

    pub fn locks(self) -> Vec<FileLock> {
        self.info("lock").iter().filter_map(|line| FileLock::parse(line)).collect()
    }
}

impl FileLock {
    pub fn flock(is_exclusive: bool) -> FileLock {
        FileLock { family: LockFamily::Flock, is_exclusive, bytes: 0..=i64::MAX }
    }

    /// The lock that the `struct flock` at `address` asks for.
    pub fn requested(family: LockFamily, on: Descriptor, address: u64) -> Option<FileLock> {
        let word = |offset| proc::word(on.pid, address + offset).map(|word| word as i64);
        let (kind, whence) = (word(0)? & 0xffff, word(0)? >> 16 & 0xffff);
        let origin = match whence as i32 {
            libc::SEEK_CUR => on.position()?,
            libc::SEEK_END => on.metadata()?.len() as i64,
            _ => 0,
        };
        let start = origin.checked_add(word(8)?)?;
        let bytes = match word(16)? {
            0 => start..=i64::MAX,
            length @ 1.. => start..=start.checked_add(length - 1)?,
            length => start.checked_add(length)?..=start.checked_sub(1)?,
        };
        Some(FileLock { family, is_exclusive: kind as i32 == libc::F_WRLCK, bytes })
    }

    /// Reads a line such as `1: POSIX  ADVISORY  WRITE 42 08:01:77 0 EOF`.
    fn parse(line: &str) -> Option<FileLock> {
        let [_, family, _, mode, _, _, start, end] = Vec::from_iter(line.split_whitespace())[..]
        else {
            return None;
        };
        let family = match family {
            "FLOCK" => LockFamily::Flock,
            "POSIX" => LockFamily::Process,
            "OFDLCK" => LockFamily::OpenFile,
            _ => return None,
        };
        let end = if end == "EOF" { i64::MAX } else { end.parse().ok()? };
        Some(FileLock { family, is_exclusive: mode == "WRITE", bytes: start.parse().ok()?..=end })
    }

    /// Whether the two cannot both be held, if their owners differ.
    pub fn conflicts_with(&self, other: &FileLock) -> bool {
        (self.family == LockFamily::Flock) == (other.family == LockFamily::Flock)
            && (self.is_exclusive || other.is_exclusive)
            && self.bytes.start() <= other.bytes.end()
            && other.bytes.start() <= self.bytes.end()
    }
}
