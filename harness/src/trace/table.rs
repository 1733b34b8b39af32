//! The processes and threads of one job: who started each, and how each ended.

use std::cell::OnceCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::time::Instant;

use nix::unistd::{Pid, getpid};

use crate::model::{Frame, PythonFrame, StepRef};
use crate::sys::arch::UnwindRegisters;
use crate::sys::ptrace::Stopped;
use crate::sys::{Status, proc};

const LINEAGE_LIMIT: usize = 64;

#[derive(Default)]
pub struct Process {
    /// The processes that started this one, nearest first. An orphan keeps its lineage.
    pub lineage: Vec<Pid>,
    pub born_in: Option<StepRef>,
    /// The threads that its fork, and the forks before that, did not copy.
    pub lost: Vec<Lost>,
    /// The line of Python that made this fork, if an observer has noted it.
    pub forked_at: OnceCell<Rc<PythonFrame>>,
    /// Without tracing, an orphan's lineage is only the likeliest one.
    pub is_guessed: bool,
    /// The job judges how this process ends. Any other process is a helper.
    pub is_judged: bool,
    /// The process is a fork with memory of its own, and not the child of a `vfork`.
    pub is_copy: bool,
    /// The signal with which job control has stopped the process, and when.
    pub stopped_by: Option<(i32, Instant)>,
    pub status: Option<Status>,
}

#[derive(Clone)]
pub struct Lost {
    pub tid: Pid,
    pub name: String,
    pub thread: Rc<Thread>,
    pub forked_at: Option<Rc<PythonFrame>>,
}

pub struct Thread {
    pub process: Pid,
    pub born: Instant,
    pub born_in: Option<StepRef>,
    /// The stack of the thread that started this one, at that moment.
    pub creator: Option<StackSnapshot>,
    pub started_by: OnceCell<Option<Frame>>,
    /// The line of Python that started it, and its name in Python, if an observer has noted them.
    pub started_at: OnceCell<PythonFrame>,
    pub python_name: OnceCell<String>,
}

/// The top of a thread's stack at one moment, to be unwound later if anyone asks.
pub struct StackSnapshot {
    pub registers: UnwindRegisters,
    bytes: Vec<u8>,
}

impl StackSnapshot {
    /// Enough to get from `clone` to the code that wanted a thread, even in a debug build.
    const SIZE: usize = 16 << 10;

    pub fn take(thread: &Stopped) -> Option<StackSnapshot> {
        Some(StackSnapshot::at(thread.tid(), thread.registers()?.for_unwinding()))
    }

    pub fn at(tid: Pid, registers: UnwindRegisters) -> StackSnapshot {
        StackSnapshot { registers, bytes: proc::memory(tid, registers.sp(), StackSnapshot::SIZE) }
    }

    pub fn word(&self, address: u64) -> Option<u64> {
        let offset = address.checked_sub(self.registers.sp())? as usize;
        Some(u64::from_ne_bytes(*self.bytes.get(offset..)?.first_chunk()?))
    }
}

#[derive(Default)]
pub struct ProcessTable {
    /// Why nothing is traced, if that is so.
    pub untraced: Option<String>,
    /// The top of the tree, where that is not a child of this process.
    pub foreign_root: Option<Pid>,
    /// The step under way, in which new threads and processes are recorded as born.
    pub step: Option<StepRef>,
    pub processes: HashMap<Pid, Process>,
    pub threads: HashMap<Pid, Rc<Thread>>,
}

impl ProcessTable {
    /// A running process that we did not start, and its descendants.
    pub fn of_foreign_tree(root: Pid) -> ProcessTable {
        let untraced = Some("the processes were not started by forkcheck".to_owned());
        let mut table =
            ProcessTable { untraced, foreign_root: Some(root), ..ProcessTable::default() };
        for pid in table.members() {
            table.add_process(proc::parent(pid).filter(|_| pid != root), pid);
        }
        table
    }

    /// The living processes but for `top`: those that were born in the step under way, and the rest.
    pub fn born_in_this_step(&self, top: Pid) -> (Vec<Pid>, Vec<Pid>) {
        let born_in =
            |pid: &Pid| self.processes.get(pid).and_then(|process| process.born_in.as_ref());
        let others = self.members().into_iter().filter(|&pid| pid != top);
        others.partition(|pid| born_in(pid) == self.step.as_ref())
    }

    pub fn is_traced(&self) -> bool {
        self.untraced.is_none()
    }

    pub fn status(&self, pid: Pid) -> Option<Status> {
        self.processes.get(&pid)?.status
    }

    pub fn lineage(&self, pid: Pid) -> &[Pid] {
        self.processes.get(&pid).map_or(&[], |process| &process.lineage)
    }

    pub fn lost(&self, pid: Pid) -> &[Lost] {
        self.processes.get(&pid).map_or(&[], |process| &process.lost)
    }

