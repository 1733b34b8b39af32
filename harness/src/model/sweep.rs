//! What a sweep reports beside its findings: the lock behind each, and the forks that it left out.

use serde::{Deserialize, Serialize};

use super::gap::{Gap, GapKind};
use super::stack::Stack;
use crate::text;

/// The lock that a thread held at the fork that gave a finding.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SweptLock {
    /// The ids of the sites at which a child fails on it. The first is where it is taken.
    pub sites: Vec<String>,
    /// The lock, and the code that takes it.
    pub about: String,
    pub holder: Option<Stack>,
    /// An at-fork handler waited for the lock and freed it again, so the child was given it held.
    pub is_drained: bool,
    pub remedy: Option<String>,
    pub replay: String,
}

const UNAIMED_FORK: GapKind = GapKind {
    name: "unaimed-fork",
    remedy: "make those forks by `os.fork`, in a Python that keeps its PYTHONPATH and runs without -E, -I and -S; or start those children with spawn",
};
const SLEEPING_THREAD: GapKind = GapKind {
    name: "sleeping-thread",
    remedy: "shorten that sleep for the sweep, or raise `--timeout`, which bounds the wait for it",
};

/// The gaps of a swept command that had so many forks with no aim, and threads that never woke.
pub fn unswept(forks: usize, sleeping_threads: usize) -> Vec<Gap> {
    let unaimed = UNAIMED_FORK
        .gap(format!("not aimed: {} that the sweep could not hold", text::count(forks, "fork")));
    let asleep = SLEEPING_THREAD.gap(format!(
        "not swept: {} slept for as long as the fork was held",
        text::count(sleeping_threads, "thread")
    ));
    let gaps = [(forks > 0).then_some(unaimed), (sleeping_threads > 0).then_some(asleep)];
    gaps.into_iter().flatten().collect()
}
