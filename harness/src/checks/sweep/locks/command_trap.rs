//! Finds the processes of a command that fork beside a thread, and sets the traps in one of them.

use nix::unistd::Pid;
use serde::{Deserialize, Serialize};

use super::choice::Choice;
use super::fork_gate::ForkGate;
use super::trap::{LockTrap, TrapState};
use crate::inspect::evidence;
use crate::model::is_python;
use crate::sys::proc;
use crate::sys::ptrace::{Stop, Stopped};
use crate::trace::{Birth, Observer, ProcessTable};

/// A process that has started a thread, as it is known from run to run.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Forker {
    pub program: String,
    /// How many processes of that program started a thread before this one.
    ordinal: usize,
    /// How often its main thread has forked since its first thread, and how often any other has.
    pub forks: usize,
    pub forks_on_other_threads: usize,
}

/// Where the traps are to be set, and what they do at first.
pub struct TrapSetting {
    pub forker: Forker,
    pub choice: Choice,
    pub state: TrapState,
}

#[derive(Default)]
pub struct CommandTrap {
    /// The process of the setting, once it has started a thread.
    pub target: Option<Pid>,
    pub gate: Option<ForkGate>,
    pub locks: Option<LockTrap>,
    forkers: Vec<(Pid, Forker)>,
    setting: Option<TrapSetting>,
}

impl CommandTrap {
    /// With no setting, forks are only counted.
    pub fn new(setting: Option<TrapSetting>) -> CommandTrap {
        CommandTrap { setting, ..CommandTrap::default() }
    }

    /// Those of `parents` that have started a thread, in that order.
    pub fn forkers(&self, parents: &[Pid]) -> Vec<Forker> {
        self.forkers
            .iter()
            .filter(|(pid, _)| parents.contains(pid))
            .map(|(_, it)| it.clone())
            .collect()
    }

    pub fn forks_of_target(&self) -> usize {
        let target = self.forkers.iter().find(|(pid, _)| Some(*pid) == self.target);
        target.map_or(0, |(_, forker)| forker.forks)
    }

    fn add_forker(&mut self, pid: Pid, thread: &Stopped) {
        let program = proc::living_name(pid).unwrap_or_default();
        let ordinal = self.forkers.iter().filter(|(_, other)| other.program == program).count();
        let wanted = self.setting.as_ref().map(|setting| &setting.forker);
        if wanted.is_some_and(|it| it.program == program && it.ordinal == ordinal) {
            (self.target, self.gate) = (Some(pid), Some(ForkGate::new(pid, thread)));
        }
        self.forkers.push((pid, Forker { program, ordinal, forks: 0, forks_on_other_threads: 0 }));
    }

    /// Sets the breakpoints on the locks of the target, unless they are set. `thread` is one of its own.
    fn set_locks(&mut self, thread: &Stopped) -> Option<()> {
        let setting = self.setting.as_ref().filter(|_| self.locks.is_none())?;
        let mut locks = LockTrap::new(self.target?, thread, setting.choice.clone(), usize::MAX)?;
        locks.state = setting.state;
        // Python's heap differs from run to run.
        locks.index.names_by_offset = !self.gate.as_ref()?.is_in_python;
        self.locks = Some(locks);
        Some(())
    }
}

impl Observer for CommandTrap {
    fn on_new_thread(&mut self, table: &ProcessTable, pid: Pid, creator: &Stopped, new: Pid) {
        if self.forkers.iter().all(|(known, _)| *known != pid) {
            self.add_forker(pid, creator);
        }
        let Some(gate) = self.gate.as_ref().filter(|_| self.target == Some(pid)) else { return };
        // Libraries start their pools during an import, which breakpoints would slow down greatly.
        let is_pythons_thread = || {
            let starter = evidence::starters(table, pid, &[new]).pop().flatten();
            starter.and_then(|frame| frame.library).as_deref().is_some_and(is_python)
        };
        if self.locks.is_none() && (!gate.is_in_python || is_pythons_thread()) {
            self.set_locks(creator);
        }
    }

    fn on_signal(&mut self, table: &ProcessTable, pid: Pid, thread: Stopped) -> Option<Stopped> {
        let thread = match &mut self.locks {
            Some(locks) => locks.on_signal(table, pid, thread)?,
            None => thread,
        };
        let is_trap = thread.stop() == Stop::Signal(nix::libc::SIGTRAP);
        let Some(gate) = self.gate.as_mut().filter(|_| is_trap) else { return Some(thread) };
        let passing = gate.on_trap(thread);
        if let Some(main) = gate.waiting.take() {
            self.set_locks(&main);
            self.gate.as_mut()?.waiting = Some(main);
        }
        passing
    }

    fn on_syscall(&mut self, thread: Stopped) -> Option<Stopped> {
        match &mut self.locks {
            Some(locks) => locks.on_syscall(thread),
            None => Some(thread),
        }
    }

    fn follows_syscalls(&self, tid: Pid) -> bool {
        self.locks.as_ref().is_some_and(|locks| locks.follows_syscalls(tid))
    }

    fn on_birth(&mut self, table: &ProcessTable, birth: &Birth) {
        self.locks.iter_mut().for_each(|locks| locks.on_birth(table, birth));
        let parent = self.forkers.iter_mut().find(|(pid, _)| *pid == birth.parent);
        let Some((pid, forker)) = parent.filter(|_| birth.is_copy) else { return };
        match birth.creator.tid() == *pid {
            true => forker.forks += 1,
            false => forker.forks_on_other_threads += 1,
        }
    }
}
