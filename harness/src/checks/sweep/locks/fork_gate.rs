//! Holds the main thread of a process just before it forks, while its other threads go on.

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
    /// The main thread, while it is held.
    pub waiting: Option<Stopped>,
    pub was_reached: bool,
    pid: Pid,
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
        ForkGate { is_in_python, waiting: None, was_reached: false, pid, breakpoints }
    }

    /// For a thread that has got SIGTRAP. Returns the thread, unless it is held.
    pub fn on_trap(&mut self, mut thread: Stopped) -> Option<Stopped> {
        let Some(registers) = self.breakpoints.hit(&mut thread) else { return Some(thread) };
        self.breakpoints.step_over(&mut thread, registers, false);
        let is_fork = !self.is_in_python || registers.arguments()[0] as i32 == FORK_MARK;
        // A thread with a signal to take comes to the breakpoint again.
        if !is_fork || thread.tid() != self.pid || thread.stop() != Stop::Paused {
            return Some(thread);
        }
        (self.waiting, self.was_reached) = (Some(thread), true);
        None
    }
}
