//! Parks a thread just after it takes a lock, once for each site.

mod choice;
mod hits;

use std::collections::{HashMap, HashSet};
use std::time::Instant;

use nix::unistd::Pid;

use super::atomics::Atomics;
use super::choice::Choice;
use super::fork_stall::Stall;
use super::forker::ForkingThreads;
use super::gil::GilTracker;
use super::held_lock::HeldLock;
use super::hooks::{Hook, Hooks};
use super::site_index::SiteIndex;
use crate::checks::sweep::site::SiteProgress;
use crate::inspect::evidence;
use crate::inspect::waits::{self, Thread, Wait};
use crate::model::{LockKind, Stack};
use crate::sys::arch::{Registers, Syscall};
use crate::sys::ptrace::{Stop, Stopped};
use crate::trace::{Birth, Observer, ProcessTable};

#[derive(Clone, Copy, PartialEq)]
pub enum TrapState {
    /// Every thread passes.
    Off,
    /// Every thread passes, and its sites are noted.
    Listing,
    /// Every thread but the leader stays at its next lock, unless the leader is blocked.
    HoldingBack,
    /// The next thread to reach an untried site is parked.
    Armed,
    /// A thread is held at the site of this index.
    Parked(usize),
    /// The thread that was held at this site runs until it has released a lock.
    Yielding(Pid, usize),
}

/// Where a thread will be once it has taken or released a lock.
struct Awaited {
    address: u64,
    /// Reports this return from that of a deeper call.
    stack: Option<u64>,
    /// The site and the lock's address, unless it is a release.
    taken: Option<(usize, u64)>,
    /// The call that returns there is the one that takes the lock, and may fail.
    may_fail: bool,
}

pub struct LockTrap {
    pub state: TrapState,
    pub index: SiteIndex,
    /// When a thread last hit a breakpoint.
    pub last_hit: Instant,
    /// The parked thread's lock, if that is a native one.
    held: Option<HeldLock>,
    parked: Option<Stopped>,
    /// The threads that stay at a breakpoint. Each hits it again when it is let go.
    pub held_back: Vec<Stopped>,
    pid: Pid,
    /// If the main thread's forks are aimed, that thread is never parked.
    pub forking_threads: ForkingThreads,
    /// The thread that forks next, as far as that is known.
    pub leader: Pid,
    /// The thread that is to come to the site. It is held back even while the leader is blocked.
    pub early_thread: Option<Pid>,
    /// The wait of the leader for which that thread has been let go.
    needing_wait: Option<Thread>,
    /// The threads that have been held before a fork, and have not made it yet. None is parked.
    forking: Vec<Pid>,
    /// While sites are listed, when each thread last came to each.
    visits: HashMap<(usize, Pid), Instant>,
    /// The listed sites at which a thread could have been while another forked.
    pub sites_beside_forks: HashSet<usize>,
    choice: Choice,
    initialisers: usize,
    hooks: Hooks,
    awaited: HashMap<Pid, Awaited>,
    gil: GilTracker,
    atomics: Atomics,
    /// The futex on which the fork waits for the thread that yields.
    forks_futex: Option<u64>,
    /// No more sites are wanted, and the next thread that stops takes the breakpoints off.
    is_finished: bool,
}

impl LockTrap {
    /// `thread` is any thread of the process `pid`. Only `initialisers` one-time initialisers of each
    /// kind are tried. `None` if no breakpoint can be set.
    pub fn new(
        pid: Pid,
        thread: &Stopped,
        choice: Choice,
        initialisers: usize,
    ) -> Option<LockTrap> {
        let sees_swaps = match choice {
            Choice::Only(_, Some(kind)) => matches!(kind, LockKind::Atomic | LockKind::StaticGuard),
            Choice::Only(_, None) | Choice::AllBut(_) => true,
        };
        let hooks = Hooks::new(thread, sees_swaps);
        hooks.are_set().then(|| LockTrap {
            state: TrapState::Off,
            index: SiteIndex::new(hooks.maps.clone()),
            last_hit: Instant::now(),
            held: None,
            parked: None,
            held_back: Vec::new(),
            pid,
            forking_threads: ForkingThreads::Main,
            leader: pid,
            early_thread: None,
            needing_wait: None,
            forking: Vec::new(),
            visits: HashMap::new(),
            sites_beside_forks: HashSet::new(),
            choice,
            initialisers,
            hooks,
            awaited: HashMap::new(),
            gil: GilTracker::default(),
            atomics: Atomics::default(),
            forks_futex: None,
            is_finished: false,
        })
    }

