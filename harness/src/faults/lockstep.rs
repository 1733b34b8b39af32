//! Has racing processes wait for each other around every system call that names a path in the cache.
//!
//! A check and the act that relies on it are microseconds apart, and two processes seldom meet
//! there by chance. In lockstep, all of them check before any acts.

use nix::unistd::Pid;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use crate::sys::proc;
use crate::sys::ptrace::Stopped;
use crate::trace::Observer;

/// A barrier. Dropping it lets the held threads go on.
pub struct Lockstep {
    /// How many processes are racing now.
    pub party: usize,
    cache: PathBuf,
    /// How long a thread is held. It is halved whenever it runs out, as one process may be waiting for another's lock.
    patience: Duration,
    held: Vec<(Stopped, Instant)>,
}

impl Lockstep {
    pub fn new(cache: &Path, party: usize, patience: Duration) -> Lockstep {
        Lockstep { party, cache: cache.to_owned(), patience, held: Vec::new() }
    }

    pub fn release_if_due(&mut self) {
        let is_late = self.held.first().is_some_and(|(_, since)| since.elapsed() >= self.patience);
        if is_late {
            self.patience /= 2;
        }
        if is_late || self.held.len() >= self.party {
            self.held.clear();
        }
    }
}

impl Observer for Lockstep {
    fn on_syscall(&mut self, thread: Stopped) -> Option<Stopped> {
        let prefix = self.cache.as_os_str().as_bytes();
        let names_cache =
            |&address: &u64| proc::memory(thread.tid(), address, prefix.len()) == prefix;
        // The path is the first argument, or the second after a folder's descriptor.
        let passed = match thread.registers()?.arguments().iter().any(names_cache) {
            true => {
                self.held.push((thread, Instant::now()));
                None
            }
            false => Some(thread),
        };
        self.release_if_due();
        passed
    }

    fn follows_syscalls(&self, _tid: Pid) -> bool {
        true
    }
}
