//! Tells when a `multiprocessing.Pool` waits for a job whose worker has died.

use std::time::Duration;

use nix::unistd::Pid;

use super::history::Death;
use crate::model::{Clue, ClueKind, Stack};
use crate::trace::ProcessTable;

/// How soon a pool replaces a worker.
const REPLACEMENT: Duration = Duration::from_secs(2);

/// Whether a thread waits for the result of a pool's job.
pub fn awaits_result(stack: &Stack) -> bool {
    let is_wait = |function: &str| ["wait", "get", "next", "join"].contains(&function);
    let mut in_pool =
        stack.python.iter().filter(|frame| frame.file.ends_with("/multiprocessing/pool.py"));
    in_pool.any(|frame| is_wait(&frame.function))
}

/// Whether a thread is a pool's worker with no job. `None` for any other thread.
fn is_idle_worker(stack: &Stack) -> Option<bool> {
    // A forked worker has the frames of its parent below its own.
    let at =
        stack.python.iter().position(|frame| frame.is("/multiprocessing/pool.py", "worker"))?;
    Some(stack.python[at.checked_sub(1)?].file.ends_with("/multiprocessing/queues.py"))
}

/// Whether the stacks show workers, and none of those has a job.
pub fn workers_are_idle(stacks: &[Stack]) -> bool {
    let workers = Vec::from_iter(stacks.iter().filter_map(is_idle_worker));
    !workers.is_empty() && !workers.contains(&false)
}

/// Whether a process ended and its parent at once started another, which is still alive.
pub fn was_replaced(death: &Death, table: &ProcessTable) -> bool {
    table.living().into_iter().any(|pid| {
        let delay =
            table.threads.get(&pid).and_then(|main| main.born.checked_duration_since(death.at));
        table.lineage(pid) == death.lineage && delay.is_some_and(|delay| delay < REPLACEMENT)
    })
}

/// `death` is that of the worker, if it was seen.
pub fn lost_job(owner: Pid, death: Option<&Death>) -> Clue {
    let cause = match death {
        Some(Death { pid, status, .. }) => {
            format!("a worker died with its job: process {pid} {status}")
        }
        None => "no worker has a job, as happens when a worker died with one".to_owned(),
    };
    Clue {
        kind: ClueKind::LostJob,
        detail: format!("the pool of process {owner} waits for a result, and {cause}"),
    }
}
