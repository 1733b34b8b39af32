//! The state of NVIDIA's driver in one process.

use std::rc::Rc;

use nix::unistd::Pid;

use super::hooks::Hooks;
use super::log::{Fork, Log};
use crate::model::{CudaInit, Stack};
use crate::sys::ptrace::Stopped;

/// The state of the driver in one process.
#[derive(Default)]
pub enum Driver {
    #[default]
    Clean,
    Initialised(Rc<CudaInit>),
    Inherited {
        fork: Rc<Fork>,
        was_used: bool,
    },
}

#[derive(Default)]
pub struct Process {
    pub hooks: Hooks,
    pub driver: Driver,
    pub calls: Vec<OpenCall>,
    /// The process is a new fork, which gets the hooks for its uses when it first stops.
    pub lacks_hooks: bool,
    /// A stand-in has refused it something.
    pub was_refused: bool,
}

impl Process {
    pub fn hook_drivers(&mut self, thread: &Stopped, log: &mut Log) {
        if let Some(path) = self.hooks.hook_drivers(thread) {
            log.stand_in.real_driver = Some(path.to_string_lossy().into_owned());
        }
    }

    /// The initialisation that a fork by this thread would spoil the child with.
    pub fn init_before_fork(&self, forker: Pid) -> Option<Rc<CudaInit>> {
        // `cuInit` may itself start a helper program.
        let of_other_thread = |call: &OpenCall| match &call.purpose {
            Purpose::Init(init) if call.tid != forker => Some(init.clone()),
            Purpose::Init(_) | Purpose::Use(..) => None,
        };
        match &self.driver {
            Driver::Clean => self.calls.iter().find_map(of_other_thread),
            Driver::Initialised(init) => Some(init.clone()),
            Driver::Inherited { fork, .. } => Some(fork.init.clone()),
        }
    }
}

/// A call of the driver that has not returned yet.
pub struct OpenCall {
    pub tid: Pid,
    pub entry: u64,
    /// The address and the stack pointer with which it returns.
    pub return_point: (u64, u64),
    pub purpose: Purpose,
}

pub enum Purpose {
    Init(Rc<CudaInit>),
    Use(Rc<str>, Box<Stack>),
}
