//! What can still be seen, after a fork, of the threads that it lost.

use nix::unistd::Pid;

use crate::model::{Clue, ClueKind, Stack};
use crate::sys::proc;
use crate::text;

const NAMES_SHOWN: usize = 4;

/// `stacks` may hold those of the parent's threads.
pub fn fork_of_threads(pid: Pid, stacks: &[Stack]) -> Option<Clue> {
    let parent = proc::parent(pid).filter(|_| proc::is_fork(pid))?;
    let forked_at = proc::stat(pid)?.starttime;
    let describe = |tid: Pid| {
        let name = proc::stat(tid).filter(|stat| stat.starttime <= forked_at)?.comm;
        let frames =
            stacks.iter().filter(|stack| stack.tid == tid.as_raw()).flat_map(|stack| &stack.native);
        let mut own = frames.rev().filter(|frame| !frame.is_glue() && !frame.is_python_module());
        let library = own.find_map(|frame| frame.library.as_ref());
        Some(library.map_or(name.clone(), |library| format!("{name} in {library}")))
    };
    let older = Vec::from_iter(proc::threads(parent).into_iter().skip(1).filter_map(describe));
    let kinds = text::grouped(&older, |name| *name);
    let names = text::list(kinds.iter().take(NAMES_SHOWN).map(|names| names[0]), "and");
    let threads = text::count(older.len(), "other thread");
    let detail = format!(
        "process {pid} is a fork of process {parent}, which had {threads} by then: {names}"
    );
    (!older.is_empty()).then_some(Clue { kind: ClueKind::ForkOfThreads, detail })
}
