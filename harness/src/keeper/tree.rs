//! The processes and threads of one job: who started each, how each ended, and ending them all.

use std::cell::OnceCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::time::{Duration, Instant};

use nix::libc;
use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, getpid};

use super::evidence::Crash;
use super::lockstep::Lockstep;
use super::sweep::Snare;
use super::tripwire::Tripwire;
use crate::diagnosis::Libraries;
use crate::diagnosis::stack::Snapshot;
use crate::model::{Frame, StepRef};
use crate::sys::ptrace::{self, Stop};
use crate::sys::{self, News, Status, proc};

/// How long a newborn is held for its creator's report, which never comes if that one is killed.
const CLAIM: Duration = Duration::from_millis(200);
/// How long killed processes get to die. One that waits in a driver may not.
const DYING: Duration = Duration::from_secs(5);
const LINEAGE_LIMIT: usize = 64;
const LINGER: Duration = Duration::from_micros(100);

#[derive(Default)]
pub struct Process {
    /// Who started it, nearest first. Unlike its parent's id, this outlasts being orphaned.
    pub lineage: Vec<Pid>,
    pub born_in: Option<StepRef>,
    /// The threads that its fork, and the forks before that, did not copy.
    pub lost: Vec<Lost>,
    /// Without tracing, an orphan's lineage is only the likeliest one.
    pub is_guessed: bool,
    pub is_agent: bool,
    /// It is a fork, with memory of its own, and not the child of a `vfork`.
    pub is_copy: bool,
    pub crash: Option<Crash>,
    pub status: Option<Status>,
}

#[derive(Clone)]
pub struct Lost {
    pub tid: Pid,
    pub name: String,
    pub thread: Rc<Thread>,
}

pub struct Thread {
    pub process: Pid,
    pub born: Instant,
    pub born_in: Option<StepRef>,
    /// The stack of the thread that started it, at that moment.
    pub creator: Option<Snapshot>,
    pub started_by: OnceCell<Option<Frame>>,
}

/// Dropping it ends and reaps every descendant of the keeper.
pub struct Tree<'a> {
    /// Why nothing is traced, if that is so.
    pub untraced: Option<String>,
    /// The step under way, to which new threads and processes are put down.
    pub place: Option<StepRef>,
    pub processes: HashMap<Pid, Process>,
    pub libraries: &'a mut Libraries,
    /// Gets the breakpoints that tracees hit.
    pub snare: Option<Snare>,
    /// While it is armed, tracees stop at every system call.
    pub tripwire: Option<Tripwire>,
    /// So they do under this.
    pub lockstep: Option<Lockstep>,
    pub threads: HashMap<Pid, Rc<Thread>>,
    unclaimed: HashMap<Pid, (Instant, Stop)>,
    empty: bool,
}

impl<'a> Tree<'a> {
    pub fn new(trace: bool, libraries: &'a mut Libraries) -> Self {
        let untraced = (!trace).then(|| "ptrace is switched off (--no-trace)".to_owned());
        let (processes, threads, unclaimed) = Default::default();
        Tree {
            untraced,
            place: None,
            processes,
            libraries,
            snare: None,
            tripwire: None,
            lockstep: None,
            threads,
            unclaimed,
            empty: true,
        }
    }

    /// Takes charge of a child of the keeper that has not started anything yet.
    pub fn plant(&mut self, pid: Pid) {
        self.empty = false;
        self.add_process(None, pid);
        // A child that has ended already cannot be seized, and that is no refusal.
        if self.untraced.is_none()
            && let Err(error) = ptrace::seize(pid)
            && proc::living_name(pid).is_some()
        {
            self.untraced = Some(format!("ptrace was refused ({})", error.desc()));
        }
    }

    /// Whether the last [`Self::pump`] found no child and no tracee left.
    pub fn is_empty(&self) -> bool {
        self.empty
    }

    /// Takes in the news of children and tracees. Returns the processes that have ended.
    pub fn pump(&mut self) -> Vec<Pid> {
        // Bounded, so that a storm of threads cannot keep the caller from its deadlines. What is
        // left has raised SIGCHLD anew, as tracees were resumed.
        const BATCH: usize = 4096;
        let mut ended = Vec::new();
        let mut stopped: Option<Instant> = None;
        for _ in 0..BATCH {
            match sys::news() {
                News::Stopped(tid, stop) => {
                    self.resume(tid, stop);
                    stopped = (self.snare.is_some() || self.follows_syscalls()).then(Instant::now);
                }
                // Stops then come in swarms, and falling asleep costs more than waiting for the next.
                News::Nothing if stopped.is_some_and(|at| at.elapsed() < LINGER) => {
                    std::thread::yield_now()
                }
                News::Ended(tid, status) => {
                    self.threads.remove(&tid);
                    self.unclaimed.remove(&tid);
                    if self.untraced.is_some() {
                        self.processes.entry(tid).or_default();
                    }
                    // An orphan is reported twice: to us as its tracer, then as its parent.
                    if let Some(process) = self.processes.get_mut(&tid)
                        && process.status.replace(status).is_none()
                    {
                        ended.push(tid);
                    }
                }
                other => {
                    self.empty = matches!(other, News::NoOne);
                    break;
                }
            }
        }
        if let Some(tripwire) = self.tripwire.as_mut().filter(|_| self.untraced.is_some()) {
            tripwire.look(None);
        }
        let overdue = self.unclaimed.iter().filter(|(_, (since, _))| since.elapsed() > CLAIM);
        for tid in Vec::from_iter(overdue.map(|(&tid, _)| tid)) {
            self.claim(None, tid, true);
        }
        ended
    }

