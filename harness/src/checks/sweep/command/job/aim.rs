//! Brings a command's forks and a thread's hold on one lock together, by delaying whichever comes first.

use std::time::{Duration, Instant};

use nix::unistd::Pid;
use serde::{Deserialize, Serialize};

use super::idle::{Activity, IdleWatch};
use super::sleeps::SleepSkipper;
use crate::checks::sweep::locks::fork_stall::{self, ForkStall, Stall};
use crate::checks::sweep::locks::{ForkGate, LockTrap, TrapState};
use crate::checks::sweep::site::{Site, SiteProgress};
use crate::inspect::waits::{self, Wait};
use crate::sys::proc;

/// How long each fork is held at least, even with no patience left.
pub const SHORTEST_HOLD: Duration = Duration::from_millis(20);

/// How long a fork waits for its site before the threads that sleep are woken, and again.
const WAKE_INTERVAL: Duration = Duration::from_millis(400);

/// How long the leader waits for the threads that run before the site's own thread is let go.
const LEADERS_WAIT: Duration = Duration::from_millis(50);

/// A fork that is under way while a thread is parked.
struct AimedFork {
    site: usize,
    watch: ForkStall,
    stall: Option<Stall>,
}

/// The time that one side has waited for the other in vain.
#[derive(Default)]
struct Waited {
    earlier: Duration,
    since: Option<Instant>,
}

impl Waited {
    /// The length of the present wait, which begins now if there is none.
    fn present(&mut self) -> Duration {
        self.since.get_or_insert_with(Instant::now).elapsed()
    }

    fn in_all(&mut self) -> Duration {
        self.earlier + self.present()
    }

    fn end_in_vain(&mut self) {
        (self.earlier, self.since) = (self.in_all(), None);
    }
}

/// A fork that missed its site because the site's thread came too early.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct MissedFork {
    /// How many forks of its process came before it.
    pub index: usize,
    /// The number of the thread that made it.
    pub thread: usize,
    /// The number of the first other thread that came to the site.
    pub early_thread: Option<usize>,
}

/// Aims the forks of one process at one site.
pub struct Aimer {
    /// The site as an earlier run found it.
    listed: Site,
    /// How long the forks may wait for the thread in all, and how long the thread may wait for them.
    patience: Duration,
    forks_waited: Waited,
    thread_waited: Waited,
    idle: IdleWatch,
    fork: Option<AimedFork>,
    /// The site as the most telling fork so far has left it.
    tried: Option<Site>,
    /// No thread could get to a fork until the lock was released.
    has_blocked_fork: bool,
    forks: usize,
    /// How many forks go by unaimed while the other threads are held back.
    skipped_forks: usize,
    leader_blocked_at: Option<Instant>,
    /// The parked threads that have been let go, as no fork came.
    given_up: Vec<Pid>,
    /// The first fork that came after that, and met no thread at the site.
    pub missed_fork: Option<MissedFork>,
    pub skipper: SleepSkipper,
    /// How often the sleeping threads were woken.
    wakes: u32,
}

impl Aimer {
    pub fn new(
        listed: Site,
        patience: Duration,
        skipped_forks: usize,
        skipper: SleepSkipper,
    ) -> Aimer {
        Aimer {
            listed,
            patience,
            forks_waited: Waited::default(),
            thread_waited: Waited::default(),
            idle: IdleWatch::default(),
            fork: None,
            tried: None,
            has_blocked_fork: false,
            forks: 0,
            skipped_forks,
            leader_blocked_at: None,
            given_up: Vec::new(),
            missed_fork: None,
            skipper,
            wakes: 0,
        }
    }

    /// Whether a fork waits for the site's thread, or that thread for a fork.
    pub fn is_waiting(&self) -> bool {
        self.forks_waited.since.is_some() || self.thread_waited.since.is_some()
    }

    /// Whether a thread is still parked when it comes to the site before another comes to a fork.
    fn parks_early(&self) -> bool {
        self.thread_waited.earlier < self.patience
    }

    pub fn advance(
        &mut self,
        pid: Pid,
        gate: &mut ForkGate,
        locks: &mut LockTrap,
        activity: &Activity,
    ) {
        if locks.state == TrapState::HoldingBack {
            return self.hold_back(pid, gate, locks, activity);
        }
        let parked = if let TrapState::Parked(site) = locks.state { Some(site) } else { None };
        match (!gate.waiting.is_empty(), parked, &mut self.fork) {
            (true, Some(site), _) => {
                let lock = locks.index.sites[site].address;
                let watch = ForkStall::new(gate.waiting[0].tid(), lock, Duration::ZERO);
                locks.index.sites[site].holder = locks.parked_stack();
                self.fork = Some(AimedFork { site, watch, stall: None });
                (self.forks_waited.since, self.thread_waited.since) = (None, None);
                gate.waiting.clear();
            }
            (true, None, _) => self.await_thread(pid, gate, locks, activity),
            (false, Some(_), Some(fork)) => {
                if let Some(stall) = fork.watch.stall() {
                    fork.stall.get_or_insert(stall);
                    locks.let_yield(stall);
                }
            }
            (false, Some(_), None) => self.await_fork(pid, locks, activity),
            (false, None, _) => {}
        }
    }

