//! Linux, as the rest of forkcheck sees it: `/proc`, ptrace, signals and files.
#![allow(unsafe_code)]

pub mod arch;
pub mod breakpoints;
pub mod calls;
pub mod descriptors;
pub mod files;
mod gate;
pub mod glibc;
pub mod interrupt;
mod machine;
pub mod mapped_file;
pub mod missed;
pub mod mounts;
pub mod proc;
pub mod ptrace;
mod remote_call;
mod seccomp;
pub mod signals;
pub mod sockets;
#[cfg(test)]
mod tests;
pub mod visit;

use std::fmt;
use std::os::fd::{AsFd, AsRawFd};
use std::time::Duration;

use nix::errno::Errno;
use nix::libc;
use nix::poll::{PollFd, ppoll};
use nix::sys::signal::Signal;
use nix::unistd::{ForkResult, Pid};
use serde::{Deserialize, Serialize};

pub use gate::{Gate, Surroundings};
pub use machine::{host_name, how_to_allow_ptrace, this_machine};
pub use remote_call::RemoteCall;
pub use seccomp::{Filter, can_filter};

/// The running program. The link holds even if a build replaces the file.
pub const THIS_PROGRAM: &str = "/proc/self/exe";

/// Forks. The parent gets the child's id.
pub fn fork() -> nix::Result<Option<Pid>> {
    // SAFETY: an agent has one thread of its own; what the subject's threads
    // leave behind in the child is the very thing under test, in a process that the keeper bounds.
    Ok(match unsafe { nix::unistd::fork() }? {
        ForkResult::Parent { child } => Some(child),
        ForkResult::Child => None,
    })
}

/// `_exit`: leaves with no exit handlers and no destructors.
pub fn exit_now(code: i32) -> ! {
    // SAFETY: `_exit` has no preconditions.
    unsafe { libc::_exit(code) }
}

/// How a process ended.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Status {
    Exited(i32),
    Killed(i32),
}

impl Status {
    pub fn from_wait(status: i32) -> Status {
        match libc::WIFSIGNALED(status) {
            true => Status::Killed(libc::WTERMSIG(status)),
            false => Status::Exited(libc::WEXITSTATUS(status)),
        }
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Status::Exited(code) => write!(f, "exited with status {code}"),
            Status::Killed(signal) => match Signal::try_from(signal) {
                Ok(signal) => write!(f, "was ended by {signal}"),
                Err(_) => write!(f, "was ended by SIGRTMIN{:+}", signal - libc::SIGRTMIN()),
            },
        }
    }
}

/// What a child or a tracee has to report.
pub enum News {
    Ended(Pid, Status),
    Stopped(ptrace::Stopped),
    /// Job control has stopped an untraced child with this signal, or has continued it.
    JobControl(Pid, Option<i32>),
    Nothing,
    /// There is no child and no tracee left.
    NoOne,
}

/// Takes one report, and never blocks. `is_tracing` says whether the children are traced.
pub fn news(is_tracing: bool) -> News {
    let job_control = if is_tracing { 0 } else { libc::WUNTRACED | libc::WCONTINUED };
    let mut status = 0;
    // SAFETY: `status` is a live integer.
    let pid = unsafe { libc::waitpid(-1, &mut status, libc::WNOHANG | libc::__WALL | job_control) };
    match Errno::result(pid).map(Pid::from_raw) {
        Err(Errno::ECHILD) => News::NoOne,
        Err(_) => News::Nothing,
        Ok(pid) if pid.as_raw() == 0 => News::Nothing,
        Ok(pid) if libc::WIFCONTINUED(status) => News::JobControl(pid, None),
        Ok(pid) if !libc::WIFSTOPPED(status) => News::Ended(pid, Status::from_wait(status)),
        Ok(tid) if is_tracing => News::Stopped(ptrace::Stopped::reported(tid, status >> 8)),
        Ok(pid) => News::JobControl(pid, Some(libc::WSTOPSIG(status))),
    }
}

