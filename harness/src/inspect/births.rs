//! Notes the line of source that opens each descriptor of a process, and that starts each of its threads.

use std::collections::{HashMap, HashSet};

use nix::unistd::Pid;

use super::source;
use crate::sys::proc;
use crate::sys::ptrace::Stopped;
use crate::trace::Observer;

/// It looks at every system call, and so is for one compile.
pub struct Births {
    pid: Pid,
    /// What the process had when a call last returned.
    open: HashSet<i32>,
    living: HashSet<Pid>,
    /// The latest source for each number.
    pub descriptors: HashMap<i32, String>,
    pub threads: HashMap<Pid, String>,
}

impl Births {
    pub fn new(pid: Pid) -> Births {
        let (open, living) =
            (proc::descriptors(pid).collect(), HashSet::from_iter(proc::threads(pid)));
        Births { pid, open, living, descriptors: HashMap::new(), threads: HashMap::new() }
    }
}

impl Observer for Births {
    fn on_syscall(&mut self, thread: Stopped) -> Option<Stopped> {
        let returned = thread.registers().filter(|it| !it.is_entering_syscall(thread.tid()));
        let Some(result) = returned.and_then(|it| i32::try_from(it.result()).ok()) else {
            return Some(thread);
        };
        let threads = proc::threads(self.pid);
        if result < 0 || !threads.contains(&thread.tid()) {
            return Some(thread);
        }
        let source = || source::of(self.pid, &thread).unwrap_or_default();
        let started = Pid::from_raw(result);
        if threads.contains(&started) && started != thread.tid() && self.living.insert(started) {
            self.threads.insert(started, source());
        }
        let open = HashSet::<i32>::from_iter(proc::descriptors(self.pid));
        self.open.retain(|number| open.contains(number));
        // `pipe` and `socketpair` return 0, and give their descriptors through memory.
        for number in open.into_iter().filter(|&number| number == result || result == 0) {
            if self.open.insert(number) {
                self.descriptors.insert(number, source());
            }
        }
        Some(thread)
    }

    fn follows_syscalls(&self, _tid: Pid) -> bool {
        true
    }
}