    pub fn parked_thread(&self) -> Option<Pid> {
        self.parked.as_ref().map(Stopped::tid)
    }

    /// Whether the forking thread held the parked thread's lock at the fork, as a correct handler has it.
    pub fn is_held_by_forker(&self) -> bool {
        self.held.as_ref().is_some_and(|held| held.is_held_by_forker)
    }

    /// Whether the leader waits for another thread with no time limit.
    pub fn is_leader_blocked(&self) -> bool {
        matches!(waits::wait_of(self.leader), Wait::Futex { .. })
    }

    /// Lets the early thread go on for as long as the leader stays in its present wait.
    pub fn release_early_thread(&mut self) {
        self.needing_wait = Thread::sample(self.leader).filter(|it| it.wait != Wait::Running);
        self.held_back.clear();
    }

    fn is_needed_by_leader(&self, tid: Pid) -> bool {
        match self.early_thread == Some(tid) {
            true => self.needing_wait.is_some() && self.needing_wait == Thread::sample(self.leader),
            false => self.is_leader_blocked(),
        }
    }

    /// A thread is held just before its fork.
    pub fn note_coming_fork(&mut self, tid: Pid) {
        self.forking.push(tid);
        if self.state != TrapState::HoldingBack {
            self.leader = tid;
        }
    }

    pub fn is_forking(&self, tid: Pid) -> bool {
        self.forking.contains(&tid)
    }

    fn is_never_parked(&self, tid: Pid) -> bool {
        self.is_forking(tid) || tid == self.pid && self.forking_threads == ForkingThreads::Main
    }

    /// Takes the breakpoints out of a fork of the process.
    pub fn withdraw_from(&self, fork: Pid) {
        self.hooks.breakpoints.clone().withdraw(fork);
    }

    /// Lets every thread pass from now on.
    pub fn finish(&mut self) {
        self.release();
        self.held_back.clear();
        (self.state, self.is_finished) = (TrapState::Off, true);
    }

    pub fn parked_stack(&mut self) -> Option<Stack> {
        evidence::stack_of(self.pid, self.parked.as_ref()?, "holds the lock")
    }

    /// Lets the parked thread go on to the next site.
    pub fn release(&mut self) {
        let is_done = match (self.state, &self.choice) {
            (TrapState::Parked(site), Choice::Only(..)) => {
                self.index.sites[site].progress == SiteProgress::Tried
            }
            _ => false,
        };
        (self.state, self.held) = (TrapState::Armed, None);
        if let Some(thread) = self.parked.take() {
            self.hooks.hear_releases(&thread, false);
            if is_done {
                self.hooks.stand_down(&thread);
            }
        }
    }

    /// Lets the parked thread go on with no fork made. Its site is left for another pass.
    pub fn abandon(&mut self) {
        if let TrapState::Parked(site) | TrapState::Yielding(_, site) = self.state {
            self.index.sites[site].progress = SiteProgress::Missed;
        }
        self.release();
    }

    /// Lets the parked thread go on only until it has released a lock, and not into the next one.
    pub fn let_yield(&mut self, stall: Stall) {
        let forks_futex = if let Stall::Blocked(futex) = stall { Some(futex) } else { None };
        self.held.iter_mut().for_each(|held| held.note_wait(forks_futex));
        if let TrapState::Parked(site) = self.state
            && let Some(mut thread) = self.parked.take()
        {
            self.forks_futex = forks_futex;
            thread.follow_syscalls();
            self.state = TrapState::Yielding(thread.tid(), site);
            self.hooks.hear_releases(&thread, true);
        }
    }

