//! Follows a tree of processes: launches them, records who started whom, and calls observers.

mod restart;
mod table;
#[cfg(test)]
mod tests;
mod tracer;

use std::any::Any;

use nix::unistd::Pid;

use crate::sys::Status;
use crate::sys::ptrace::Stopped;

pub use restart::may_fail_with_eintr;
pub use table::{Lost, ProcessTable, StackSnapshot};
pub use tracer::Tracer;

/// Something that the [`Tracer`] tells what its tracees do. The newest observer is told first.
///
/// A method that takes a thread returns it, or keeps it and so holds it still.
pub trait Observer: Any {
    /// A thread of the process `pid` is about to get a signal.
    fn on_signal(&mut self, _table: &ProcessTable, _pid: Pid, thread: Stopped) -> Option<Stopped> {
        Some(thread)
    }

    /// A thread is entering or leaving a system call.
    fn on_syscall(&mut self, thread: Stopped) -> Option<Stopped> {
        Some(thread)
    }

    /// A thread is inside `fork`, after the at-fork handlers.
    fn on_fork(&mut self, _thread: &Stopped) {}

    /// A thread of the process `pid` is about to make a call that may create a file.
    fn on_creation(&mut self, _pid: Pid, _thread: &Stopped) {}

    /// A process has ended, and is still in the table.
    fn on_end(&mut self, _table: &ProcessTable, _pid: Pid, _status: Status) {}

    /// The tracer has taken in all the news that there is for now.
    fn on_turn(&mut self, _table: &ProcessTable) {}

    /// The table has dropped a process that has ended.
    fn on_forget(&mut self, _pid: Pid) {}

    /// Whether a thread is to stop at every system call.
    fn follows_syscalls(&self, _tid: Pid) -> bool {
        false
    }

    /// Whether the programs that are launched from now on are to stop for [`Self::on_creation`].
    fn follows_creations(&self) -> bool {
        false
    }
}
