//! Parks a thread just after it takes a lock, once for each site.

use std::collections::{BTreeMap, HashMap};
use std::time::Instant;

use nix::libc::user_regs_struct;
use nix::unistd::Pid;

use super::atlas::Atlas;
use super::hooks::{Hook, Hooks};
use super::{Choice, Sweep};
use crate::diagnosis::Libraries;
use crate::diagnosis::waits::{self, Wait};
use crate::model::{Frame, LockKind, PythonLockEvent, Site, SiteProgress};
use crate::sys::proc;
use crate::sys::ptrace::{self, Stop};

const MARK: &[u8] = b"/forkcheck-lock/";
const MESSAGE_LIMIT: usize = 64 << 10;
/// In glibc's `pthread_once_t`.
const ONCE_DONE: u64 = 2;

#[derive(Clone, Copy, PartialEq)]
pub enum State {
    /// Every thread passes.
    Off,
    Hunting,
    /// This thread is stopped, for the site of this index.
    Parked(Pid, usize),
    /// It runs until it has released a lock.
    Yielding(Pid, usize),
}

/// Where a thread will be once it has taken or released a lock.
struct Awaited {
    address: u64,
    /// Tells this return from that of a deeper call.
    stack: Option<u64>,
    /// The site and the lock's address, unless it is a release.
    taken: Option<(usize, u64)>,
    /// The call that returns there is the one that takes the lock, and may fail.
    may_fail: bool,
}

pub struct Snare {
    pub state: State,
    pub atlas: Atlas,
    /// When a thread last hit a breakpoint.
    pub stirred: Instant,
    /// An address to read when the main thread forks, and the two words that were there.
    pub probe: Option<(u64, Option<[u64; 2]>)>,
    /// Its main thread forks, and is never parked.
    pid: Pid,
    choice: Choice,
    initialisers: usize,
    hooks: Hooks,
    awaited: HashMap<Pid, Awaited>,
    /// Valid until the thread next takes a lock for the interpreter, as each change of the GIL does.
    holds_gil: HashMap<Pid, bool>,
    /// The mutex that a thread last took at each site with the GIL, and may keep after it.
    under_gil: BTreeMap<(Pid, usize), u64>,
}

impl Snare {
    /// The main thread must be paused. `None` if no breakpoint can be set.
    pub fn new(pid: Pid, job: &Sweep, libraries: &mut Libraries) -> Option<Snare> {
        let hooks = Hooks::new(pid, libraries);
        let (atlas, (awaited, holds_gil, under_gil)) =
            (Atlas::new(hooks.maps.clone()), Default::default());
        let (state, stirred) = (State::Off, Instant::now());
        (hooks.are_set()).then_some(Snare {
            state,
            atlas,
            stirred,
            probe: None,
            pid,
            choice: job.choice.clone(),
            initialisers: job.initialisers,
            hooks,
            awaited,
            holds_gil,
            under_gil,
        })
    }

    /// Lets the parked thread go on to the next site.
    pub fn release(&mut self) {
        if let State::Parked(tid, _) = std::mem::replace(&mut self.state, State::Hunting) {
            self.hooks.hear_releases(tid, false);
            ptrace::resume(tid, Stop::Paused);
        }
    }

    /// The same, where it has left its lock before any fork. The site is left for another pass.
    pub fn abandon(&mut self) {
        if let State::Parked(_, site) | State::Yielding(_, site) = self.state {
            self.atlas.sites[site].progress = SiteProgress::Missed;
        }
        self.release();
    }

    /// Lets it go on only until it has released a lock. Any further, and it would be in the next.
    pub fn let_yield(&mut self) {
        if let State::Parked(tid, site) = self.state {
            self.state = State::Yielding(tid, site);
            self.hooks.hear_releases(tid, true);
            ptrace::resume(tid, Stop::Paused);
        }
    }

