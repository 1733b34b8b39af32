//! Follows a tree of processes: launches them, records who started whom, and calls observers.

mod restart;
mod table;
#[cfg(test)]
mod tests;
mod tracer;

use std::any::Any;

use nix::unistd::Pid;

use crate::sys::ptrace::Stopped;
use crate::sys::{Filter, Status};

pub use restart::may_fail_with_eintr;
pub use table::{Lost, ProcessTable, StackSnapshot, Thread};
pub use tracer::Tracer;

/// A new process.
pub struct Birth<'a> {
    pub parent: Pid,
    /// The parent's thread that made it.
    pub creator: &'a Stopped,
    pub child: Pid,
    /// The child is a fork with memory of its own, and not the child of a `vfork`.
    pub is_copy: bool,
    /// The child is left untraced.
    pub is_spared: bool,
}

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

    /// A thread has made a process, which has not run yet. The at-fork handlers have prepared for it.
    fn on_birth(&mut self, _table: &ProcessTable, _birth: &Birth) {}

    /// A thread of the process `pid` has made the thread `new`, which has not run yet.
    fn on_new_thread(&mut self, _table: &ProcessTable, _pid: Pid, _creator: &Stopped, _new: Pid) {}

    /// A thread of the process `pid` is new, or was interrupted.
    fn on_pause(&mut self, _pid: Pid, _thread: &Stopped) {}

    /// A process has become another program. Only [`Self::follows_exec`] makes sure of this call.
    fn on_exec(&mut self, _pid: Pid, _thread: &Stopped) {}

    /// A thread of the process `pid` is about to make a call of some observer's [`Self::filter`].
    fn on_filtered_call(&mut self, _pid: Pid, _thread: &mut Stopped) {}

    /// The same stop, after every observer's [`Self::on_filtered_call`], for one that may hold it.
    fn hold_filtered_call(
        &mut self,
        _table: &ProcessTable,
        _pid: Pid,
        thread: Stopped,
    ) -> Option<Stopped> {
        Some(thread)
    }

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

    fn follows_exec(&self, _pid: Pid) -> bool {
        false
    }

    /// Whether the observer keeps programs from doing harm. It then outlasts [`Tracer::reset`], and
    /// no program is launched that it could not watch.
    fn is_guard(&self) -> bool {
        false
    }

    /// The calls at which the programs that are launched from now on are to stop.
    fn filter(&self) -> Filter {
        Filter::default()
    }
}
