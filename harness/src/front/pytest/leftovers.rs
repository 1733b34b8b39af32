//! The processes that tests have left over at the end of a pytest session.
//!
//! Python waits at its exit for the children of `multiprocessing`, so those that cannot wake are ended.

use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags};
use nix::unistd::Pid;

use super::Monitor;
use super::notes::NoteKind;
use crate::inspect::name_of;
use crate::model::{Finding, Verdict};
use crate::proof::{self, Circle, Premises, waits_on_itself};
use crate::supervise::hangs::Hang;
use crate::supervise::pace::Pace;
use crate::sys::proc;
use crate::trace::ProcessTable;

/// How long pytest's summary waits for the proof about a process that looks stuck.
const PROOF_LIMIT: Duration = Duration::from_millis(500);

/// Parts of the command lines of helpers that libraries keep until the interpreter exits.
const KEPT_HELPERS: [&str; 5] = [
    "resource_tracker import main",
    "loky.backend.popen_loky_posix",
    "torch_shm_manager",
    "_inductor/compile_worker",
    "_inductor.compile_worker",
];

fn is_kept_helper(pid: Pid) -> bool {
    let words = proc::read(pid, "cmdline").unwrap_or_default();
    crate::proof::is_forkserver(pid) || KEPT_HELPERS.iter().any(|part| words.contains(part))
}

/// Each left-over process whose parent is not one too.
fn find(table: &ProcessTable, runner: Pid) -> Vec<(Pid, Finding)> {
    let born_in_test =
        |pid: &Pid| table.processes.get(pid).is_some_and(|process| process.born_in.is_some());
    let mut all = table.living();
    all.retain(|pid| {
        *pid != runner && born_in_test(pid) && proc::is_alive(*pid) && !is_kept_helper(*pid)
    });
    let tops =
        all.iter().filter(|&&pid| !table.lineage(pid).iter().any(|above| all.contains(above)));
    let describe = |&pid: &Pid| {
        let detail = "it was still running at the end of the session".to_owned();
        (pid, Finding::new(Verdict::Leak, &name_of(pid, &proc::command_line(pid)), detail))
    };
    tops.map(describe).collect()
}

impl Monitor {
    pub(super) fn note_leftovers(&mut self) {
        let began = Instant::now();
        for (pid, mut finding) in find(&self.tracer.table, self.runner) {
            // A proof fails while any process of the tree has a child that the tracer has yet to take in.
            while !self.end_if_stuck(pid, &mut finding)
                && waits_on_itself(pid)
                && began.elapsed() < PROOF_LIMIT
            {
                let _ = self.tracer.turn(&[], Duration::from_millis(1));
            }
            let owner = self.test_of(pid).to_owned();
            self.note(NoteKind::LeftOver, &owner, &finding);
        }
    }

    /// Stays while a left-over process could still get stuck and keep pytest from its exit. The plugin
    /// ends this by closing `socket`.
    pub(super) fn await_exit(&mut self, socket: &UnixStream) -> io::Result<()> {
        let mut pace = Pace::new();
        while proc::is_alive(self.runner)
            && !self.turn(PollFd::new(socket.as_fd(), PollFlags::POLLIN))?
        {
            let Some(look) = pace.begin_if_due() else { continue };
            let leftovers = find(&self.tracer.table, self.runner);
            if leftovers.is_empty() {
                break;
            }
            let blocker = match self.find_hang(&[]) {
                Some(Hang::Blocked(circle)) => Some(circle),
                Some(Hang::Warning(_)) | None => None,
            };
            for (pid, mut finding) in leftovers {
                let is_within = |circle: &&Circle| circle.steps.iter().any(|(it, _)| *it == pid);
                match blocker.as_ref().filter(is_within) {
                    Some(circle) => self.end(pid, circle, &mut finding),
                    None if self.end_if_stuck(pid, &mut finding) => {}
                    None => continue,
                }
                self.say_now(self.test_of(pid), "left a process behind", &finding);
            }
            pace.end(look);
        }
        Ok(())
    }

    /// Returns whether the process was proved stuck.
    fn end_if_stuck(&mut self, pid: Pid, finding: &mut Finding) -> bool {
        let circle = self.finder.prover.prove(&mut self.tracer, pid, Premises::default());
        circle.inspect(|circle| self.end(pid, circle, finding)).is_some()
    }

    /// Kills a process that cannot wake, and makes its finding a deadlock.
    fn end(&mut self, pid: Pid, circle: &Circle, finding: &mut Finding) {
        finding.verdict = Verdict::Deadlock;
        finding.detail += ", could not wake, and was ended";
        proof::examine_circle(&mut self.tracer, circle, finding);
        self.tracer.kill_branch(pid, &[]);
    }
}