    /// Notes why a tracee has stopped, and lets it go on.
    pub fn resume(&mut self, tid: Pid, mut stop: Stop) {
        let Some(pid) = self.threads.get(&tid).map(|thread| thread.process) else {
            // A newborn may report before its creator. Holding it keeps the records in order.
            if matches!(stop, Stop::Paused | Stop::Suspended) {
                self.unclaimed.insert(tid, (Instant::now(), stop));
            } else {
                self.go_on(tid, stop);
            }
            return;
        };
        match stop {
            Stop::Event(libc::PTRACE_EVENT_EXEC) => {
                self.threads.retain(|&other, thread| thread.process != pid || other == pid);
                self.processes.entry(pid).or_default().lost.clear();
            }
            Stop::Event(event) => {
                if let Ok(new) = nix::sys::ptrace::getevent(tid).map(|id| Pid::from_raw(id as i32))
                {
                    self.claim(Some((pid, tid)), new, event == libc::PTRACE_EVENT_CLONE);
                    if event == libc::PTRACE_EVENT_FORK {
                        self.processes.entry(new).or_default().is_copy = true;
                        self.snare.iter_mut().for_each(|snare| snare.on_fork(tid));
                        self.note_lost(pid, tid, new);
                    }
                }
            }
            Stop::Signal(signal) => {
                let is_copy = self.processes.get(&pid).is_some_and(|process| process.is_copy);
                let snare = self.snare.as_mut().filter(|_| signal == libc::SIGTRAP);
                match snare.and_then(|snare| snare.on_trap(pid, tid, is_copy, self.libraries)) {
                    Some(Some(next)) => stop = next,
                    Some(None) => return,
                    None => stop = self.note_crash(pid, tid, signal),
                }
            }
            Stop::Syscall if self.tripwire.as_mut().is_some_and(|wire| wire.look(Some(tid))) => {
                return;
            }
            Stop::Syscall if self.lockstep.as_mut().is_some_and(|lockstep| lockstep.holds(tid)) => {
                return;
            }
            Stop::Paused | Stop::Suspended | Stop::Syscall => {}
        }
        self.go_on(tid, stop);
    }

    fn follows_syscalls(&self) -> bool {
        self.lockstep.is_some() || self.tripwire.as_ref().is_some_and(Tripwire::is_armed)
    }

    fn go_on(&self, tid: Pid, stop: Stop) {
        match self.follows_syscalls() {
            true => ptrace::resume_to_syscall(tid, stop),
            false => ptrace::resume(tid, stop),
        }
    }

    /// Has a new tripwire or lockstep take effect on `pid`, and on what it has started.
    pub fn follow(&mut self, pid: Pid) {
        let branch = std::iter::once(pid).chain(self.started_by(pid));
        for tid in branch.flat_map(proc::threads) {
            if let Some(stop) = self.untraced.is_none().then(|| ptrace::halt(tid)).flatten() {
                self.resume(tid, stop);
            }
        }
    }

    /// Records a newborn. `creator` is a process and its thread, which is stopped.
    fn claim(&mut self, creator: Option<(Pid, Pid)>, new: Pid, may_be_thread: bool) {
        let group = may_be_thread.then(|| proc::status(new)).flatten();
        match group.map(|status| Pid::from_raw(status.tgid)).filter(|&group| group != new) {
            Some(pid) => {
                self.add_thread(pid, new, creator.and_then(|(_, tid)| Snapshot::take(tid)))
            }
            None => self.add_process(creator.map(|(pid, _)| pid), new),
        }
        if let Some((_, stop)) = self.unclaimed.remove(&new) {
            self.go_on(new, stop);
        }
    }

    fn add_thread(&mut self, process: Pid, tid: Pid, creator: Option<Snapshot>) {
        let (born_in, started_by) = (self.place.clone(), OnceCell::new());
        self.threads.insert(
            tid,
            Rc::new(Thread { process, born: Instant::now(), born_in, creator, started_by }),
        );
    }

