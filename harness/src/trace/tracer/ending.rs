//! Signals and ends the processes of a tracer, and no others.

use std::time::{Duration, Instant};

use nix::libc;
use nix::unistd::{Pid, getpid};

use super::Tracer;
use crate::sys::ptrace::IfTracerDies;
use crate::sys::{self, News, proc, signals};

/// How long killed processes get to die. One that waits in a driver may not.
const DYING: Duration = Duration::from_secs(5);

impl Tracer {
    /// Signals a descendant. Any other process is left alone, even one that has taken over its id.
    pub fn signal(&self, pid: Pid, signal: i32) {
        // The pidfd is opened before the check, so it names the process that was checked or a dead one.
        let pidfd = sys::pidfd(pid);
        // A tracee's id cannot be reused until its end has been taken in.
        let is_tracee = self.table.is_traced() && self.table.threads.contains_key(&pid);
        let top = self.table.foreign_root;
        if is_tracee || Some(pid) == top || proc::descends_from(pid, top.unwrap_or_else(getpid)) {
            signals::send(pid, pidfd, signal);
        }
    }

    /// Kills a process and all that it is known to have started, except `spared` and what those started.
    pub fn kill_branch(&mut self, root: Pid, spared: &[Pid]) {
        // Each round finds what the last one's victims started just before they died.
        const ROUNDS: usize = 16;
        let mut killed = Vec::new();
        for _ in 0..ROUNDS {
            self.table.scan(root);
            let mut branch = self.table.living();
            branch.retain(|pid| {
                let mut upwards = std::iter::once(pid).chain(self.table.lineage(*pid));
                upwards.find(|above| **above == root || spared.contains(above)) == Some(&root)
            });
            branch.retain(|pid| !killed.contains(pid));
            if branch.is_empty() {
                return;
            }
            branch.iter().for_each(|&pid| self.signal(pid, libc::SIGKILL));
            killed.extend(branch);
            self.take_news();
        }
    }

    /// Kills and reaps every descendant. What a process leaves behind becomes a child in turn, a
    /// `setsid` daemon too. Returns the processes that are still there after 5 s.
    pub fn end_all(&mut self) -> &[Pid] {
        let began = Instant::now();
        while self.survivors.is_empty() {
            match sys::news(self.table.is_traced()) {
                News::NoOne => break,
                _ if began.elapsed() > DYING => {
                    self.survivors = proc::children(getpid());
                    break;
                }
                News::Ended(tid, status) => self.note_end(tid, status),
                News::Stopped(thread) => signals::send(thread.tid(), None, libc::SIGKILL),
                News::JobControl(..) => {}
                News::Nothing => {
                    // All at once, so that no process reacts to the death of another.
                    for pid in self.table.living().into_iter().chain(proc::children(getpid())) {
                        self.signal(pid, libc::SIGKILL);
                    }
                    std::thread::sleep(Duration::from_micros(200));
                }
            }
        }
        &self.survivors
    }
}

impl Drop for Tracer {
    fn drop(&mut self) {
        if self.fate() == IfTracerDies::Kill {
            self.end_all();
        }
    }
}
