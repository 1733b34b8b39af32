//! Sorts the processes of a command into classes that are the same in every run, and counts their forks.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use nix::unistd::Pid;
use serde::{Deserialize, Serialize};

use crate::inspect::source::Places;
use crate::sys::proc;
use crate::text::grouped;
use crate::trace::Birth;

/// The same for the processes that run one program, and were started from the same places in the code.
pub type Origin = u64;

/// The threads of a process whose forks one run aims.
#[derive(Clone, Copy, Debug, Hash, PartialEq, Eq, Serialize, Deserialize)]
pub enum ForkingThreads {
    Main,
    /// The main thread is then parked at its locks like any other.
    Others,
}

impl ForkingThreads {
    pub fn of(pid: Pid, tid: Pid) -> ForkingThreads {
        if tid == pid { ForkingThreads::Main } else { ForkingThreads::Others }
    }
}

/// A class of processes that fork after they have started a thread.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Forker {
    pub origin: Origin,
    pub threads: ForkingThreads,
    /// How often those threads have forked, in all of these processes.
    pub forks: usize,
}

/// A fork of a process that has started a thread.
pub struct Fork {
    pub child: Pid,
    pub origin: Origin,
    pub threads: ForkingThreads,
    /// Whether its thread was held before it.
    pub was_held: bool,
}

#[derive(Default)]
pub struct ForkCensus {
    places: Places,
    /// For each process, a digest of the places from which it and its ancestors were started.
    births: HashMap<Pid, u64>,
    /// The processes that have started a thread.
    origins: HashMap<Pid, Origin>,
    pub forks: Vec<Fork>,
}

fn digest(earlier: Option<&u64>, name: Option<String>) -> u64 {
    let mut hasher = DefaultHasher::new();
    (earlier, name).hash(&mut hasher);
    hasher.finish()
}

impl ForkCensus {
    /// Returns the origin of the process if this thread is its first.
    pub fn note_thread(&mut self, pid: Pid) -> Option<Origin> {
        if self.origins.contains_key(&pid) {
            return None;
        }
        let origin = digest(self.births.get(&pid), proc::living_name(pid));
        self.origins.insert(pid, origin);
        Some(origin)
    }

    pub fn note_birth(&mut self, birth: &Birth, was_held: bool) {
        let (parent, tid) = (birth.parent, birth.creator.tid());
        let place = self.places.of(parent, tid);
        self.births.insert(birth.child, digest(self.births.get(&parent), place));
        if let Some(&origin) = self.origins.get(&parent).filter(|_| birth.is_copy) {
            let threads = ForkingThreads::of(parent, tid);
            self.forks.push(Fork { child: birth.child, origin, threads, was_held });
        }
    }

    /// The process has become another program.
    pub fn note_exec(&mut self, pid: Pid) {
        self.places.forget(pid);
        self.origins.remove(&pid);
    }

    /// Whether a class has made as many forks as it did in its clean run.
    pub fn is_done(&self, forker: &Forker) -> bool {
        let is_own = |it: &&Fork| (it.origin, it.threads) == (forker.origin, forker.threads);
        self.forks.iter().filter(is_own).count() >= forker.forks
    }

    /// The classes with a child that `is_fork` still, and has not become another program.
    pub fn forkers(&self, is_fork: impl Fn(Pid) -> bool) -> Vec<Forker> {
        let mut classes = grouped(&self.forks, |it| (it.origin, it.threads));
        classes.retain(|forks| forks.iter().any(|it| is_fork(it.child)));
        let forker = |forks: Vec<&Fork>| Forker {
            origin: forks[0].origin,
            threads: forks[0].threads,
            forks: forks.len(),
        };
        classes.into_iter().map(forker).collect()
    }
}
