//! The threads that keep a process from being proved blocked, though it waits for a child that cannot wake.

use std::collections::{BTreeSet, HashMap};
use std::time::{Duration, Instant};

use nix::unistd::Pid;

use super::stuck::StuckProcesses;
use crate::inspect::evidence;
use crate::inspect::waits::{self, Wait};
use crate::model::PythonFrame;
use crate::proof::sleeps_outside_graph;
use crate::sys::proc;
use crate::trace::ProcessTable;

/// The other threads of a process that time or an outsider may wake, except those of a
/// `threading.Timer`. There are none unless its main thread waits with no limit.
pub fn threads_of(pid: Pid) -> Vec<Pid> {
    if matches!(waits::wait_of(pid), Wait::Running | Wait::Polling | Wait::Timed(_)) {
        return Vec::new();
    }
    let others = waits::sample(pid).into_iter().skip(1);
    let outside = others.filter(|thread| sleeps_outside_graph(pid, thread));
    let mut background = Vec::from_iter(outside.map(|thread| thread.tid));
    let is_timer = |pair: &[PythonFrame]| {
        pair[0].is("/threading.py", "wait") && pair[1].is("/threading.py", "run")
    };
    for (tid, frames) in evidence::python_frames(&background) {
        background.retain(|&other| other != tid || !frames.windows(2).any(is_timer));
    }
    background
}

/// The background threads of the processes above each fork that has lost threads, and is stuck.
pub fn above_stuck_forks(table: &ProcessTable, stuck: &StuckProcesses) -> Vec<Pid> {
    let forks = stuck.living.iter().filter(|(pid, process)| {
        let stack = process.finding.as_ref().and_then(|finding| finding.stacks.first());
        !table.lost(**pid).is_empty() && stack.is_none_or(|it| !it.waits_for_event())
    });
    let above = BTreeSet::from_iter(forks.flat_map(|(&pid, _)| table.lineage(pid)).copied());
    above.into_iter().flat_map(threads_of).collect()
}

/// Tells a thread that wakes again and again from a watchdog, which acts when its one wait is over.
#[derive(Default)]
pub struct Deadlines(HashMap<Pid, Instant>);

impl Deadlines {
    /// Whether each of the threads has outlived the time limit that it had when it was first given here.
    pub fn have_passed(&mut self, threads: &[Pid]) -> bool {
        /// The time that a thread gets to act once its wait is over.
        const ACTING: Duration = Duration::from_secs(1);
        const FAR: Duration = Duration::from_secs(1 << 30);
        self.0.retain(|&tid, _| proc::living_name(tid).is_some());
        for &tid in threads {
            let left = || waits::time_left(tid).unwrap_or_default().min(FAR);
            self.0.entry(tid).or_insert_with(|| Instant::now() + left() + ACTING);
        }
        threads.iter().all(|tid| self.0[tid] < Instant::now())
    }

    pub fn forget(&mut self) {
        self.0.clear();
    }
}
