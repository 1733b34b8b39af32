//! Undoes what tracing does to a thread that is waiting in a system call.
//!
//! The kernel discards a signal that a process ignores, such as SIGCHLD, unless the process is
//! traced: then the signal wakes a thread. So does the tracer's own interrupt. Most calls then
//! restart by themselves. Those here would fail with EINTR, or return after part of their bytes.
//! Where [`Registers`] cannot tell which call has ended so, its result stands.

use std::collections::HashMap;
use std::os::unix::fs::FileTypeExt;
use std::time::{Duration, Instant};

use nix::libc;
use nix::unistd::Pid;

use crate::sys::arch::{RESTART, Registers, Syscall};
use crate::sys::calls::row::{AfterStop, Row, Timeout};
use crate::sys::ptrace::{self, Stop, Stopped};
use crate::sys::{RemoteCall, proc};

const INTERRUPTED: i64 = -libc::EINTR as i64;
/// The kernel's `ERESTARTSYS`, which an interrupted read or write returns to it.
const RESTART_TRANSFER: i64 = -512;

/// How long a call waits, and what it returns after that long.
#[derive(Clone, Copy)]
enum Limit {
    Unlimited,
    Timeout(Duration, i64),
}

/// A wait with a timeout that was restarted. Each restart gives it the whole timeout again, so the
/// tracer ends it, one timeout after its first interruption.
struct TimedWait {
    call: Registers,
    deadline: Instant,
    result: i64,
    was_interrupted: bool,
}

#[derive(Default)]
pub struct Restarter {
    waits: HashMap<Pid, TimedWait>,
    /// For each thread that is moving the rest of its bytes, the registers that it first returned with.
    transfers: HashMap<Pid, Registers>,
}

impl Restarter {
    pub fn forget(&mut self, tid: Pid) {
        self.waits.remove(&tid);
        self.transfers.remove(&tid);
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        self.waits.values().filter(|wait| !wait.was_interrupted).map(|wait| wait.deadline).min()
    }

    pub fn interrupt_overdue(&mut self) {
        for (&tid, wait) in &mut self.waits {
            if !wait.was_interrupted && wait.deadline <= Instant::now() {
                wait.was_interrupted = true;
                ptrace::interrupt(tid);
            }
        }
    }

    /// Call this at every stop of every thread.
    pub fn on_stop(&mut self, thread: &mut Stopped) {
        let tid = thread.tid();
        match (thread.stop(), thread.registers()) {
            (Stop::Event(_), _) | (_, None) => self.forget(tid),
            (Stop::Syscall, Some(registers)) if registers.is_entering_syscall(tid) => {
                self.on_entry(tid, registers)
            }
            (_, Some(registers)) => self.on_return(thread, registers),
        }
        if self.waits.contains_key(&tid) || self.transfers.contains_key(&tid) {
            thread.follow_syscalls();
        }
    }

    fn on_entry(&mut self, tid: Pid, entered: Registers) {
        let place = |call: &Registers| (call.syscall(), call.ip(), call.sp());
        match self.waits.get_mut(&tid) {
            // This stop may have taken the place of an interrupt.
            Some(wait) if place(&wait.call) == place(&entered) => wait.was_interrupted = false,
            // A handler has run, and so the wait has ended with EINTR.
            Some(_) => self.forget(tid),
            None => {}
        }
    }

    fn on_return(&mut self, thread: &mut Stopped, mut registers: Registers) {
        let (tid, stop) = (thread.tid(), thread.stop());
        if let Some(first) = self.transfers.remove(&tid) {
            let more = if stop == Stop::Syscall { registers.result() } else { RESTART };
            registers = first.with_result(first.result() + more.max(0));
            thread.set_registers(registers);
            if more <= 0 && ![INTERRUPTED, RESTART, RESTART_TRANSFER].contains(&more) {
                return;
            }
        }
        let has_failed = registers.result() == INTERRUPTED;
        let is_short = is_short_transfer(&registers);
        match stop {
            // With no tracer too, these calls end when job control stops their process.
            Stop::Suspended(_) => {
                let is_ours = registers.result() == RESTART && may_fail_with_eintr(&registers);
                let result = if is_ours { INTERRUPTED } else { registers.result() };
                if is_ours || has_failed || is_short {
                    thread.set_registers(registers.with_result(result).outside_syscall());
                }
                self.forget(tid);
            }
            // The kernel restarts a call only from this kind of stop. A handler would have run first.
            Stop::Paused if has_failed => _ = self.restart(thread, registers),
            Stop::Paused if is_short && is_stream(thread, &registers) => {
                let [descriptor, buffer, length, rest @ ..] = registers.syscall_arguments();
                let done = registers.result() as u64;
                let remainder =
                    [descriptor, buffer + done, length - done, rest[0], rest[1], rest[2]];
                thread.set_registers(
                    registers.with_syscall_arguments(remainder).with_result(RESTART),
                );
                self.transfers.insert(tid, registers);
            }
            Stop::Signal(_) | Stop::Syscall if has_failed || is_short => _ = ptrace::interrupt(tid),
            Stop::Syscall => self.forget(tid),
            Stop::Paused | Stop::Signal(_) | Stop::Event(_) => {}
        }
    }

