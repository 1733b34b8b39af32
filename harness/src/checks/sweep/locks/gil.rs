//! Follows the GIL. No thread can fork while another holds it, so a lock that is taken with the GIL
//! matters only if it is still held when the GIL is given up.
//!
//! In a free-threaded Python, a fork waits for each thread that is attached to the interpreter, and
//! such a thread counts as holding the GIL.

use std::collections::{BTreeMap, HashMap};

use nix::unistd::Pid;

use super::hooks::{Hook, Hooks, PythonFunction};
use crate::model::LockKind;
use crate::sys::arch::Registers;
use crate::sys::ptrace::Stopped;
use crate::sys::{RemoteCall, glibc};

/// How many of the takings at one site are followed back into the interpreter. Each costs an unwinding.
const FOLLOWED_TAKINGS: usize = 3;
const FRAME_LIMIT: usize = 64;
/// How the functions that run Python code begin.
const EVALUATORS: [&str; 2] = ["_PyEval_EvalFrameDefault", "_TAIL_CALL_"];

/// A thread that returns to Python code with a lock may lose the GIL at any moment, and with no call
/// that could be hooked. The tracer makes it give the GIL up at once, in these stages.
#[derive(Clone, Copy)]
enum Switch {
    Returning,
    /// The registers are those with which the thread returned.
    DroppingGil(Registers),
    RetakingGil(Registers),
}

#[derive(Default)]
pub struct GilTracker {
    /// Valid until the thread next takes a lock for the interpreter, as each change of the GIL does.
    holders: HashMap<Pid, bool>,
    /// The lock that a thread last took at each site with the GIL.
    taken: BTreeMap<(Pid, usize), (LockKind, u64)>,
    takings: HashMap<usize, usize>,
    /// For each thread, the address in the interpreter at which each stage of its switch ends.
    switches: HashMap<Pid, (u64, Switch)>,
}

impl GilTracker {
    pub fn is_held_by(&mut self, thread: &mut Stopped, hooks: &Hooks) -> bool {
        let function = |wanted| hooks.address_of(Hook::Python(wanted));
        // A free-threaded interpreter takes no lock when a thread attaches.
        if function(PythonFunction::DropSharedReference).is_some() {
            self.holders.clear();
        }
        let tid = thread.tid();
        // `PyGILState_Check` would be one call, but it always says yes after a subinterpreter was made.
        let mut ask = || {
            let (running, own) =
                (function(PythonFunction::RunningState)?, function(PythonFunction::OwnState)?);
            let remote = RemoteCall::new(thread)?;
            let call = |function| remote.call(function, [0; 4], remote.spare_stack());
            Some(call(running).filter(|&state| state != 0)? == call(own)?)
        };
        *self.holders.entry(tid).or_insert_with(|| ask().unwrap_or(false))
    }

    pub fn note_change(&mut self, tid: Pid) {
        self.holders.remove(&tid);
    }

    /// A thread that holds the GIL is about to take a lock.
    pub fn note_taking(
        &mut self,
        thread: &Stopped,
        site: usize,
        lock: (LockKind, u64),
        hooks: &mut Hooks,
    ) {
        self.taken.insert((thread.tid(), site), lock);
        let takings = self.takings.entry(site).or_default();
        if *takings >= FOLLOWED_TAKINGS || self.switches.contains_key(&thread.tid()) {
            return;
        }
        *takings += 1;
        let space = hooks.space(thread);
        let trace = space.unwind(thread, FRAME_LIMIT);
        let frames = space.name(std::slice::from_ref(&trace)).concat();
        let evaluator =
            frames.iter().position(|frame| EVALUATORS.iter().any(|name| frame.is_named(name)));
        // A trace has the address of each call's last byte.
        if let Some(address) = evaluator.and_then(|index| Some(trace[index]? + 1)) {
            hooks.breakpoints.set(thread, address);
            self.switches.insert(thread.tid(), (address, Switch::Returning));
        }
    }

    /// The sites whose locks the thread took with the GIL and that are still held, with those locks.
    pub fn kept_by(&mut self, tid: Pid) -> Vec<(usize, u64)> {
        let is_held = |kind, lock| match kind {
            LockKind::Mutex => glibc::mutex_owner(tid, lock) == Some(tid),
            _ => glibc::is_locked(kind, tid, lock) == Some(true),
        };
        self.taken.retain(|&(taker, _), &mut (kind, lock)| taker != tid || is_held(kind, lock));
        let own = self.taken.iter().filter(|((taker, _), _)| *taker == tid);
        own.map(|(&(_, site), &(_, lock))| (site, lock)).collect()
    }

    /// Whether a thread that has hit a breakpoint has just returned to Python code.
    pub fn has_returned(&self, tid: Pid, registers: &Registers) -> bool {
        matches!(self.switches.get(&tid), Some((address, Switch::Returning)) if *address == registers.ip())
    }

    /// Moves a thread at a breakpoint to the next stage of its switch. A switch begins only if it
    /// `is_wanted`. Returns whether the thread was sent elsewhere.
    pub fn advance_switch(
        &mut self,
        thread: &Stopped,
        now: Registers,
        is_wanted: bool,
        hooks: &mut Hooks,
    ) -> bool {
        let tid = thread.tid();
        let Some(&(address, stage)) = self.switches.get(&tid).filter(|(at, _)| *at == now.ip())
        else {
            return false;
        };
        // The thread has just come back from a call, so it is as if it made another from that place.
        let call = |hook, argument| {
            now.call(tid, hooks.address_of(hook)?, [argument, 0, 0, 0], now.sp(), address)
        };
        let next = match stage {
            Switch::Returning if is_wanted => {
                call(Hook::DropsGil, 0).map(|()| Switch::DroppingGil(now))
            }
            Switch::Returning => None,
            Switch::DroppingGil(saved) => {
                let retake = Hook::Python(PythonFunction::RetakeGil);
                call(retake, now.result() as u64).map(|()| Switch::RetakingGil(saved))
            }
            Switch::RetakingGil(saved) => {
                thread.set_registers(saved);
                None
            }
        };
        match next {
            Some(next) => _ = self.switches.insert(tid, (address, next)),
            None => {
                self.switches.remove(&tid);
                hooks.breakpoints.clear(thread, address);
            }
        }
        next.is_some() || matches!(stage, Switch::RetakingGil(_))
    }
}