    fn note_drained(&mut self) {
        if let TrapState::Parked(site) | TrapState::Yielding(_, site) = self.state {
            self.index.sites[site].is_drained = true;
        }
    }

    fn yields(&self, tid: Pid) -> Option<usize> {
        match self.state {
            TrapState::Yielding(holder, site) if holder == tid => Some(site),
            _ => None,
        }
    }
}

impl Observer for LockTrap {
    fn on_signal(
        &mut self,
        table: &ProcessTable,
        pid: Pid,
        mut thread: Stopped,
    ) -> Option<Stopped> {
        let is_trap = thread.stop() == Stop::Signal(nix::libc::SIGTRAP);
        let Some(regs) = is_trap.then(|| self.hooks.breakpoints.hit(&mut thread)).flatten() else {
            return Some(thread);
        };
        if pid != self.pid && table.processes.get(&pid).is_some_and(|process| process.is_copy) {
            self.hooks.breakpoints.restore(&thread, regs.ip());
            return Some(thread);
        }
        if self.is_finished {
            self.hooks.stand_down(&thread);
        }
        if pid == self.pid && self.is_held_back(&mut thread, &regs) {
            self.held_back.push(thread);
            return None;
        }
        let parks = if pid == self.pid { self.on_hit(&mut thread, &regs) } else { None };
        let is_entry = self.hooks.at(regs.ip()).is_some_and(|hook| hook != Hook::Swaps);
        let tid = thread.tid();
        let wants_switch = self.gil.has_returned(tid, &regs)
            && self.state != TrapState::Off
            && self.kept_past_gil(tid).is_some();
        if !self.gil.advance_switch(&thread, regs, wants_switch, &mut self.hooks) {
            self.hooks.breakpoints.step_over(&mut thread, regs, is_entry);
        }
        // A thread with a signal to take cannot stay, and its site is left for another pass.
        let Some(site) = parks.filter(|_| thread.stop() == Stop::Paused) else {
            return Some(thread);
        };
        if self.state == TrapState::Armed {
            self.held = HeldLock::of(&self.index.sites[site], self.pid);
        }
        self.index.sites[site].progress = SiteProgress::Tried;
        (self.state, self.parked) = (TrapState::Parked(site), Some(thread));
        None
    }

    /// An atomic lock is released with no call, but the release wakes the fork that waits for it.
    fn on_syscall(&mut self, thread: Stopped) -> Option<Stopped> {
        let (tid, futex) = (thread.tid(), self.forks_futex);
        let is_wake = |call: Registers| {
            call.syscall() == Some(Syscall::futex)
                && !call.is_entering_syscall(tid)
                && Some(call.syscall_arguments()[0]) == futex
        };
        let site = self.yields(tid).filter(|_| !self.awaited.contains_key(&tid));
        let Some(site) = site.filter(|_| thread.registers().is_some_and(is_wake)) else {
            return Some(thread);
        };
        (self.state, self.parked) = (TrapState::Parked(site), Some(thread));
        None
    }

    fn follows_syscalls(&self, tid: Pid) -> bool {
        self.yields(tid).is_some()
    }

    fn on_birth(&mut self, table: &ProcessTable, birth: &Birth) {
        let forker = birth.creator.tid();
        if !birth.is_copy || birth.parent != self.pid {
            return;
        }
        let held = self.is_never_parked(forker).then_some(self.held.as_mut()).flatten();
        if held.is_some_and(|held| held.on_fork(forker, birth.child)) {
            self.note_drained();
        }
        self.forking.retain(|tid| *tid != forker);
        // The main thread has left a site for good if it was there only before the forking thread began.
        let began = table.threads.get(&forker).map(|thread| thread.born);
        for (&(site, tid), &last) in &self.visits {
            if tid != forker && (tid != self.pid || Some(last) > began) {
                self.sites_beside_forks.insert(site);
            }
        }
    }
}