    /// Lets the other threads go on only while the leader needs them, until it comes to the aimed fork.
    fn hold_back(
        &mut self,
        pid: Pid,
        gate: &mut ForkGate,
        locks: &mut LockTrap,
        activity: &Activity,
    ) {
        if self.forks < self.skipped_forks {
            gate.waiting.clear();
        }
        let is_overdue = !locks.held_back.is_empty() && self.thread_waited.in_all() > self.patience;
        let held = Vec::from_iter(locks.held_back.iter().map(|thread| thread.tid()));
        if !gate.waiting.is_empty() || is_overdue {
            (locks.state, self.thread_waited) = (TrapState::Armed, Waited::default());
            locks.held_back.clear();
        } else if locks.is_leader_blocked() || activity.waits_only_for(&held) {
            self.thread_waited.end_in_vain();
            // The site's own thread goes last, as it may then pass the site for good.
            if held == locks.early_thread.as_slice() && self.has_no_other_waker(pid, &held) {
                locks.release_early_thread();
            }
            locks.held_back.retain(|thread| Some(thread.tid()) == locks.early_thread);
        } else {
            self.leader_blocked_at = None;
        }
    }

    /// Whether no thread runs but those that are `held`, or the leader has waited long for those that do.
    fn has_no_other_waker(&mut self, pid: Pid, held: &[Pid]) -> bool {
        let mut free = waits::sample(pid).into_iter().filter(|it| !held.contains(&it.tid));
        !free.any(|it| matches!(it.wait, Wait::Running | Wait::Stopped))
            || self.leader_blocked_at.get_or_insert_with(Instant::now).elapsed() > LEADERS_WAIT
    }

    /// Holds a thread before its fork, until another comes to the site or none will.
    fn await_thread(
        &mut self,
        pid: Pid,
        gate: &mut ForkGate,
        locks: &mut LockTrap,
        activity: &Activity,
    ) {
        let is_overdue = self.forks_waited.in_all() > self.patience
            && self.forks_waited.present() > SHORTEST_HOLD;
        locks.state = TrapState::Armed;
        if self.forks_waited.in_all() > WAKE_INTERVAL * (self.wakes + 1) {
            self.wakes += 1;
            proc::threads(pid).into_iter().for_each(|tid| self.skipper.skip(tid));
        }
        if is_overdue || self.idle.is_idle(pid, &gate.held_threads(), activity) {
            self.forks_waited.end_in_vain();
            locks.state = TrapState::Off;
            gate.waiting.clear();
        }
    }

    /// Keeps a thread parked until another comes to a fork, or none can.
    fn await_fork(&mut self, pid: Pid, locks: &mut LockTrap, activity: &Activity) {
        let is_overdue = self.thread_waited.in_all() > self.patience;
        let blocks_fork = self.idle.is_idle(pid, locks.parked_thread().as_slice(), activity);
        if is_overdue || blocks_fork {
            self.has_blocked_fork |= blocks_fork;
            self.given_up.extend(locks.parked_thread());
            self.thread_waited.end_in_vain();
            locks.abandon();
            self.rearm(locks);
        }
    }

    fn rearm(&self, locks: &mut LockTrap) {
        locks.state = if self.parks_early() { TrapState::Armed } else { TrapState::Off };
    }

    /// Takes in the forks that are new. `forks` has the number of the thread of each, among `threads`.
    pub fn note_forks(&mut self, forks: &[usize], threads: &[Pid], locks: &mut LockTrap) {
        while let Some(&thread) = forks.get(self.forks) {
            let number = |tid: &Pid| threads.iter().position(|it| it == tid);
            let early_thread = self.given_up.iter().filter_map(number).find(|it| *it != thread);
            self.note_fork(MissedFork { index: self.forks, thread, early_thread }, locks);
            self.forks += 1;
        }
    }

    /// A thread that still holds its lock stays parked for the next fork.
    fn note_fork(&mut self, if_missed: MissedFork, locks: &mut LockTrap) {
        let Some(AimedFork { site, stall, .. }) = self.fork.take() else {
            if !self.given_up.is_empty() {
                self.missed_fork.get_or_insert(if_missed);
            }
            if locks.state == TrapState::Off {
                self.rearm(locks);
            }
            return;
        };
        let mut site = Site { progress: SiteProgress::Tried, ..locks.index.sites[site].clone() };
        if let Some(stall) = stall {
            fork_stall::judge(&mut site, stall, locks.is_held_by_forker());
            locks.abandon();
            self.rearm(locks);
        }
        let is_unguarded = |site: &Site| site.progress == SiteProgress::Tried && !site.guarded;
        if !self.tried.as_ref().is_some_and(is_unguarded) {
            self.tried = Some(site);
        }
    }

    /// The site as this run has left it.
    pub fn conclude(self, locks: Option<&LockTrap>) -> Site {
        // The parent may have failed inside the fork.
        let unfinished = self.fork.as_ref().zip(locks).map(|(fork, locks)| Site {
            progress: SiteProgress::Tried,
            ..locks.index.sites[fork.site].clone()
        });
        let guarded = self.has_blocked_fork && self.parks_early();
        let progress = match (guarded, !self.given_up.is_empty()) {
            (true, _) => SiteProgress::Tried,
            (false, true) => SiteProgress::Unforked,
            (false, false) => SiteProgress::Unreached,
        };
        let unforked = Site { progress, guarded, address: None, ..self.listed };
        self.tried.or(unfinished).unwrap_or(unforked)
    }
}
