//! Sees who initialises CUDA, who forks afterwards, and which child then tries to use it.
//!
//! Every way to initialise CUDA ends in the driver's `cuInit`, which gets a breakpoint as soon as the
//! driver is mapped. The child of a later fork gets one on each of the driver's functions.

mod calls;
mod doubts;
mod hooks;
mod log;
mod process;

use std::cell::Cell;
use std::collections::HashMap;
use std::path::Path;
use std::rc::{Rc, Weak};

use nix::libc::SIGTRAP;
use nix::unistd::Pid;

use crate::inspect::{evidence, name_of};
use crate::keeper::view::AwaitedLaunch;
use crate::model::CudaInit;
use crate::sys::arch::Syscall;
use crate::sys::ptrace::{Stop, Stopped};
use crate::sys::{Filter, RemoteCall, Status, proc};
use crate::trace::{Birth, Observer, ProcessTable, Tracer};
use calls::Hit;
use hooks::Hook;
use log::Fork;
use process::{Driver, Process};

pub use doubts::{Doubts, is_refusal};
pub use log::{Log, Use};

/// How a [`CudaWatch`] learns that a process has loaded the driver.
#[derive(Clone, Copy, PartialEq)]
pub enum LoadNotice {
    /// A seccomp filter stops each mapping of code. A program that loads no driver is not touched.
    Filter,
    /// A breakpoint in the loader, for processes that may outlive the tracer: with no tracer, the
    /// filter would fail their calls.
    Breakpoint,
}

pub struct CudaWatch {
    notice: LoadNotice,
    /// The processes that have breakpoints.
    processes: HashMap<Pid, Process>,
    /// The threads that are mapping a driver, each with its process.
    mapping: HashMap<Pid, Pid>,
    pub log: Log,
    /// Whether the child of a fork is watched for its use of CUDA.
    follows_forks: bool,
    /// A private view that is to be open before a launch on the faked GPU returns.
    awaited: Weak<AwaitedLaunch>,
}

impl CudaWatch {
    pub fn new(notice: LoadNotice) -> CudaWatch {
        CudaWatch {
            notice,
            processes: HashMap::new(),
            mapping: HashMap::new(),
            log: Log::default(),
            follows_forks: true,
            awaited: Weak::new(),
        }
    }

    /// For the programs that a keeper's tracer is about to launch.
    pub fn add_to(tracer: &mut Tracer) {
        let awaited = AwaitedLaunch::of(tracer);
        tracer.observe(CudaWatch { awaited, ..CudaWatch::new(LoadNotice::Filter) });
    }

    /// For a check that only needs the [`Doubts`] of its faked GPU.
    pub fn of_stand_in() -> CudaWatch {
        CudaWatch { follows_forks: false, ..CudaWatch::new(LoadNotice::Filter) }
    }

    /// The doubts since the last call.
    pub fn take_doubts(tracer: &mut Tracer) -> Doubts {
        CudaWatch::log_of(tracer).map(|log| std::mem::take(&mut log.doubts)).unwrap_or_default()
    }

    pub fn log_of(tracer: &mut Tracer) -> Option<&mut Log> {
        tracer.observer::<CudaWatch>().map(|watch| &mut watch.log)
    }

    /// Begins to watch a process that is running already. `earlier` says that it has initialised CUDA.
    pub fn adopt(&mut self, thread: &mut Stopped, earlier: Option<CudaInit>) {
        RemoteCall::new(thread).and_then(|remote| remote.add_breakpoint_repair());
        let process = self.processes.entry(thread.tid()).or_default();
        process.hook_drivers(thread, &mut self.log);
        if process.hooks.needs_loader() {
            process.hooks.hook_loader(thread);
        }
        if let Some(init) = earlier.map(Rc::new) {
            process.driver = Driver::Initialised(init.clone());
            self.log.add_init(init);
        }
    }

    /// Takes every breakpoint out, as one would end a process that has no tracer, and sets no more.
    pub fn withdraw(&mut self) {
        self.notice = LoadNotice::Filter;
        for (&pid, process) in &mut self.processes {
            (process.driver, process.lacks_hooks) = (Driver::Clean, false);
            process.hooks.withdraw(pid);
        }
    }
}

impl Observer for CudaWatch {
    fn filter(&self) -> Filter {
        Filter { code_mappings: self.notice == LoadNotice::Filter, ..Filter::default() }
    }

