//! Counts the processes that a Python program starts as copies of itself.

use std::collections::HashSet;

use nix::unistd::Pid;

use crate::sys::proc;
use crate::sys::ptrace::Stopped;
use crate::trace::{Birth, Observer, ProcessTable};

/// Its forks that become no other program, and the workers that `multiprocessing` spawns.
#[derive(Default)]
pub struct Workers(HashSet<Pid>);

impl Workers {
    pub fn count(&self) -> usize {
        self.0.len()
    }
}

impl Observer for Workers {
    fn on_birth(&mut self, _: &ProcessTable, birth: &Birth) {
        // A shell forks for its own commands.
        let is_python =
            proc::living_name(birth.parent).is_some_and(|name| crate::model::is_python(&name));
        self.0.extend((birth.is_copy && is_python).then_some(birth.child));
    }

    fn follows_exec(&self, _: Pid) -> bool {
        true
    }

    fn on_exec(&mut self, pid: Pid, _: &Stopped) {
        match proc::command_line(pid).contains("multiprocessing.spawn") {
            true => self.0.insert(pid),
            false => self.0.remove(&pid),
        };
    }
}