    /// A thread is inside `fork`, after its handlers.
    pub fn on_fork(&mut self, tid: Pid) {
        if let Some((address, words)) = self.probe.as_mut().filter(|_| tid == self.pid) {
            *words = proc::word(tid, *address).zip(proc::word(tid, *address + 8)).map(Into::into);
        }
    }

    /// Handles a SIGTRAP. `None` if it is not ours; else the stop to resume from, unless it is parked.
    pub fn on_trap(
        &mut self,
        pid: Pid,
        tid: Pid,
        is_copy: bool,
        libraries: &mut Libraries,
    ) -> Option<Option<Stop>> {
        let regs = self.hooks.breakpoints.hit(tid)?;
        if is_copy {
            self.hooks.breakpoints.restore(tid, regs.rip);
            return Some(Some(Stop::Paused));
        }
        let parks = if pid == self.pid { self.on_hit(tid, &regs, libraries) } else { None };
        let stop = self.hooks.breakpoints.step_over(tid, regs, self.hooks.at(regs.rip).is_some());
        // With a signal to deliver it cannot stay, and its site is left for another pass.
        let Some(site) = parks.filter(|_| stop == Stop::Paused) else {
            return Some(Some(stop));
        };
        (self.state, self.atlas.sites[site].progress) =
            (State::Parked(tid, site), SiteProgress::Tried);
        Some(None)
    }

    /// Returns the site for which the thread is to be parked.
    fn on_hit(
        &mut self,
        tid: Pid,
        regs: &user_regs_struct,
        libraries: &mut Libraries,
    ) -> Option<usize> {
        let hook = self.hooks.at(regs.rip);
        if hook == Some(Hook::Loads) {
            self.hooks.refresh(tid, libraries);
        }
        if tid == self.pid || self.state == State::Off {
            return None;
        }
        self.stirred = Instant::now();
        let arrived =
            |at: &Awaited| at.address == regs.rip && at.stack.is_none_or(|sp| sp == regs.rsp);
        if self.awaited.get(&tid).is_some_and(arrived) {
            let Awaited { taken, may_fail, .. } = self.expect(tid, None)?;
            let Some((site, lock)) = taken else {
                return self.yields(tid);
            };
            let succeeded = match self.atlas.sites[site].kind {
                _ if !may_fail => true,
                LockKind::StaticGuard => regs.rax as i32 != 0,
                _ => regs.rax as i32 == 0,
            };
            let claimed = succeeded && self.claims(tid, site);
            self.atlas.sites[site].address =
                claimed.then_some(lock).or(self.atlas.sites[site].address);
            return claimed.then_some(site);
        }
        let caller = proc::word(tid, regs.rsp)?;
        let on_return =
            |taken| Awaited { address: caller, stack: Some(regs.rsp + 8), taken, may_fail: true };
        match hook? {
            Hook::Tells => return self.on_told(tid, regs.rdi),
            Hook::DropsGil => {
                let taken = Some(self.kept_past_gil(tid)?);
                self.expect(tid, Some(Awaited { may_fail: false, ..on_return(taken) }));
            }
            // The interpreter makes its own locks anew after a fork.
            _ if self.hooks.is_interpreter(caller) => drop(self.holds_gil.remove(&tid)),
            Hook::Releases if self.yields(tid).is_some() && !self.holds_gil(tid) => {
                self.expect(tid, Some(on_return(None)));
            }
            Hook::Takes(LockKind::Once) if proc::word(tid, regs.rdi)? & ONCE_DONE != 0 => {}
            Hook::Takes(kind) => {
                let site =
                    self.atlas.native(tid, kind, regs, caller, self.hooks.space(tid, libraries));
                if !self.is_open(site) {
                    return None;
                }
                if self.holds_gil(tid) {
                    // The C library takes its own locks for the interpreter, and for the telling itself.
                    if !self.atlas.sites[site]
                        .variable
                        .as_ref()
                        .is_some_and(Frame::is_in_runtime_library)
                    {
                        self.note(site, SiteProgress::UnderGil);
                    }
                    self.under_gil
                        .extend((kind == LockKind::Mutex).then_some(((tid, site), regs.rdi)));
                    return None;
                }
                let taken = Some((site, regs.rdi));
                let in_initialiser =
                    Awaited { address: regs.rsi, stack: None, taken, may_fail: false };
                self.expect(
                    tid,
                    Some(if kind == LockKind::Once { in_initialiser } else { on_return(taken) }),
                );
            }
            _ => {}
        }
        None
    }