    fn on_filtered_call(&mut self, pid: Pid, thread: &mut Stopped) {
        let call = thread.registers().filter(|call| call.syscall() == Some(Syscall::mmap));
        let file =
            call.and_then(|call| proc::target(thread.tid(), call.syscall_arguments()[4] as i32));
        if file.is_some_and(|file| hooks::is_driver_or_nvml(Path::new(&file))) {
            self.processes.entry(pid).or_default().hooks.forget_drivers();
            self.mapping.insert(thread.tid(), pid);
            thread.follow_syscalls();
        }
    }

    fn on_syscall(&mut self, thread: Stopped) -> Option<Stopped> {
        if let Some(pid) = self.mapping.remove(&thread.tid()) {
            self.processes.entry(pid).or_default().hook_drivers(&thread, &mut self.log);
        }
        Some(thread)
    }

    fn on_signal(
        &mut self,
        table: &ProcessTable,
        pid: Pid,
        mut thread: Stopped,
    ) -> Option<Stopped> {
        if thread.stop() == Stop::Signal(SIGTRAP)
            && let Some(process) = self.processes.get_mut(&pid)
            && let Some(registers) = process.hooks.breakpoints.hit(&mut thread)
        {
            let hit = Hit { pid, thread: &thread, registers, step: table.step.as_ref() };
            let is_launch = matches!(process.hooks.at(registers.ip()), Some(Hook::Launch));
            process.on_breakpoint(&hit, &mut self.log);
            process.hooks.breakpoints.step_over(&mut thread, registers, false);
            if let Some(awaited) =
                self.awaited.upgrade().filter(|_| is_launch && thread.stop() == Stop::Paused)
            {
                awaited.threads.borrow_mut().push((pid, thread));
                return None;
            }
        }
        Some(thread)
    }

    fn on_birth(&mut self, table: &ProcessTable, birth: &Birth) {
        let &Birth { parent, creator, child, is_copy, is_spared } = birth;
        let Some(process) = self.processes.get(&parent) else { return };
        let mut new = Process { hooks: process.hooks.clone(), ..Process::default() };
        if is_spared {
            // The child of a `vfork` has its parent's very memory, and only calls `exec`.
            if is_copy {
                new.hooks.withdraw(child);
            }
            return;
        }
        if let Some(init) =
            process.init_before_fork(creator.tid()).filter(|_| is_copy && self.follows_forks)
        {
            let stack = evidence::stack_of(parent, creator, "forked");
            // The child of `subprocess` only calls `exec`, and ends if there is no such program.
            let forker = stack.as_ref().and_then(|stack| stack.python.first());
            let is_for_exec =
                forker.is_some_and(|frame| frame.is("/subprocess.py", "_execute_child"));
            let fork = Rc::new(Fork {
                init,
                parent,
                parent_name: name_of(parent, &proc::command_line(creator.tid())),
                step: table.step.clone(),
                stack,
                is_for_exec: Cell::new(is_for_exec),
            });
            self.log.add_fork(fork.clone());
            (new.driver, new.lacks_hooks) = (Driver::Inherited { fork, was_used: false }, true);
        }
        self.processes.insert(child, new);
    }

    fn on_pause(&mut self, pid: Pid, thread: &Stopped) {
        if let Some(process) = self.processes.get_mut(&pid)
            && std::mem::take(&mut process.lacks_hooks)
        {
            process.hooks.hook_uses(thread);
        }
    }

    fn follows_exec(&self, pid: Pid) -> bool {
        self.notice == LoadNotice::Breakpoint || self.processes.contains_key(&pid)
    }

    fn on_exec(&mut self, pid: Pid, thread: &Stopped) {
        if let Some(Driver::Inherited { fork, .. }) =
            self.processes.remove(&pid).map(|old| old.driver)
        {
            fork.is_for_exec.set(true);
        }
        if self.notice == LoadNotice::Breakpoint {
            self.processes.entry(pid).or_default().hooks.hook_loader(thread);
        }
    }

    fn on_end(&mut self, _: &ProcessTable, pid: Pid, status: Status) {
        let was_refused = self.processes.remove(&pid).is_some_and(|process| process.was_refused);
        self.log.stand_in.was_fatal |= was_refused && status != Status::Exited(0);
        self.mapping.retain(|_, owner| *owner != pid);
    }
}