/// Sleeps until a descriptor is ready, a signal is handled, or the time is up. Returns which are ready.
pub fn poll(descriptors: &mut [PollFd], limit: Duration) -> std::io::Result<Vec<bool>> {
    match ppoll(descriptors, Some(limit.into()), None) {
        Ok(_) | Err(Errno::EINTR) => {}
        Err(error) => return Err(error.into()),
    }
    Ok(descriptors.iter().map(|descriptor| descriptor.any().unwrap_or(true)).collect())
}

/// Closes the descriptors above standard error that this program inherited, except those to `keep`.
pub fn close_inherited(keep: impl Fn(i32) -> bool) {
    for descriptor in Vec::from_iter(proc::descriptors(nix::unistd::getpid())) {
        // SAFETY: each descriptor that a Rust value owns is close-on-exec, and so is left alone.
        unsafe {
            if descriptor > 2 && libc::fcntl(descriptor, libc::F_GETFD) == 0 && !keep(descriptor) {
                libc::close(descriptor);
            }
        }
    }
}

/// How a process ended that someone else has reaped. Linux keeps that from 6.15 on.
pub fn status_of_reaped(pidfd: impl AsFd) -> Option<Status> {
    const PIDFD_GET_INFO: u32 = 0xc040_ff0b;
    const PIDFD_INFO_EXIT: u32 = 1 << 3;
    // `struct pidfd_info`, as 32-bit words: the mask comes first and the status last.
    let mut info = [0u32; 16];
    info[0] = PIDFD_INFO_EXIT;
    // SAFETY: the request carries the size, 64 bytes, and the kernel writes no more than that.
    let done = unsafe { libc::ioctl(pidfd.as_fd().as_raw_fd(), PIDFD_GET_INFO as _, &mut info) };
    (done == 0 && info[0] & PIDFD_INFO_EXIT != 0).then(|| Status::from_wait(info[15] as i32))
}

/// The C library and its version, such as `glibc 2.36`.
pub fn libc_version() -> Option<String> {
    let mut buffer = [0u8; 64];
    // SAFETY: `confstr` writes at most the length given.
    unsafe { libc::confstr(libc::_CS_GNU_LIBC_VERSION, buffer.as_mut_ptr().cast(), buffer.len()) };
    let version = std::ffi::CStr::from_bytes_until_nul(&buffer).ok()?.to_str().ok()?;
    (!version.is_empty()).then(|| version.to_owned())
}

/// A descriptor that names this very process, and is readable once it has ended.
pub fn pidfd(pid: Pid) -> Option<std::os::fd::OwnedFd> {
    let pid = rustix::process::Pid::from_raw(pid.as_raw())?;
    rustix::process::pidfd_open(pid, rustix::process::PidfdFlags::empty()).ok()
}

pub fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

/// What `EAGAIN` from `fork` means.
pub const PROCESS_LIMIT: &str =
    "the limit on processes and threads is too low (`ulimit -u`, or the container's)";

/// Names the limit behind an error of `fork`.
pub fn explain_limit(error: std::io::Error) -> std::io::Error {
    match error.raw_os_error() {
        Some(libc::EAGAIN) => std::io::Error::other(PROCESS_LIMIT),
        _ => error,
    }
}

/// Whether so many more threads can be alive at once. Threads count against the limit on processes.
pub fn can_start_threads(count: usize) -> bool {
    let gate = std::sync::RwLock::new(());
    std::thread::scope(|scope| {
        let _closed = gate.write();
        let start = || {
            std::thread::Builder::new()
                .stack_size(64 << 10)
                .spawn_scoped(scope, || drop(gate.read()))
        };
        (0..count).all(|_| start().is_ok())
    })
}

/// Sets a variable for all that we start from now on. There must be no other thread yet.
pub fn set_variable_while_alone(name: &str, value: &str) {
    assert_eq!(proc::threads(nix::unistd::getpid()).len(), 1);
    // SAFETY: no other thread can be reading the environment.
    unsafe { std::env::set_var(name, value) }
}
