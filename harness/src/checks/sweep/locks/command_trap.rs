//! Sets the traps in each process of a command whose forks a run aims.

use nix::unistd::Pid;

use super::choice::Choice;
use super::fork_gate::ForkGate;
use super::forker::{ForkCensus, Forker, ForkingThreads};
use super::trap::{LockTrap, TrapState};
use crate::inspect::evidence;
use crate::model::is_python;
use crate::sys::Status;
use crate::sys::ptrace::{Stop, Stopped};
use crate::trace::{Birth, Observer, ProcessTable};

/// Where traps are to be set, and what they do at first.
#[derive(Clone)]
pub struct TrapSetting {
    pub forker: Forker,
    pub choice: Choice,
    pub state: TrapState,
    /// While threads are held back, the number of the one that goes on. The main thread is 0.
    pub leader: usize,
    /// The number of the thread that came to the site too early in another run.
    pub early_thread: Option<usize>,
}

/// The traps of one process.
pub struct ProcessTrap {
    pub pid: Pid,
    pub setting: TrapSetting,
    pub gate: ForkGate,
    pub locks: Option<LockTrap>,
    /// Its threads, in the order of their starts.
    pub threads: Vec<Pid>,
    /// For each fork that the setting is about, the number of the thread that made it.
    pub forks: Vec<usize>,
    /// The process has ended or become another program. Its forks may still hit the breakpoints.
    pub is_over: bool,
}

#[derive(Default)]
pub struct CommandTrap {
    pub census: ForkCensus,
    /// One for each process of a setting that has started a thread, the newest last.
    pub traps: Vec<ProcessTrap>,
    settings: Vec<TrapSetting>,
}

impl ProcessTrap {
    /// Sets the breakpoints on locks, unless they are set. `thread` is one of the process's own.
    fn set_locks(&mut self, thread: &Stopped) -> Option<()> {
        let TrapSetting { forker, choice, state, .. } =
            Some(&self.setting).filter(|_| self.locks.is_none())?;
        let mut locks = LockTrap::new(self.pid, thread, choice.clone(), usize::MAX)?;
        (locks.state, locks.forking_threads) = (*state, forker.threads);
        // Python's heap differs from run to run.
        locks.index.names_by_offset = !self.gate.is_in_python;
        self.locks = Some(locks);
        Some(())
    }

    fn note_thread(&mut self, table: &ProcessTable, creator: &Stopped, new: Pid) {
        self.threads.push(new);
        // Libraries start their pools during an import, which breakpoints would slow down greatly.
        let is_pythons_thread = || {
            let starter = evidence::starters(table, self.pid, &[new]).pop().flatten();
            starter.and_then(|frame| frame.library).as_deref().is_some_and(is_python)
        };
        if self.locks.is_none() && (!self.gate.is_in_python || is_pythons_thread()) {
            self.set_locks(creator);
        }
        if let Some(locks) = self.locks.as_mut().filter(|it| it.state == TrapState::HoldingBack) {
            let thread = |number: usize| self.threads.get(number).copied();
            locks.leader = thread(self.setting.leader).unwrap_or(self.pid);
            locks.early_thread =
                self.setting.early_thread.and_then(thread).filter(|it| *it != locks.leader);
        }
    }

    fn on_signal(&mut self, table: &ProcessTable, pid: Pid, thread: Stopped) -> Option<Stopped> {
        let mut thread = match &mut self.locks {
            Some(locks) => locks.on_signal(table, pid, thread)?,
            None => thread,
        };
        let is_at_fork =
            thread.stop() == Stop::Signal(nix::libc::SIGTRAP) && self.gate.is_at_fork(&mut thread);
        let is_aimed = pid == self.pid && self.aims_at(thread.tid());
        if !is_at_fork || !is_aimed {
            return Some(thread);
        }
        self.set_locks(&thread);
        self.locks.iter_mut().for_each(|locks| locks.note_coming_fork(thread.tid()));
        self.gate.waiting.push(thread);
        None
    }

