//! Judges the processes that tests have left over at the end of a pytest session.
//!
//! Python waits at its exit for the children of `multiprocessing`, so those that cannot wake are ended.

use std::time::{Duration, Instant};

use nix::unistd::Pid;

use super::patience::Hang;
use super::policy::Weight;
use super::supervisor::Supervisor;
use super::top::{Ruling, Top};
use crate::inspect::{name_of, pools};
use crate::model::{Finding, Verdict};
use crate::proof::survey::Survey;
use crate::proof::{self, Circle, Premises, waits_on_itself};
use crate::sys::proc;
use crate::trace::{ProcessTable, Tracer};

/// How long pytest's summary waits for the proof about a process that looks stuck.
const PROOF_LIMIT: Duration = Duration::from_millis(500);

fn is_kept_helper(pid: Pid) -> bool {
    proof::is_forkserver(pid) || pools::is_kept_helper(pid)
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

impl Supervisor {
    pub(super) fn judge_session_end(&mut self, tracer: &mut Tracer, top: &Top) -> Vec<Ruling> {
        let (began, mut rulings) = (Instant::now(), Vec::new());
        for (pid, mut finding) in find(&tracer.table, top.pid) {
            // A proof fails while any process of the tree has a child that the tracer has yet to take in.
            while !self.end_if_stuck(tracer, pid, &mut finding)
                && waits_on_itself(pid)
                && began.elapsed() < PROOF_LIMIT
            {
                let _ = tracer.turn(&[], Duration::from_millis(1));
            }
            if finding.verdict == Verdict::Leak {
                finding = Survey::of(&tracer.table, &[pid]).with_wait_of(pid, finding);
            }
            rulings.push(top.ruling(Weight::Reported, pid, finding));
        }
        rulings
    }

    /// After the session, ends each left-over process that gets stuck or blocks the top's exit. Call
    /// this often. `None` once no process is left that could.
    pub fn judge_exit(&mut self, tracer: &mut Tracer, top: &Top) -> Option<Vec<Ruling>> {
        let Some(look) = self.pace.begin_if_due(tracer) else { return Some(Vec::new()) };
        let leftovers = Some(find(&tracer.table, top.pid)).filter(|all| !all.is_empty())?;
        let blocker = match self.find_hang(tracer, top, &[]) {
            Some(Hang::Blocked(circle)) => Some(circle),
            Some(Hang::Warning(_)) | None => None,
        };
        let mut rulings = Vec::new();
        for (pid, mut finding) in leftovers {
            let is_within = |circle: &&Circle| circle.steps.iter().any(|(it, _)| *it == pid);
            match blocker.as_ref().filter(is_within) {
                Some(circle) => end(tracer, pid, circle, &mut finding),
                None if self.end_if_stuck(tracer, pid, &mut finding) => {}
                None => continue,
            }
            rulings.push(top.ruling(Weight::Reported, pid, finding));
        }
        self.pace.end(look);
        Some(rulings)
    }

    /// Returns whether the process was proved stuck.
    fn end_if_stuck(&mut self, tracer: &mut Tracer, pid: Pid, finding: &mut Finding) -> bool {
        let circle = self.prover.prove(tracer, pid, Premises::NONE);
        circle.inspect(|circle| end(tracer, pid, circle, finding)).is_some()
    }
}

/// Kills a process that cannot wake, and makes its finding a deadlock.
fn end(tracer: &mut Tracer, pid: Pid, circle: &Circle, finding: &mut Finding) {
    finding.verdict = Verdict::Deadlock;
    finding.detail += ", could not wake, and was ended";
    proof::examine_circle(tracer, circle, finding);
    tracer.kill_branch(pid, &[]);
}
