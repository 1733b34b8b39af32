//! Threads and processes of well-known libraries that may wake, and then wake no one else.

use nix::unistd::Pid;

use crate::model::PythonFrame;
use crate::sys::{proc, sockets};

/// The end of a file's path, and the function in it that such a thread runs.
const PASSIVE: [(&str, &str); 4] = [
    // Redraws progress bars.
    ("/tqdm/_monitor.py", "run"),
    // Hands a descriptor to a process that asks for it.
    ("/multiprocessing/resource_sharer.py", "_serve"),
    // Count the reruns of tests for pytest-rerunfailures.
    ("/pytest_rerunfailures.py", "run_server"),
    ("/pytest_rerunfailures.py", "run_connection"),
];

/// Which of a process's sleeping threads are passive. `stacks` has the Python frames of each.
pub fn threads(pid: Pid, stacks: &[(Pid, Vec<PythonFrame>)]) -> Vec<Pid> {
    // A worker of pytest-xdist has a thread that queues its next tests. Between two tests, the
    // main thread waits for that one.
    let mut main = stacks.iter().filter(|(tid, _)| *tid == pid).flat_map(|(_, frames)| frames);
    let is_in_test = main.any(|frame| frame.is("/_pytest/runner.py", "from_call"));
    let is_helper = |frame: &PythonFrame| {
        PASSIVE.iter().any(|(file, function)| frame.is(file, function))
            || is_in_test && frame.is("/execnet/gateway_base.py", "_thread_receiver")
    };
    // A fork's main thread has the frames of the thread that forked, so only its top ones count.
    let is_passive = |(tid, frames): &&(Pid, Vec<PythonFrame>)| match *tid == pid {
        true => is_idle_manager(frames),
        false => frames.iter().any(is_helper),
    };
    stacks.iter().filter(is_passive).map(|(tid, _)| *tid).collect()
}

/// The main thread of a `multiprocessing.Manager` only looks, each second, whether it was told to end.
fn is_idle_manager(frames: &[PythonFrame]) -> bool {
    let caller = frames.iter().find(|frame| !frame.is("/threading.py", "wait"));
    caller.is_some_and(|frame| frame.is("/multiprocessing/managers.py", "serve_forever"))
}

/// Whether a socket listens in the private folder of `multiprocessing`, which tells that address
/// only to its own processes.
pub fn is_private_listener(inode: u64) -> bool {
    let path = sockets::bound_path(inode).unwrap_or_default();
    let folder = path.parent().and_then(|folder| folder.file_name()).unwrap_or_default();
    folder.as_encoded_bytes().starts_with(b"pymp-")
}

/// Whether a process is the server of `multiprocessing`'s forkserver. Its socket is only for the
/// processes that hold its other pipe, and it reports the ends of its children.
pub fn is_forkserver(pid: Pid) -> bool {
    const CODE: &str = "multiprocessing.forkserver import main";
    let has_its_words = proc::read(pid, "cmdline").is_some_and(|words| words.contains(CODE));
    // The workers are forks of the server, with the same words.
    has_its_words && !proc::is_fork(pid)
}
