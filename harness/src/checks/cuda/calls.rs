//! What happens when a thread enters a hooked function of CUDA's, and when it returns from one.

use std::rc::Rc;

use nix::unistd::Pid;

use super::hooks::{self, Hook};
use super::log::{Fork, Log, Use};
use super::process::{Driver, OpenCall, Process, Purpose};
use crate::inspect::{evidence, name_of};
use crate::model::{CudaInit, PythonFrame, Stack, StepRef};
use crate::sys::arch::Registers;
use crate::sys::proc;
use crate::sys::ptrace::Stopped;
use crate::text;

const SUCCESS: i32 = 0;
const NOT_INITIALIZED: i32 = 3;
const NO_DEVICE: i32 = 100;

/// A thread at a breakpoint.
pub struct Hit<'a> {
    pub pid: Pid,
    pub thread: &'a Stopped,
    pub registers: Registers,
    pub step: Option<&'a StepRef>,
}

impl Hit<'_> {
    fn stack(&self) -> Option<Stack> {
        evidence::stack_of(self.pid, self.thread, "called CUDA")
    }

    fn name(&self) -> String {
        name_of(self.pid, &proc::command_line(self.thread.tid()))
    }
}

/// Whether the caller goes on after a failure: a native handler of the fork, a handler of the exit,
/// NVML, or one of NVIDIA's compilers, which then does without its cache.
fn expects_failure(stack: &Stack, fork: &Fork) -> bool {
    const LIBRARIES: [&str; 3] = ["libnvrtc", "libnvJitLink", "libnvidia-ml"];
    const EXITS: [&str; 3] = ["exit", "Py_FinalizeEx", "Py_Finalize"];
    let is_in = |stack: &Stack, names: &[&str]| {
        let mut functions = stack.native.iter().filter_map(|frame| frame.function.as_deref());
        functions.any(|name| names.contains(&name))
    };
    // A child that an exit handler forked has those frames for all its life.
    let was_born_in_exit = fork.stack.as_ref().is_some_and(|stack| is_in(stack, &EXITS));
    stack.native.iter().any(|frame| LIBRARIES.iter().any(|library| frame.is_in(library)))
        || is_in(stack, &["fork"])
        || is_in(stack, &EXITS) && !was_born_in_exit
}

/// Whether a line is an installed package's check of its input, which holds in a healthy program.
fn is_librarys_assertion(frame: &PythonFrame) -> bool {
    let line = frame.source.as_deref().unwrap_or_default();
    let in_package = frame.file.rsplit_once("-packages/").map(|(_, rest)| rest);
    in_package.is_some_and(|file| !file.contains("test"))
        && line.starts_with("assert ")
        && !line.starts_with("assert not")
}

impl Process {
    pub(super) fn on_breakpoint(&mut self, hit: &Hit, log: &mut Log) {
        let (address, tid) = (hit.registers.ip(), hit.thread.tid());
        let has_returned =
            |call: &OpenCall| call.tid == tid && call.return_point == (address, hit.registers.sp());
        if let Some(index) = self.calls.iter().position(has_returned) {
            let call = self.calls.swap_remove(index);
            self.hooks.breakpoints.clear(hit.thread, address);
            self.on_return(hit, call, log);
        } else if let Some(hook) = self.hooks.at(address) {
            self.on_entry(hit, hook, log);
        }
    }