    fn add_process(&mut self, parent: Option<Pid>, pid: Pid) {
        let above = parent.and_then(|parent| self.processes.get(&parent));
        let above = above.into_iter().flat_map(|process| process.lineage.iter().copied());
        let lineage = parent.into_iter().chain(above).take(LINEAGE_LIMIT).collect();
        let born_in = self.place.clone();
        self.processes.insert(pid, Process { lineage, born_in, ..Process::default() });
        self.add_thread(pid, pid, None);
    }

    /// Records the threads of `parent` that a fork by `forker` left out of `child`.
    ///
    /// Under tracing this runs inside `fork`, so a pool that an at-fork handler stops is not counted.
    fn note_lost(&mut self, parent: Pid, forker: Pid, child: Pid) {
        let mut lost = self.processes.get(&parent).map_or_else(Vec::new, |p| p.lost.clone());
        for tid in proc::threads(parent).into_iter().filter(|&tid| tid != forker) {
            if let Some((name, thread)) = proc::living_name(tid).zip(self.threads.get(&tid)) {
                lost.push(Lost { tid, name, thread: thread.clone() });
            }
        }
        self.processes.entry(child).or_default().lost = lost;
    }

    /// Without tracing, records a child that `parent` has reported.
    pub fn adopt(&mut self, parent: Pid, child: Pid, forked: bool) {
        let status = self.processes.get(&child).and_then(|process| process.status);
        self.add_process(Some(parent), child);
        self.processes.entry(child).or_default().status = status;
        if forked {
            self.note_lost(parent, parent, child);
            // These are new since the last step, so an at-fork handler has started them afterwards.
            let lost = &mut self.processes.entry(child).or_default().lost;
            lost.retain(|lost| lost.thread.born_in != self.place);
        }
    }

    /// Without tracing, finds what is new by looking. An orphan is put down to `suspect`.
    pub fn survey(&mut self, suspect: Pid) {
        if self.untraced.is_none() {
            return;
        }
        for pid in proc::descendants(getpid()) {
            if !self.processes.contains_key(&pid) {
                let parent = proc::stat(pid).map(|stat| Pid::from_raw(stat.ppid));
                let parent = parent.filter(|parent| self.processes.contains_key(parent));
                self.add_process(parent.or(Some(suspect)), pid);
                let guessed = parent.is_none_or(|parent| self.processes[&parent].is_guessed);
                self.processes.entry(pid).or_default().is_guessed = guessed;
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
        if self.untraced.is_some() {
            return proc::descendants(getpid());
        }
        let living = self.processes.iter().filter(|(_, process)| process.status.is_none());
        let mut living: Vec<Pid> = living.map(|(&pid, _)| pid).collect();
        living.sort();
        living
    }

    /// Kills a process and all that it is known to have started.
    pub fn kill_branch(&mut self, root: Pid) {
        // Each round finds what the last one's victims started just before they died.
        const ROUNDS: usize = 16;
        let mut killed = Vec::new();
        for _ in 0..ROUNDS {
            self.survey(root);
            let inside = |pid: &Pid| {
                *pid == root || self.processes.get(pid).is_some_and(|p| p.lineage.contains(&root))
            };
            let mut branch = self.living();
            branch.retain(|pid| inside(pid) && !killed.contains(pid));
            if branch.is_empty() {
                return;
            }
            for &pid in &branch {
                let _ = kill(pid, Signal::SIGKILL);
            }
            killed.extend(branch);
            self.pump();
        }
    }

    /// The living processes that `pid` started, directly or not, or whose origin is not known yet.
    pub fn started_by(&self, pid: Pid) -> Vec<Pid> {
        let related =
            |other: &Pid| self.processes.get(other).is_none_or(|p| p.lineage.contains(&pid));
        proc::descendants(getpid()).into_iter().filter(related).collect()
    }
}

impl Drop for Tree<'_> {
    /// Signals go only to our own children and tracees, whose ids cannot be reused until we reap
    /// them. Whatever they leave behind becomes our child in turn, a `setsid` daemon too.
    fn drop(&mut self) {
        let began = Instant::now();
        while began.elapsed() < DYING {
            match sys::news() {
                News::NoOne => return,
                News::Ended(tid, _) => drop(self.threads.remove(&tid)),
                News::Stopped(tid, _) => drop(kill(tid, Signal::SIGKILL)),
                News::Nothing => {
                    // All at once where we can, so that none reacts to the death of another.
                    let traced =
                        self.threads.drain().filter(|(tid, thread)| *tid == thread.process);
                    let traced = traced.filter(|_| self.untraced.is_none()).map(|(pid, _)| pid);
                    for pid in traced.chain(proc::children(getpid())) {
                        let _ = kill(pid, Signal::SIGKILL);
                    }
                    std::thread::sleep(Duration::from_micros(200));
                }
            }
        }
    }
}
