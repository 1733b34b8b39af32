//! Holds a thread just before it forks, while the other threads of its process go on.

use nix::unistd::Pid;
use procfs::process::MMPermissions;

use crate::inspect::Library;
use crate::inspect::stack::holds_python;
use crate::sys::breakpoints::Breakpoints;
use crate::sys::proc;
use crate::sys::ptrace::{Stop, Stopped};

/// The descriptor with which `forkcheck_command.py` calls `fstatvfs` before a fork.
const FORK_MARK: i32 = -4242;

pub struct ForkGate {
    /// Python calls `fork` with the GIL, so its thread is held at an earlier call that is made without.
    pub is_in_python: bool,
    /// The threads that are held.
    pub waiting: Vec<Stopped>,
    breakpoints: Breakpoints,
}

impl ForkGate {
    /// `thread` is any thread of the process `pid`.
    pub fn new(pid: Pid, thread: &Stopped) -> ForkGate {
        let maps = proc::maps(pid);
        let is_in_python = maps.iter().any(holds_python);
        let function = if is_in_python { "fstatvfs" } else { "fork" };
        let mut code = maps.iter().filter(|map| map.perms.contains(MMPermissions::EXECUTE));
        let mut breakpoints = Breakpoints::default();
        code.find_map(|map| Library::of(pid, map)?.mapped_export(map, function))
            .inspect(|&address| breakpoints.set(thread, address));
        ForkGate { is_in_python, waiting: Vec::new(), breakpoints }
    }

    /// For a thread that has got SIGTRAP. Moves it past the gate's breakpoint, if it has hit that.
    pub fn is_at_fork(&mut self, thread: &mut Stopped) -> bool {
        let Some(registers) = self.breakpoints.hit(thread) else { return false };
        self.breakpoints.step_over(thread, registers, false);
        let is_fork = !self.is_in_python || registers.arguments()[0] as i32 == FORK_MARK;
        // A thread with a signal to take comes to the breakpoint again.
        is_fork && thread.stop() == Stop::Paused
    }

    pub fn held_threads(&self) -> Vec<Pid> {
        self.waiting.iter().map(Stopped::tid).collect()
    }

    /// Takes the breakpoint out of a fork of the process.
    pub fn withdraw_from(&self, fork: Pid) {
        self.breakpoints.clone().withdraw(fork);
    }
}