    fn restart(&mut self, thread: &mut Stopped, call: Registers) -> Option<()> {
        let tid = thread.tid();
        if !self.waits.contains_key(&tid)
            && let Limit::Timeout(timeout, result) = limit_of(thread, &call)?
            && let Some(deadline) = Instant::now().checked_add(timeout)
        {
            self.waits.insert(tid, TimedWait { call, deadline, result, was_interrupted: false });
        }
        let is_over = self.waits.get(&tid).is_some_and(|wait| wait.deadline <= Instant::now());
        let result = if is_over { self.waits.remove(&tid)?.result } else { RESTART };
        thread.set_registers(call.with_result(result));
        Some(())
    }
}

/// For a call that may fail with EINTR even where no handler runs: its time limit, and its result
/// once that is up.
fn timeout_of(call: &Registers) -> Option<(Timeout, i32)> {
    match Row::of(call.syscall()?)?.after_stop? {
        AfterStop::Fails(timeout, result) => Some((timeout, result)),
        AfterStop::Resumes => None,
    }
}

pub fn may_fail_with_eintr(call: &Registers) -> bool {
    timeout_of(call).is_some()
}

/// `None` for a call that is not to be restarted.
fn limit_of(thread: &mut Stopped, call: &Registers) -> Option<Limit> {
    /// Of `io_uring_enter`'s flags, the one for a timeout, and then those that make it another kind.
    const EXTENDED: u64 = 1 << 3;
    const ABSOLUTE_OR_REGISTERED: u64 = 3 << 5;
    let (tid, arguments, (timeout, result)) =
        (thread.tid(), call.syscall_arguments(), timeout_of(call)?);
    let after = |time: Duration| Limit::Timeout(time, result.into());
    let timespec = |address: u64| {
        if address == 0 {
            return Some(Limit::Unlimited);
        }
        let (seconds, nanoseconds) = (proc::word(tid, address)?, proc::word(tid, address + 8)?);
        Some(after(Duration::new(seconds, nanoseconds as u32 % 1_000_000_000)))
    };
    match timeout {
        Timeout::Milliseconds(index) if timeout.is_set(arguments) => {
            Some(after(Duration::from_millis(arguments[index] as i32 as u64)))
        }
        Timeout::Timespec(index) => timespec(arguments[index]),
        Timeout::IoUring if arguments[3] & (EXTENDED | ABSOLUTE_OR_REGISTERED) == EXTENDED => {
            timespec(proc::word(tid, arguments[4] + 16)?)
        }
        Timeout::None | Timeout::Milliseconds(_) | Timeout::IoUring => Some(Limit::Unlimited),
        Timeout::SocketOption(option) => {
            let remote = RemoteCall::new(thread)?;
            let [seconds, microseconds] = remote.socket_option(arguments[0], option)?;
            let time = Duration::from_secs(seconds) + Duration::from_micros(microseconds);
            (!time.is_zero()).then(|| after(time))
        }
    }
}

/// Whether a call that waits until all of its bytes have moved has returned after only some.
fn is_short_transfer(call: &Registers) -> bool {
    let [_, _, length, flags, ..] = call.syscall_arguments();
    let moves_all = match call.syscall() {
        Some(Syscall::write | Syscall::sendto) => true,
        Some(Syscall::recvfrom) => {
            flags as i32 & (libc::MSG_WAITALL | libc::MSG_PEEK) == libc::MSG_WAITALL
        }
        _ => false,
    };
    moves_all && (1..length as i64).contains(&call.result())
}

/// Whether a transfer is on a pipe, a terminal or a stream socket, where the rest can follow.
fn is_stream(thread: &mut Stopped, call: &Registers) -> bool {
    let descriptor = call.syscall_arguments()[0];
    let file = std::path::PathBuf::from(format!("/proc/{}/fd/{descriptor}", thread.tid()));
    match file.metadata().map(|facts| facts.file_type()) {
        Ok(kind) if kind.is_socket() => {
            let kind = RemoteCall::new(thread)
                .and_then(|remote| remote.socket_option(descriptor, libc::SO_TYPE));
            kind == Some([libc::SOCK_STREAM as u64, 0])
        }
        Ok(kind) => {
            kind.is_fifo() || file.read_link().is_ok_and(|path| path.starts_with("/dev/pts"))
        }
        Err(_) => false,
    }
}
