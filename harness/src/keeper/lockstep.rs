//! Has racing processes wait for each other around every system call that names a path in the cache.
//!
//! A check and the act that relies on it are microseconds apart, and two processes seldom meet
//! there by chance. In lockstep, all of them check before any acts.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use nix::unistd::Pid;

use crate::sys::proc;
use crate::sys::ptrace::{self, Stop};

/// Dropping it lets the threads go on.
pub struct Lockstep {
    /// How many are racing now.
    pub party: usize,
    cache: PathBuf,
    /// Halved whenever it runs out, as one process may be waiting for another's lock.
    patience: Duration,
    held: Vec<(Pid, Instant)>,
}

impl Lockstep {
    pub fn new(cache: &Path, party: usize, patience: Duration) -> Lockstep {
        Lockstep { party, cache: cache.to_owned(), patience, held: Vec::new() }
    }

    /// Takes charge of a thread at a system call, if that is one to wait at.
    pub fn holds(&mut self, tid: Pid) -> bool {
        let prefix = self.cache.as_os_str().as_bytes();
        // The path is the first argument, or the second after a folder's descriptor.
        let names_cache = |regs: nix::libc::user_regs_struct| {
            [regs.rdi, regs.rsi].iter().any(|&at| proc::memory(tid, at, prefix.len()) == prefix)
        };
        let holds = nix::sys::ptrace::getregs(tid).is_ok_and(names_cache);
        self.held.extend(holds.then(|| (tid, Instant::now())));
        self.release_if_due();
        holds
    }

    pub fn release_if_due(&mut self) {
        let is_late = self.held.first().is_some_and(|(_, since)| since.elapsed() >= self.patience);
        if is_late {
            self.patience /= 2;
        }
        if is_late || self.held.len() >= self.party {
            self.held.drain(..).for_each(|(tid, _)| ptrace::resume_to_syscall(tid, Stop::Syscall));
        }
    }
}

impl Drop for Lockstep {
    fn drop(&mut self) {
        self.held.iter().for_each(|&(tid, _)| ptrace::resume(tid, Stop::Syscall));
    }
}
