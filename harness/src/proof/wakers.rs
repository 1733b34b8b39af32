//! The timers and pending signals that could end a wait.

use std::time::Duration;

use nix::libc;
use nix::unistd::Pid;

use crate::sys::arch::Syscall;
use crate::sys::signals::bit;
use crate::sys::{RemoteCall, proc};

/// Whether the kernel may yet signal a process unasked, for a reason other than `alarm`.
pub fn has_timer(pid: Pid) -> bool {
    let caught = proc::status(pid).map_or(u64::MAX, |status| status.sigcgt);
    let armed = match std::fs::read(format!("/proc/{pid}/timers")) {
        Ok(timers) => !timers.is_empty(),
        // Not every kernel lists timers. They mostly use SIGALRM or a real-time signal.
        Err(_) => caught & bit(libc::SIGALRM) != 0 || caught >> (libc::SIGRTMIN() - 1) != 0,
    };
    armed || caught & bit(libc::SIGIO) != 0
}

/// Whether a process handles SIGALRM, which is all that `/proc` shows of `alarm`.
pub fn handles_alarm(pid: Pid) -> bool {
    proc::status(pid).is_none_or(|status| status.sigcgt & bit(libc::SIGALRM) != 0)
}

/// Asks a borrowed thread how much time is left on its alarm, which is zero if none is set.
///
/// The timers that count CPU time need no asking: a sleeping process uses none.
pub fn alarm_left(remote: &RemoteCall) -> Option<Duration> {
    let answer = remote.spare_stack();
    remote.syscall(Syscall::getitimer, [libc::ITIMER_REAL as u64, answer, 0, 0, 0, 0])?;
    // The time that is left follows the interval.
    let word = |offset| proc::word(remote.tid(), answer + offset);
    Some(Duration::from_secs(word(16)?) + Duration::from_micros(word(24)?))
}

/// Asks a borrowed thread whether one of its sockets has a timeout for reads or writes.
pub fn socket_has_timeout(remote: &RemoteCall, socket: i32) -> bool {
    let limit = |option| remote.socket_option(socket as u64, option);
    [libc::SO_RCVTIMEO, libc::SO_SNDTIMEO].map(limit) != [Some([0, 0]); 2]
}

/// Whether a signal waits to be delivered to a thread.
pub fn signal_is_pending(tid: Pid) -> bool {
    proc::status(tid).is_none_or(|status| (status.sigpnd | status.shdpnd) & !status.sigblk != 0)
}
