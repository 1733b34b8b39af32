//! Brief tracing of a thread that is not ours, which must go on unharmed even if we are killed.
//!
//! No option is set that kills the thread or traces its children. A stop is seen and never taken,
//! so the kernel keeps a signal that the thread has stopped for.

use std::time::{Duration, Instant};

use nix::libc;
use nix::sys::ptrace::{self, Options};
use nix::unistd::Pid;

use super::arch::{RESTART, Registers};
use super::ptrace::{Stop, look_for_stop};

/// How long a thread gets to stop.
const PATIENCE: Duration = Duration::from_millis(50);

/// Stops a thread, and calls `look` while it stands still.
pub fn look<T: Send>(tid: Pid, look: impl FnOnce(Registers) -> T + Send) -> Option<T> {
    visit(tid, |stop| {
        let seen = Registers::read(tid).map(look);
        go_on(libc::PTRACE_DETACH, tid, stop);
        seen
    })
}

/// Shows `note` each system call that a sleeping thread is about to make, until that returns false
/// or the time is up.
pub fn follow(tid: Pid, limit: Duration, mut note: impl FnMut(&Registers) -> bool + Send) {
    let deadline = Instant::now() + limit;
    visit::<()>(tid, |mut stop| {
        loop {
            let goes_on = match (stop, Registers::read(tid)?) {
                (Stop::Syscall, call) if call.is_entering_syscall(tid) => note(&call),
                (Stop::Syscall | Stop::Paused, _) => true,
                _ => false,
            };
            go_on(if goes_on { libc::PTRACE_SYSCALL } else { libc::PTRACE_DETACH }, tid, stop);
            let left = deadline.checked_duration_since(Instant::now()).filter(|_| goes_on)?;
            stop = look_for_stop(tid, libc::WNOWAIT, left)?;
        }
    });
}

/// The tracer is a thread of its own, as its end lets go of a tracee that has not stopped in time.
fn visit<T: Send>(tid: Pid, at_first_stop: impl FnOnce(Stop) -> Option<T> + Send) -> Option<T> {
    let trace = || {
        ptrace::seize(tid, Options::PTRACE_O_TRACESYSGOOD)
            .and_then(|()| ptrace::interrupt(tid))
            .ok()?;
        let stop = look_for_stop(tid, libc::WNOWAIT, PATIENCE)?;
        // The thread may just have entered a call that fails when it is interrupted.
        let registers = Registers::read(tid)?;
        if stop == Stop::Paused
            && registers.syscall().is_some()
            && registers.result() == -libc::EINTR as i64
        {
            registers.with_result(RESTART).write(tid);
        }
        at_first_stop(stop)
    };
    std::thread::scope(|scope| {
        std::thread::Builder::new().spawn_scoped(scope, trace).ok()?.join().ok()?
    })
}

fn go_on(request: libc::c_uint, tid: Pid, stop: Stop) {
    let signal = if let Stop::Signal(signal) = stop { signal } else { 0 };
    // SAFETY: neither request takes a pointer.
    unsafe { libc::ptrace(request, tid.as_raw(), 0usize, signal as usize) };
}