    fn aims_at(&self, tid: Pid) -> bool {
        self.setting.forker.threads == ForkingThreads::of(self.pid, tid)
    }

    /// Returns whether the fork was held.
    fn note_birth(&mut self, table: &ProcessTable, birth: &Birth) -> bool {
        let tid = birth.creator.tid();
        if !birth.is_copy || !self.aims_at(tid) {
            return false;
        }
        self.forks.push(self.threads.iter().position(|it| *it == tid).unwrap_or(0));
        self.locks.as_mut().is_some_and(|locks| {
            let was_held = locks.is_forking(tid);
            locks.on_birth(table, birth);
            was_held
        })
    }
}

impl CommandTrap {
    /// With no setting, forks are only counted. No two settings have one origin.
    pub fn new(settings: Vec<TrapSetting>) -> CommandTrap {
        CommandTrap { settings, ..CommandTrap::default() }
    }

    fn trap_of(&mut self, pid: Pid) -> Option<&mut ProcessTrap> {
        self.traps.iter_mut().find(|trap| trap.pid == pid && !trap.is_over)
    }

    fn add_trap(&mut self, table: &ProcessTable, pid: Pid, thread: &Stopped, setting: TrapSetting) {
        // A fork has the breakpoints of its ancestors, which would hide the bytes under the new ones.
        let ancestors = self.traps.iter().filter(|it| table.lineage(pid).contains(&it.pid));
        for ancestor in ancestors {
            ancestor.gate.withdraw_from(pid);
            ancestor.locks.iter().for_each(|locks| locks.withdraw_from(pid));
        }
        self.traps.push(ProcessTrap {
            pid,
            setting,
            gate: ForkGate::new(pid, thread),
            locks: None,
            threads: vec![pid],
            forks: Vec::new(),
            is_over: false,
        });
    }
}

impl Observer for CommandTrap {
    fn on_new_thread(&mut self, table: &ProcessTable, pid: Pid, creator: &Stopped, new: Pid) {
        let origin = self.census.note_thread(pid);
        if let Some(setting) = self.settings.iter().find(|it| Some(it.forker.origin) == origin) {
            self.add_trap(table, pid, creator, setting.clone());
        }
        self.trap_of(pid).into_iter().for_each(|trap| trap.note_thread(table, creator, new));
    }

    fn on_signal(&mut self, table: &ProcessTable, pid: Pid, thread: Stopped) -> Option<Stopped> {
        let may_have_set = |it: &&mut ProcessTrap| it.pid == pid || table.may_descend(pid, it.pid);
        let mut traps = self.traps.iter_mut().rev().filter(may_have_set);
        traps.try_fold(thread, |thread, trap| trap.on_signal(table, pid, thread))
    }

    fn on_syscall(&mut self, thread: Stopped) -> Option<Stopped> {
        let mut all = self.traps.iter_mut().filter_map(|trap| trap.locks.as_mut());
        all.try_fold(thread, |thread, locks| locks.on_syscall(thread))
    }

    fn follows_syscalls(&self, tid: Pid) -> bool {
        self.traps.iter().flat_map(|trap| &trap.locks).any(|locks| locks.follows_syscalls(tid))
    }

    fn on_birth(&mut self, table: &ProcessTable, birth: &Birth) {
        let was_held = self.trap_of(birth.parent).is_some_and(|it| it.note_birth(table, birth));
        self.census.note_birth(birth, was_held);
    }

    fn follows_exec(&self, _: Pid) -> bool {
        true
    }

    fn on_exec(&mut self, pid: Pid, _: &Stopped) {
        self.census.note_exec(pid);
        self.trap_of(pid).into_iter().for_each(|trap| trap.is_over = true);
    }

    fn on_end(&mut self, _: &ProcessTable, pid: Pid, _: Status) {
        self.trap_of(pid).into_iter().for_each(|trap| trap.is_over = true);
    }
}
