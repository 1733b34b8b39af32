//! What it means when a thread comes to one of the breakpoints on locks.

use std::time::Instant;

use nix::unistd::Pid;

use super::{Awaited, LockTrap, TrapState};
use crate::checks::sweep::locks::atomics;
use crate::checks::sweep::locks::hooks::Hook;
use crate::checks::sweep::site::{PythonLockNews, Site, SiteProgress};
use crate::model::{Frame, LockKind};
use crate::sys::arch::Registers;
use crate::sys::ptrace::Stopped;
use crate::sys::{glibc, proc};

const MARK: &[u8] = b"/forkcheck-lock/";
const MESSAGE_LIMIT: usize = 64 << 10;

impl LockTrap {
    /// Whether a thread at a breakpoint is to stay there, so that the leader comes first.
    pub(super) fn is_held_back(&mut self, thread: &mut Stopped, regs: &Registers) -> bool {
        let tid = thread.tid();
        if self.state != TrapState::HoldingBack || tid == self.leader {
            return false;
        }
        let may_stay = match self.hooks.at(regs.ip()) {
            Some(Hook::Reports) => true,
            Some(Hook::Swaps) => !self.holds_gil(thread),
            Some(Hook::Takes(_)) => {
                let caller = regs.return_point(|address| proc::word(tid, address));
                caller.is_some_and(|(caller, _)| !self.hooks.is_interpreter(caller))
                    && !self.holds_gil(thread)
            }
            _ => false,
        };
        may_stay && !self.is_needed_by_leader(tid)
    }

    /// Returns the site for which the thread is to be parked.
    pub(super) fn on_hit(&mut self, thread: &mut Stopped, regs: &Registers) -> Option<usize> {
        let (tid, [lock, initialiser]) = (thread.tid(), regs.arguments());
        let hook = self.hooks.at(regs.ip());
        if hook == Some(Hook::Loads) {
            self.hooks.refresh(thread);
        }
        if self.is_never_parked(tid)
            && hook == Some(Hook::Reports)
            && let Some(PythonLockNews::Drained) = python_news(tid, lock)
        {
            self.note_drained();
        }
        if self.is_never_parked(tid) || self.state == TrapState::Off {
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
                self.note_visit(tid, site);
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
        self.note_visit(thread.tid(), site);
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
                let held = event.held.clone();
                let site = self.index.index_of(Site::python(event), &held);
                self.note_visit(tid, site);
                self.claims(tid, site).then_some(site)
            }
            PythonLockNews::Released => self.yields(tid),
            PythonLockNews::Drained => None,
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

    /// A site that is yet to be tried, and its lock, which the thread took with the GIL and still holds.
    /// Any other such site is left for another pass.
    pub(super) fn kept_past_gil(&mut self, tid: Pid) -> Option<(usize, u64)> {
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
