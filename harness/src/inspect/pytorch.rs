//! What the threads of a distributed PyTorch job wait for.

use std::time::Duration;

use nix::unistd::Pid;

use super::evidence;
use super::stack::AddressSpace;
use super::waits::{self, Thread, Wait};
use crate::model::PythonFrame;
use crate::sys::proc;

/// A time limit with less than this left may be one that the program means to outlive. The
/// backend's own are from 5 to 30 minutes.
const LONG_LIMIT: Duration = Duration::from_secs(120);

/// The threads that watch NCCL's time limits.
const WATCHDOGS: [&str; 2] = ["pt_nccl_watchdg", "pt_nccl_heartbt"];
/// The functions of helper threads that wake by themselves, each with the end of its file's path.
const HELPERS: [(&str, &str); 5] = [
    ("/torch/distributed/elastic/rendezvous/utils.py", "_run"),
    ("/torch/distributed/elastic/multiprocessing/tail_log.py", "tail_logfile"),
    ("/torch/distributed/elastic/timer/file_based_local_timer.py", "_watchdog_loop"),
    ("/torch/_inductor/compile_worker/utils.py", "run"),
    ("/torch/_inductor/compile_worker/timer.py", "check"),
];
/// The functions that wait for a DataLoader's next job, and wait again when their time is up.
const LOADER_LOOPS: [(&str, &str); 2] = [
    ("/torch/utils/data/_utils/worker.py", "_worker_loop"),
    ("/torch/utils/data/_utils/pin_memory.py", "do_one_step"),
];

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    /// It wakes by itself, and then wakes no one else.
    Helper,
    /// The main thread of `torchrun`, which looks whether its children have ended.
    Launcher,
    /// The thread of Gloo or of the store that serves the connections between the ranks.
    EventLoop,
    /// When its time is up, it only waits again.
    Loader,
    /// It waits for other ranks, with the backend's long time limit.
    AwaitsRanks,
}

/// Whether a thread is a [`Role::Helper`] by its name alone, and so also while it is awake.
pub fn is_watchdog(thread: &Thread) -> bool {
    WATCHDOGS.contains(&&*thread.name)
}

pub fn is_launcher(pid: Pid) -> bool {
    !proc::children(pid).is_empty() && has_frame(pid, is_launchers_loop)
}

fn is_launchers_loop(frame: &PythonFrame) -> bool {
    frame.is("/torch/distributed/elastic/agent/server/api.py", "_invoke_run")
}

fn has_frame(tid: Pid, is_wanted: fn(&PythonFrame) -> bool) -> bool {
    evidence::python_frames(&[tid]).iter().flat_map(|(_, frames)| frames).any(is_wanted)
}

/// `frames` are the thread's in Python, and `space` is its process's.
pub fn role_of(thread: &Thread, frames: &[PythonFrame], space: &AddressSpace) -> Option<Role> {
    let caller = frames.iter().find(|frame| !frame.is_standard());
    let is_in = |all: &[(&str, &str)]| {
        caller.is_some_and(|frame| all.iter().any(|(file, function)| frame.is(file, function)))
    };
    let is_timed = matches!(thread.wait, Wait::Timed(_) | Wait::Polling);
    let is_in_torch =
        || space.caller_of_sleeper(thread.tid).is_some_and(|frame| frame.is_in("libtorch"));
    if is_in(&HELPERS) {
        Some(Role::Helper)
    } else if caller.is_some_and(is_launchers_loop) {
        Some(Role::Launcher)
    } else if is_timed && is_in(&LOADER_LOOPS) {
        Some(Role::Loader)
    } else if frames.is_empty() && matches!(thread.wait, Wait::Polling | Wait::Files(_)) {
        is_in_torch().then_some(Role::EventLoop)
    } else {
        let is_long = is_timed && waits::time_left(thread.tid) > Some(LONG_LIMIT);
        (is_long && !may_await_outsider(thread, frames) && is_in_torch())
            .then_some(Role::AwaitsRanks)
    }
}

/// A rank that has yet to start may still connect to the store, and so may any client of a store of the user's own.
fn may_await_outsider(thread: &Thread, frames: &[PythonFrame]) -> bool {
    let is_in_backend = frames.first().is_some_and(|it| it.file.contains("/torch/distributed/"));
    frames.iter().any(|frame| frame.function == "init_process_group")
        || thread.wait == Wait::Polling && !is_in_backend
}

/// Whether a thread is in a call of `torch.distributed`, which waits for the other ranks.
pub fn is_in_collective(tid: Pid) -> bool {
    has_frame(tid, is_collective)
}

pub fn is_collective(frame: &PythonFrame) -> bool {
    frame.file.ends_with("/torch/distributed/distributed_c10d.py")
}

/// Whether the call of a stopped thread may be that of PyTorch's store. Its libuv makes an io_uring, and only watches sockets with it.
pub fn is_stores_call(tid: Pid) -> bool {
    AddressSpace::of(tid).caller_of_sleeper(tid).is_some_and(|frame| frame.is_in("libtorch_cpu"))
}
