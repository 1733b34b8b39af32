//! Who could end a wait: only the process itself, only our tree of processes, or anyone.

use std::os::unix::fs::DirEntryExt;

use nix::libc;
use nix::sys::socket::{getsockopt, sockopt};
use nix::unistd::{Pid, getpid};
use procfs::process::MMapPath;
use rustix::process::PidfdGetfdFlags;

use super::waits::{Thread, Wait, is_private};
use crate::sys::arch::Syscall;
use crate::sys::ptrace::Stopped;
use crate::sys::signals::bit;
use crate::sys::{RemoteCall, proc};

/// Whether only another thread of its own process can end this thread's wait.
pub fn only_itself(thread: &Thread) -> bool {
    match thread.wait {
        Wait::Futex { address, private } => private || is_private(thread.tid, address),
        _ => false,
    }
}

/// Whether only a process of `tree` can end this thread's wait. `outside` names the pipes that the
/// tree was started with, as `/proc` does.
pub fn only_tree(pid: Pid, thread: &Thread, tree: &[Pid], outside: &[String]) -> bool {
    match &thread.wait {
        Wait::Futex { address, .. } => only_itself(thread) || is_nameless(thread.tid, *address),
        Wait::Child(_) => true,
        Wait::Files(all) => {
            !all.is_empty() && all.iter().all(|&fd| is_inside(pid, fd, tree, outside))
        }
        _ => false,
    }
}

/// Whether shared memory has no name by which an outsider could have opened it.
fn is_nameless(tid: Pid, address: u64) -> bool {
    let maps = proc::maps(tid);
    let Some(map) = proc::mapping_at(&maps, address) else {
        return false;
    };
    // `sem_open` maps a temporary file and links it to the real name, so even a semaphore that
    // has a name shows as deleted.
    let mut named = std::fs::read_dir("/dev/shm").into_iter().flatten().flatten();
    matches!(&map.pathname, MMapPath::Path(path) if path.to_string_lossy().ends_with(" (deleted)"))
        && !named.any(|entry| entry.ino() == map.inode)
}

/// Whether a descriptor is a pipe or a socket pair that was made within the tree.
fn is_inside(pid: Pid, descriptor: i32, tree: &[Pid], outside: &[String]) -> bool {
    let Some(target) = proc::target(pid, descriptor) else {
        return false;
    };

    if target.starts_with("pipe:") {
        return !outside.contains(&target) && !proc::targets(getpid()).any(|own| own == target);
    }
    let peer = || {
        let pidfd = crate::sys::pidfd(pid)?;
        let socket =
            rustix::process::pidfd_getfd(pidfd, descriptor, PidfdGetfdFlags::empty()).ok()?;
        let limits = [
            getsockopt(&socket, sockopt::ReceiveTimeout).ok()?,
            getsockopt(&socket, sockopt::SendTimeout).ok()?,
        ];
        let untimed = limits.iter().all(|limit| limit.tv_sec() == 0 && limit.tv_usec() == 0);
        let connected = !getsockopt(&socket, sockopt::AcceptConn).ok()?;
        let peer = getsockopt(&socket, sockopt::PeerCredentials).ok()?.pid();
        (untimed && connected).then_some(Pid::from_raw(peer))
    };
    target.starts_with("socket:") && peer().is_some_and(|peer| tree.contains(&peer))
}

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

/// Asks a paused thread whether an alarm is set. `None` if it cannot be asked.
///
/// The timers that count CPU time need no asking: a sleeping process uses none.
pub fn alarm_is_set(thread: &mut Stopped) -> Option<bool> {
    let remote = RemoteCall::new(thread)?;
    let answer = remote.spare_stack();
    remote.syscall(Syscall::Getitimer, [libc::ITIMER_REAL as u64, answer, 0, 0, 0, 0])?;
    let timer = proc::memory(remote.tid(), answer, size_of::<libc::itimerval>());
    Some(timer.is_empty() || timer.iter().any(|&byte| byte != 0))
}

/// Whether a signal waits to be delivered to a thread.
pub fn signal_is_pending(tid: Pid) -> bool {
    proc::status(tid).is_none_or(|status| (status.sigpnd | status.shdpnd) & !status.sigblk != 0)
}

/// Whether a process handles a signal that programs send each other to say something.
pub fn takes_messages(pid: Pid) -> bool {
    let caught = proc::status(pid).map_or(0, |status| status.sigcgt);
    // LLVM handles these along with every fatal signal, down to SIGXCPU, and only to clean up.
    let user =
        caught & (bit(libc::SIGUSR1) | bit(libc::SIGUSR2)) != 0 && caught & bit(libc::SIGXCPU) == 0;
    user || caught >> (libc::SIGRTMIN() - 1) != 0
}