    fn on_told(&mut self, tid: Pid, path: u64) -> Option<usize> {
        let bytes = proc::memory(tid, path, MESSAGE_LIMIT);
        let message = bytes.strip_prefix(MARK)?.split(|&byte| byte == 0).next()?;
        let Some(told) = serde_json::from_slice::<Option<PythonLockEvent>>(message).ok()? else {
            return self.yields(tid);
        };
        let site = self.atlas.index_of(Site::python(told));
        self.claims(tid, site).then_some(site)
    }

    /// Replaces what a thread is awaited at, and returns the old.
    fn expect(&mut self, tid: Pid, new: Option<Awaited>) -> Option<Awaited> {
        let old = self.awaited.remove(&tid);
        if let Some(old) = &old {
            self.hooks.breakpoints.clear(tid, old.address);
        }
        if let Some(new) = new {
            self.hooks.breakpoints.set(tid, new.address);
            self.awaited.insert(tid, new);
        }
        old
    }

    fn yields(&self, tid: Pid) -> Option<usize> {
        match self.state {
            State::Yielding(holder, site) if holder == tid => Some(site),
            _ => None,
        }
    }

    fn is_open(&self, site: usize) -> bool {
        let Site { progress, id, .. } = &self.atlas.sites[site];
        !matches!(
            progress,
            SiteProgress::Tried
                | SiteProgress::Unsure
                | SiteProgress::Drained
                | SiteProgress::Excess
        ) && self.choice.covers(id)
    }

    /// A lock was taken at this site. Returns whether to try it now.
    fn claims(&mut self, tid: Pid, site: usize) -> bool {
        if !self.is_open(site) {
            return false;
        }
        let (sites, kind) = (&self.atlas.sites, self.atlas.sites[site].kind);
        let tried = sites
            .iter()
            .filter(|other| other.kind == kind && other.progress == SiteProgress::Tried);
        let progress = match self.state {
            _ if kind.is_initialiser() && tried.count() >= self.initialisers => {
                SiteProgress::Deferred
            }
            State::Yielding(holder, _)
                if holder == tid && matches!(waits::wait_of(self.pid), Wait::Futex { .. }) =>
            {
                self.note(site, SiteProgress::Shielded);
                return false;
            }
            _ => SiteProgress::Missed,
        };
        (self.atlas.sites[site].progress, self.atlas.sites[site].is_reached) = (progress, true);
        progress == SiteProgress::Missed && self.state == State::Hunting
    }

    /// Records why a site was let pass, unless it was also passed when it could have been tried.
    fn note(&mut self, site: usize, why: SiteProgress) {
        let site = &mut self.atlas.sites[site];
        if !std::mem::replace(&mut site.is_reached, true) {
            site.progress = why;
        }
    }

    /// A site that is yet to be tried, and its mutex, which the thread took with the GIL and still owns.
    fn kept_past_gil(&mut self, tid: Pid) -> Option<(usize, u64)> {
        let owns =
            |lock: u64| proc::word(tid, lock + 8).is_some_and(|owner| owner as i32 == tid.as_raw());
        self.under_gil.retain(|&(thread, _), lock| thread != tid || owns(*lock));
        let mut kept = self
            .under_gil
            .iter()
            .filter(|((thread, site), _)| *thread == tid && self.is_open(*site));
        kept.next().map(|(&(_, site), &lock)| (site, lock))
    }

    fn holds_gil(&mut self, tid: Pid) -> bool {
        *self.holds_gil.entry(tid).or_insert_with(|| self.hooks.holds_gil(tid))
    }
}