    pub fn entry(&mut self, pid: Pid) -> &mut Process {
        self.processes.entry(pid).or_default()
    }

    pub(super) fn note_job_control(&mut self, pid: Pid, stopped_by: Option<i32>) {
        let known = &mut self.entry(pid).stopped_by;
        *known = stopped_by.map(|signal| known.unwrap_or((signal, Instant::now())));
    }

    pub(super) fn add_thread(&mut self, process: Pid, tid: Pid, creator: Option<StackSnapshot>) {
        let (born, born_in) = (Instant::now(), self.step.clone());
        let (started_by, started_at, python_name) = Default::default();
        let thread =
            Thread { process, born, born_in, creator, started_by, started_at, python_name };
        self.threads.insert(tid, Rc::new(thread));
    }

    pub(super) fn add_process(&mut self, parent: Option<Pid>, pid: Pid) {
        let above = parent.map_or(&[][..], |parent| self.lineage(parent));
        let lineage = parent.iter().chain(above).copied().take(LINEAGE_LIMIT).collect();
        let born_in = self.step.clone();
        self.processes.insert(pid, Process { lineage, born_in, ..Process::default() });
        self.add_thread(pid, pid, None);
    }

    /// Records the threads of `parent` that a fork by `forker` left out of `child`.
    ///
    /// Under tracing this runs inside `fork`, so a pool that an at-fork handler stops is not counted.
    pub(super) fn note_lost(&mut self, parent: Pid, forker: Pid, child: Pid) {
        let mut lost = self.lost(parent).to_vec();
        let forked_at = self.entry(child).forked_at.get().cloned();
        for tid in proc::threads(parent).into_iter().filter(|&tid| tid != forker) {
            if let Some((name, thread)) = proc::living_name(tid).zip(self.threads.get(&tid)) {
                lost.push(Lost { tid, name, thread: thread.clone(), forked_at: forked_at.clone() });
            }
        }
        self.entry(child).lost = lost;
    }

    /// Without tracing, records a child that `parent` has reported.
    pub fn adopt(&mut self, parent: Pid, child: Pid, forked: bool) {
        let status = self.status(child);
        self.add_process(Some(parent), child);
        self.entry(child).status = status;
        if forked {
            self.note_lost(parent, parent, child);
            // A thread that is new in this step was started by an at-fork handler, after the fork.
            let step = self.step.clone();
            self.entry(child).lost.retain(|lost| lost.thread.born_in != step);
        }
    }

    /// Without tracing, finds new processes and threads in `/proc`. An orphan is taken for a child
    /// of `suspect`.
    pub fn scan(&mut self, suspect: Pid) {
        if self.is_traced() {
            return;
        }
        if self.foreign_root.is_some() {
            // No end is reported in such a tree, and an id may be used again.
            self.processes.retain(|&pid, _| proc::is_alive(pid));
        }
        for pid in self.members() {
            if !self.processes.contains_key(&pid) {
                let parent = proc::parent(pid).filter(|parent| self.processes.contains_key(parent));
                self.add_process(parent.or(Some(suspect)), pid);
                self.entry(pid).is_guessed =
                    parent.is_none_or(|parent| self.processes[&parent].is_guessed);
            }
            for tid in proc::threads(pid) {
                if !self.threads.contains_key(&tid) {
                    self.add_thread(pid, tid, None);
                }
            }
        }
    }

    /// The processes that have not ended, oldest first as far as their ids tell.
    pub fn living(&self) -> Vec<Pid> {
        if !self.is_traced() {
            return self.members();
        }
        let living = self.processes.iter().filter(|(_, process)| process.status.is_none());
        let mut living: Vec<Pid> = living.map(|(&pid, _)| pid).collect();
        living.sort();
        living
    }

    /// The living processes of the tree, each after its parent, also those not yet in the table.
    pub fn members(&self) -> Vec<Pid> {
        let Some(root) = self.foreign_root else { return proc::descendants(getpid()) };
        let mut members = Vec::from_iter(std::iter::once(root).chain(proc::descendants(root)));
        // An orphan has left for another parent, and only the table still knows it.
        let orphans = Vec::from_iter(self.processes.keys().filter(|pid| !members.contains(pid)));
        members.extend(orphans.into_iter().filter(|&&pid| self.status(pid).is_none()));
        members.retain(|&pid| pid != getpid() && proc::is_alive(pid));
        members
    }

    /// Whether `ancestor` started `pid`, directly or not, or the origin of `pid` is not known yet.
    pub fn may_descend(&self, pid: Pid, ancestor: Pid) -> bool {
        self.processes.get(&pid).is_none_or(|process| process.lineage.contains(&ancestor))
    }

    /// The living processes that [may descend](Self::may_descend) from `pid`.
    pub fn started_by(&self, pid: Pid) -> Vec<Pid> {
        self.members().into_iter().filter(|&other| self.may_descend(other, pid)).collect()
    }
}