    fn on_entry(&mut self, hit: &Hit, hook: Hook, log: &mut Log) -> Option<()> {
        let tid = hit.thread.tid();
        log.was_asked |= !matches!(hook, Hook::Loader);
        match (hook, &self.driver) {
            (Hook::Loader, _) if hooks::maps_driver_or_nvml(tid) => {
                self.hook_drivers(hit.thread, log);
                if !self.hooks.needs_loader() {
                    self.hooks.remove(hit.thread, hit.registers.ip());
                }
            }
            (Hook::Loader, _) => self.hooks.forget_drivers(),
            (Hook::Refusal, _) => {
                let bytes = proc::memory(tid, hit.registers.arguments()[0], 100);
                let what = text::from_bytes(bytes.split(|&byte| byte == 0).next()?);
                log.doubts.note_refusal(hit.pid, &what, hit.stack().as_ref());
                self.was_refused = true;
                log.stand_in.refused = Some(what);
            }
            (Hook::Launch, _) => {}
            (Hook::MadeUp, _) => {
                let stack = hit.stack();
                log.doubts.note_made_up(hit.pid, stack.as_ref());
                if stack?.python.first().is_some_and(is_librarys_assertion) {
                    proc::write_memory(tid, hit.registers.arguments()[0], &[1]);
                }
            }
            (Hook::Init { is_fake }, Driver::Clean) => {
                let (process, step, stack) = (hit.name(), hit.step.cloned(), hit.stack()?);
                self.await_return(
                    hit,
                    Purpose::Init(Rc::new(CudaInit { process, step, stack, is_fake })),
                );
            }
            (Hook::Init { .. }, Driver::Inherited { was_used: false, .. }) => {
                return self.on_entry(hit, Hook::Use("cuInit".into()), log);
            }
            (Hook::Use(function), Driver::Inherited { was_used: false, fork }) => {
                let stack = hit.stack().filter(|stack| !expects_failure(stack, fork))?;
                self.await_return(hit, Purpose::Use(function, Box::new(stack)));
            }
            (Hook::TorchCheck, Driver::Inherited { was_used: false, .. }) => {
                // Other callers, such as `manual_seed`, only want to know.
                let (_, frames) = evidence::python_frames(&[tid]).pop()?;
                if frames.first()?.is("/torch/cuda/__init__.py", "_lazy_init") {
                    self.note_use(
                        hit,
                        hit.stack()?,
                        "the child asked PyTorch for CUDA".to_owned(),
                        log,
                    );
                }
            }
            (Hook::Init { .. } | Hook::Use(_) | Hook::TorchCheck | Hook::Nvml, _) => {
                self.hooks.remove(hit.thread, hit.registers.ip());
            }
        }
        Some(())
    }

    fn await_return(&mut self, hit: &Hit, purpose: Purpose) {
        let tid = hit.thread.tid();
        let Some(return_point) = hit.registers.return_point(|at| proc::word(tid, at)) else {
            return;
        };
        // After a signal's handler, a thread hits the same breakpoint again.
        if self.calls.iter().all(|call| (call.tid, call.return_point) != (tid, return_point)) {
            self.hooks.breakpoints.set(hit.thread, return_point.0);
            self.calls.push(OpenCall { tid, entry: hit.registers.ip(), return_point, purpose });
        }
    }

    fn on_return(&mut self, hit: &Hit, call: OpenCall, log: &mut Log) {
        match (call.purpose, hit.registers.result() as i32) {
            (Purpose::Init(init), SUCCESS) if matches!(self.driver, Driver::Clean) => {
                self.driver = Driver::Initialised(init.clone());
                log.add_init(init);
            }
            (Purpose::Init(init), NO_DEVICE) if init.is_fake => log.stand_in.was_hidden = true,
            (Purpose::Init(_), _) => {}
            (Purpose::Use(function, stack), NOT_INITIALIZED) => {
                let attempt = format!("the child's {function} gave CUDA_ERROR_NOT_INITIALIZED");
                self.note_use(hit, *stack, attempt, log);
            }
            (Purpose::Use(..), _) => self.hooks.remove(hit.thread, call.entry),
        }
    }

    fn note_use(&mut self, hit: &Hit, stack: Stack, attempt: String, log: &mut Log) {
        if let Driver::Inherited { fork, was_used } = &mut self.driver {
            *was_used = true;
            log.add_use(Use { pid: hit.pid, name: hit.name(), fork: fork.clone(), stack, attempt });
        }
    }
}
