//! Parks a thread just after it takes a lock, once for each site.

mod choice;

use std::collections::HashMap;
use std::time::Instant;

use nix::unistd::Pid;

use super::atomics::{self, Atomics};
use super::fork_stall::Stall;
use super::gil::GilTracker;
use super::held_lock::HeldLock;
use super::hooks::{Hook, Hooks};
use super::site_index::SiteIndex;
use crate::diagnosis::evidence;
use crate::model::{Frame, LockKind, PythonLockNews, Site, SiteProgress, Stack};
use crate::sys::arch::{Registers, Syscall};
use crate::sys::ptrace::{Stop, Stopped};
use crate::sys::{glibc, proc};
use crate::trace::{Birth, Observer, ProcessTable};

pub use choice::Choice;

const MARK: &[u8] = b"/forkcheck-lock/";
const MESSAGE_LIMIT: usize = 64 << 10;

#[derive(Clone, Copy, PartialEq)]
pub enum TrapState {
    /// Every thread passes.
    Off,
    /// Every thread passes, and its sites are noted.
    Listing,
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
    /// The process. Its main thread forks, and is never parked.
    pid: Pid,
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
            pid,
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

    /// Lets every thread pass from now on.
    pub fn finish(&mut self) {
        self.release();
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

    /// Returns the site for which the thread is to be parked.
    fn on_hit(&mut self, thread: &mut Stopped, regs: &Registers) -> Option<usize> {
        let (tid, [lock, initialiser]) = (thread.tid(), regs.arguments());
        let hook = self.hooks.at(regs.ip());
        if hook == Some(Hook::Loads) {
            self.hooks.refresh(thread);
        }
        if tid == self.pid
            && hook == Some(Hook::Reports)
            && let Some(PythonLockNews::Drained) = python_news(tid, lock)
        {
            self.note_drained();
        }
        if tid == self.pid || self.state == TrapState::Off {
            return None;
        }
        self.last_hit = Instant::now();
        let arrived =
            |at: &Awaited| at.address == regs.ip() && at.stack.is_none_or(|sp| sp == regs.sp());
        if self.awaited.get(&tid).is_some_and(arrived) {
            let Awaited { taken, may_fail, .. } = self.await_at(thread, None)?;
            let Some((site, lock)) = taken else {
                return self.yields(tid);
            };
            let succeeded = match self.index.sites[site].kind {
                _ if !may_fail => true,
                LockKind::StaticGuard => regs.result() as i32 != 0,
                _ => regs.result() as i32 == 0,
            };
            let claimed = succeeded && self.claims(tid, site);
            self.index.sites[site].address =
                claimed.then_some(lock).or(self.index.sites[site].address);
            return claimed.then_some(site);
        }
        if hook == Some(Hook::Swaps) {
            return self.on_swap(thread, regs);
        }
        let (caller, stack) = regs.return_point(|address| proc::word(tid, address))?;
        let on_return =
            |taken| Awaited { address: caller, stack: Some(stack), taken, may_fail: true };
        match hook? {
            Hook::Reports => return self.on_python_lock(tid, lock),
            Hook::DropsGil => {
                let taken = Some(self.kept_past_gil(tid)?);
                self.await_at(thread, Some(Awaited { may_fail: false, ..on_return(taken) }));
            }
            // The interpreter makes its own locks anew after a fork.
            _ if self.hooks.is_interpreter(caller) => self.gil.note_change(tid),
            Hook::Releases if self.yields(tid).is_some() && !self.holds_gil(thread) => {
                self.await_at(thread, Some(on_return(None)));
            }
            Hook::Takes(LockKind::Once) if glibc::once_is_done(tid, lock)? => {}
            Hook::Takes(kind) => {
                let site =
                    self.index.native(thread, kind, regs, (caller, lock), self.hooks.space(thread));
                if !self.is_open(site) {
                    return None;
                }
                if self.holds_gil(thread) {
                    // The C library takes its own locks for the interpreter, and for forkcheck's own reports.
                    if !self.index.sites[site]
                        .variable
                        .as_ref()
                        .is_some_and(Frame::is_in_runtime_library)
                    {
                        self.note(site, SiteProgress::UnderGil);
                    }
                    self.gil.note_taking(thread, site, (kind, lock), &mut self.hooks);
                    return None;
                }
                let taken = Some((site, lock));
                let in_initialiser =
                    Awaited { address: initialiser, stack: None, taken, may_fail: false };
                self.await_at(
                    thread,
                    Some(if kind == LockKind::Once { in_initialiser } else { on_return(taken) }),
                );
            }
            _ => {}
        }
        None
    }

    /// The thread takes the lock by the instruction at its breakpoint, and is parked just after that.
    fn on_swap(&mut self, thread: &mut Stopped, regs: &Registers) -> Option<usize> {
        let swap = self.atomics.taking(thread, regs, &mut self.hooks)?;
        let (known, space) = (self.index.sites.len(), self.hooks.space(thread));
        let kind = atomics::kind_of(&swap);
        let site = self.index.native(thread, kind, regs, (regs.ip() + 1, swap.address), space);
        if site == known {
            self.atomics.note_new_site(regs.ip());
        }
        if !self.is_open(site) {
            return None;
        }
        if self.holds_gil(thread) {
            if swap.expected == 0 && swap.size == 4 {
                self.gil.note_taking(thread, site, (kind, swap.address), &mut self.hooks);
            }
            return None;
        }
        let is_claimed = self.claims(thread.tid(), site);
        is_claimed.then(|| {
            self.index.sites[site].address = Some(swap.address);
            site
        })
    }

    fn on_python_lock(&mut self, tid: Pid, path: u64) -> Option<usize> {
        match python_news(tid, path)? {
            PythonLockNews::Taken(event) => {
                let site = self.index.index_of(Site::python(event));
                self.claims(tid, site).then_some(site)
            }
            PythonLockNews::Released => self.yields(tid),
            PythonLockNews::Drained => None,
        }
    }

    fn note_drained(&mut self) {
        if let TrapState::Parked(site) | TrapState::Yielding(_, site) = self.state {
            self.index.sites[site].is_drained = true;
        }
    }

    /// Replaces what a thread is awaited at, and returns the old.
    fn await_at(&mut self, thread: &Stopped, new: Option<Awaited>) -> Option<Awaited> {
        let tid = thread.tid();
        let old = self.awaited.remove(&tid);
        if let Some(old) = &old {
            self.hooks.breakpoints.clear(thread, old.address);
        }
        if let Some(new) = new {
            self.hooks.breakpoints.set(thread, new.address);
            self.awaited.insert(tid, new);
        }
        old
    }

    fn yields(&self, tid: Pid) -> Option<usize> {
        match self.state {
            TrapState::Yielding(holder, site) if holder == tid => Some(site),
            _ => None,
        }
    }

    /// A site that is yet to be tried, and its lock, which the thread took with the GIL and still holds.
    /// Any other such site is left for another pass.
    fn kept_past_gil(&mut self, tid: Pid) -> Option<(usize, u64)> {
        let mut kept = self.gil.kept_by(tid);
        kept.retain(|&(site, _)| self.is_open(site));
        for &(site, _) in &kept {
            let progress = &mut self.index.sites[site].progress;
            if *progress == SiteProgress::UnderGil {
                *progress = SiteProgress::Missed;
            }
        }
        kept.first().copied()
    }

    fn holds_gil(&mut self, thread: &mut Stopped) -> bool {
        self.gil.is_held_by(thread, &self.hooks)
    }
}

/// The message in the path that `forkcheck_locks.py` asks about.
fn python_news(tid: Pid, path: u64) -> Option<PythonLockNews> {
    let bytes = proc::memory(tid, path, MESSAGE_LIMIT);
    serde_json::from_slice(bytes.strip_prefix(MARK)?.split(|&byte| byte == 0).next()?).ok()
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
            call.syscall() == Some(Syscall::Futex)
                && !call.is_entering_syscall()
                && Some(call.arguments()[0]) == futex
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

    fn on_birth(&mut self, _: &ProcessTable, birth: &Birth) {
        let held = self.held.as_mut().filter(|_| birth.is_copy && birth.creator.tid() == self.pid);
        if held.is_some_and(|held| held.on_fork(self.pid, birth.child)) {
            self.note_drained();
        }
    }
}
