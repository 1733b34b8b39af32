//! The handlers by which a signal from another program could wake a process.

use std::collections::HashMap;

use nix::libc::{
    self, SIGHUP, SIGINT, SIGPWR, SIGQUIT, SIGSYS, SIGTERM, SIGUSR1, SIGUSR2, SIGXCPU, SIGXFSZ,
};
use nix::unistd::Pid;

use crate::model::is_python;
use crate::sys::signals::bit;
use crate::sys::{RemoteCall, proc};

/// The signals that programs send each other to say something, beside the real-time ones.
const MESSAGES: [i32; 3] = [SIGUSR1, SIGUSR2, SIGPWR];
const REQUESTS_TO_END: [i32; 5] = [SIGTERM, SIGHUP, SIGINT, SIGQUIT, SIGXCPU];
/// LLVM handles these, among others, and only to clean up or to print.
const OF_LLVM: [i32; 9] =
    [SIGUSR1, SIGUSR2, SIGTERM, SIGHUP, SIGINT, SIGQUIT, SIGXCPU, SIGXFSZ, SIGSYS];

fn mask(signals: &[i32]) -> u64 {
    signals.iter().map(|&signal| bit(signal)).sum()
}

fn caught(pid: Pid) -> u64 {
    proc::status(pid).map_or(0, |status| status.sigcgt)
}

/// Whether a process handles all that LLVM does. Its program may have replaced some of the handlers.
pub fn may_have_llvms(pid: Pid) -> bool {
    // Python puts its own handler for SIGINT back in some programs, and the default in others.
    let signs = mask(&OF_LLVM) & !bit(SIGINT);
    caught(pid) & signs == signs
}

/// Whose the handlers of some processes are. Until that is asked, those that may be LLVM's are taken to be.
#[derive(Default)]
pub struct Handlers {
    /// For a process that [`may_have_llvms`], the signals whose handlers are not shown to be LLVM's.
    programs_own: HashMap<Pid, u64>,
}

impl Handlers {
    /// Asks a borrowed thread of the process. With none, no handler is shown to be LLVM's.
    pub fn learn(&mut self, pid: Pid, remote: Option<&RemoteCall>) {
        let llvms = remote.and_then(signals_of_llvm).unwrap_or(0);
        self.programs_own.insert(pid, !llvms);
    }

    /// The signals that could wake a process. A fork has the handlers of its parent.
    fn heard(&self, pid: Pid) -> u64 {
        let mut wakers =
            u64::MAX << (libc::SIGRTMIN() - 1) | mask(&MESSAGES) | mask(&REQUESTS_TO_END);
        if may_have_llvms(pid) {
            wakers &= self.programs_own.get(&pid).copied().unwrap_or(!mask(&OF_LLVM));
        }
        caught(pid) & wakers
    }

    /// Whether a process handles a signal that programs send each other to say something.
    pub fn takes_messages(&self, pid: Pid) -> bool {
        self.heard(pid) & !mask(&REQUESTS_TO_END) != 0
    }

    /// Whether a process has set such a handler itself, and did not only inherit it.
    pub fn expects_messages(&self, pid: Pid) -> bool {
        let parent = proc::parent(pid).filter(|_| proc::is_fork(pid));
        let inherited = parent.map_or(0, |parent| self.heard(parent));
        self.heard(pid) & !inherited & !mask(&REQUESTS_TO_END) != 0
    }

    /// Whether a program handles a request to end, as a server does that waits for one.
    pub fn expects_request_to_end(&self, pid: Pid) -> bool {
        let requests = self.heard(pid) & mask(&REQUESTS_TO_END);
        // Every Python handles SIGINT, to raise `KeyboardInterrupt`.
        let runs_python = || {
            let maps = proc::read(pid, "maps").unwrap_or_default();
            maps.lines().filter_map(|line| line.rsplit('/').next()).any(is_python)
        };
        !proc::is_fork(pid) && requests != 0 && !(requests == bit(SIGINT) && runs_python())
    }
}

/// LLVM's handler for fatal signals runs once, and its other handlers lie in the same library.
fn signals_of_llvm(remote: &RemoteCall) -> Option<u64> {
    let once = (libc::SA_RESETHAND | libc::SA_NODEFER) as u32 as u64;
    let (fatal, _) = remote.signal_handler(SIGSYS).filter(|(_, flags)| flags & once == once)?;
    let maps = proc::maps(remote.tid());
    let (start, end) = proc::mapping_at(&maps, fatal)?.address;
    let is_llvms = |&signal: &i32| {
        remote.signal_handler(signal).is_some_and(|(handler, _)| (start..end).contains(&handler))
    };
    Some(OF_LLVM.into_iter().filter(is_llvms).map(bit).sum())
}
