//! The pools of worker processes in Python: `multiprocessing.Pool`, `ProcessPoolExecutor` and loky.

use nix::unistd::Pid;

use super::python::Python;
use super::stack::AddressSpace;
use crate::model::PythonFrame;
use crate::sys::proc;

const POOL: &str = "/multiprocessing/pool.py";
const LOKY: &str = "/loky/process_executor.py";
const EXECUTORS: [&str; 2] = ["/concurrent/futures/process.py", LOKY];

/// How many jobs the pools of a process have yet to finish. A `Pool` counts a `map` as one.
pub fn unfinished_jobs(pid: Pid) -> u64 {
    let Some(mut python) = Python::find(&AddressSpace::of(pid)) else { return 0 };
    let manages_executor = |frame: &PythonFrame| EXECUTORS.iter().any(|file| frame.is(file, "run"));
    // The second is the executor of Python 3.8.
    let has_jobs_as_third_argument = |frame: &PythonFrame| {
        frame.is(POOL, "_handle_results") || frame.is(EXECUTORS[0], "_queue_management_worker")
    };
    let of_thread = |tid: Pid| {
        let jobs = match python.find_argument(tid, 0, manages_executor) {
            Some(manager) => python.objects.attribute(manager, "pending_work_items")?,
            None => python.find_argument(tid, 2, has_jobs_as_third_argument)?,
        };
        python.objects.length_of_dict(jobs)
    };
    // A fork's main thread may have the frames of such a thread of its parent.
    proc::threads(pid).into_iter().skip(1).filter_map(of_thread).sum()
}

/// Whether a thread is a pool's worker with no job. `None` for any other thread.
pub fn is_idle_worker(frames: &[PythonFrame]) -> Option<bool> {
    let is_loop = |frame: &PythonFrame| {
        frame.is(POOL, "worker") || EXECUTORS.iter().any(|file| frame.is(file, "_process_worker"))
    };
    let called = &frames[..frames.iter().position(is_loop)?];
    Some(called.last()?.file.ends_with("/queues.py"))
}

/// Whether a worker of loky is past its last job, and only waits for leave to exit.
pub fn awaits_leave_to_exit(frames: &[PythonFrame]) -> bool {
    let caller = frames.iter().find(|frame| !frame.file.ends_with("/synchronize.py"));
    caller.is_some_and(|frame| frame.is(LOKY, "_process_worker"))
}

/// Whether a process only cleans up after others, and ends when they have.
pub fn is_resource_tracker(pid: Pid) -> bool {
    proc::read(pid, "cmdline").is_some_and(|words| words.contains("resource_tracker import main"))
}

/// Whether a process is one of the helpers that libraries keep until the interpreter exits.
pub fn is_kept_helper(pid: Pid) -> bool {
    const COMMANDS: [&str; 4] = [
        "loky.backend.popen_loky_posix",
        "torch_shm_manager",
        "_inductor/compile_worker",
        "_inductor.compile_worker",
    ];
    let words = proc::read(pid, "cmdline").unwrap_or_default();
    is_resource_tracker(pid) || COMMANDS.iter().any(|part| words.contains(part))
}
