//! Which of the processes that are alive at the end of a pytest session were left over by a test.

use nix::unistd::Pid;

use crate::diagnosis::hangs::name_of;
use crate::model::{Finding, Verdict};
use crate::sys::proc;
use crate::trace::ProcessTable;

/// Parts of the command lines of helpers that libraries keep until the interpreter exits.
const KEPT_HELPERS: [&str; 5] = [
    "resource_tracker import main",
    "loky.backend.popen_loky_posix",
    "torch_shm_manager",
    "_inductor/compile_worker",
    "_inductor.compile_worker",
];

fn is_kept_helper(pid: Pid) -> bool {
    let words = proc::read(pid, "cmdline").unwrap_or_default();
    crate::diagnosis::is_forkserver(pid) || KEPT_HELPERS.iter().any(|part| words.contains(part))
}

/// Each left-over process whose parent is not one too.
pub fn find(table: &ProcessTable, runner: Pid) -> Vec<(Pid, Finding)> {
    let born_in_test =
        |pid: &Pid| table.processes.get(pid).is_some_and(|process| process.born_in.is_some());
    let mut all = table.living();
    all.retain(|pid| {
        *pid != runner && born_in_test(pid) && proc::is_alive(*pid) && !is_kept_helper(*pid)
    });
    let tops =
        all.iter().filter(|&&pid| !table.lineage(pid).iter().any(|above| all.contains(above)));
    let describe = |&pid: &Pid| {
        let detail = "it was still running at the end of the session".to_owned();
        (pid, Finding::new(Verdict::Leak, &name_of(pid, &proc::command_line(pid)), detail))
    };
    tops.map(describe).collect()
}
