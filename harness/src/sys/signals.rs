//! Signals as plain numbers, and the state that a program inherits across `exec`.

use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::OnceLock;

use nix::libc;
use nix::unistd::{Pid, getpid};
use serde::{Deserialize, Serialize};

use super::arch::{self, Syscall, syscall};
use super::proc;

const MASK_SIZE: usize = size_of::<u64>();

/// The bit of a signal in the kernel's masks.
pub fn bit(signal: i32) -> u64 {
    1 << (signal - 1)
}

/// Ignores a signal, or restores its default action. glibc's own call refuses two of the signals.
pub fn set_ignored(signal: i32, is_ignored: bool) {
    let action = arch::signal_action(if is_ignored { libc::SIG_IGN } else { libc::SIG_DFL });
    // SAFETY: `action` has the kernel's layout, and names no handler, so no code runs on the signal.
    unsafe {
        syscall(Syscall::rt_sigaction, [signal as usize, action.as_ptr() as usize, 0, MASK_SIZE])
    };
}

/// Sets the signals that this thread blocks, and returns those that it blocked before.
pub fn swap_blocked(mask: u64) -> u64 {
    let mut old = 0u64;
    // SAFETY: each pointer is to a live mask of the size given.
    unsafe {
        syscall(
            Syscall::rt_sigprocmask,
            [
                libc::SIG_SETMASK as usize,
                &raw const mask as usize,
                &raw mut old as usize,
                MASK_SIZE,
            ],
        )
    };
    old
}

/// Has a signal take its default action on this process now, as one that stops or ends it.
pub fn raise_default(signal: i32) {
    set_ignored(signal, false);
    let blocked = swap_blocked(!bit(signal));
    send(getpid(), None, signal);
    swap_blocked(blocked);
}

/// Signals the main thread of a process, which is the one that runs Python's handlers.
pub fn send_to_main_thread(pid: Pid, signal: i32) {
    super::ptrace::signal_thread(pid, signal);
}

/// Signals a process through its pidfd, which cannot come to name another process. Some sandboxes
/// have no pidfds, and there the id serves.
pub fn send(pid: Pid, pidfd: Option<OwnedFd>, signal: i32) {
    // SAFETY: `kill` takes no pointer, and the other call's `siginfo_t` may be null.
    unsafe {
        match pidfd {
            Some(pidfd) => {
                syscall(Syscall::pidfd_send_signal, [pidfd.as_raw_fd() as usize, signal as usize]);
            }
            None => _ = libc::kill(pid.as_raw(), signal),
        }
    }
}

/// The state that a program is started with, besides its arguments, variables and open files.
/// The default has every signal at its default action.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Inherited {
    pub ignored: u64,
    pub blocked: u64,
    /// For standard input, output and error.
    pub closed: [bool; 3],
}

/// Rust's runtime ignores SIGPIPE and reopens closed standard streams before `main`, so a
/// constructor looks at both first.
static BEFORE_MAIN: OnceLock<(bool, [bool; 3])> = OnceLock::new();

// SAFETY: the loader calls each function in `.init_array` once, and this one only reads state.
#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = look_before_main;

extern "C" fn look_before_main() {
    let mut action = arch::signal_action(libc::SIG_DFL);
    // SAFETY: `action` has the kernel's layout, and `F_GETFD` takes no pointer.
    let closed = unsafe {
        libc::syscall(Syscall::rt_sigaction as _, libc::SIGPIPE, 0usize, &mut action, MASK_SIZE);
        [0, 1, 2].map(|descriptor| libc::fcntl(descriptor, libc::F_GETFD) < 0)
    };
    BEFORE_MAIN.get_or_init(|| (action[0] == libc::SIG_IGN, closed));
}

impl Inherited {
    /// What this program was started with. Call this before any signal is handled or blocked.
    pub fn by_this_program() -> Inherited {
        let (ignores_sigpipe, closed) = BEFORE_MAIN.get().copied().unwrap_or_default();
        let status = proc::status(getpid());
        let (ignored, blocked) = status.map_or((0, 0), |status| (status.sigign, status.sigblk));
        let set_by_runtime = if ignores_sigpipe { 0 } else { bit(libc::SIGPIPE) };
        Inherited { ignored: ignored & !set_by_runtime, blocked, closed }
    }

    /// Replaces this process by a program that starts in this state. Returns only on an error.
    pub fn exec(self, command: &mut Command) -> std::io::Error {
        let restore = move || {
            self.restore();
            Ok(())
        };
        // SAFETY: `restore` only makes system calls.
        unsafe { command.pre_exec(restore) }.exec()
    }

    /// This never touches `errno`.
    pub(super) fn restore(&self) {
        for signal in 1..=u64::BITS as i32 {
            set_ignored(signal, self.ignored & bit(signal) != 0);
        }
        for (descriptor, _) in (0..).zip(self.closed).filter(|(_, is_closed)| *is_closed) {
            // SAFETY: no Rust value owns a standard stream, and `exec` follows.
            unsafe { syscall(Syscall::close, [descriptor]) };
        }
        swap_blocked(self.blocked);
    }
}
