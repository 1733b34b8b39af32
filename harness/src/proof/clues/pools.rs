//! Tells when a pool has a job that no worker will do.

use std::time::Duration;

use nix::unistd::Pid;

use super::history::Death;
use crate::inspect::evidence;
use crate::inspect::pools::{is_idle_worker, unfinished_jobs};
use crate::model::{Clue, ClueKind, Stack};
use crate::proof::waits_on_itself;
use crate::text;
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

/// Whether the stacks show workers, and none of those has a job.
pub fn workers_are_idle(stacks: &[Stack]) -> bool {
    let workers = Vec::from_iter(stacks.iter().filter_map(|stack| is_idle_worker(&stack.python)));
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

/// For a process that has not stirred for long, so that an idle worker is not about to take a job.
pub fn without_worker(table: &ProcessTable, owner: Pid) -> Option<Clue> {
    let jobs = Some(unfinished_jobs(owner)).filter(|&jobs| jobs > 0)?;
    let (mut idle, mut stuck) = (0, 0);
    for pid in table.started_by(owner) {
        let frames = evidence::python_frames(&[pid]).pop();
        match frames.and_then(|(_, frames)| is_idle_worker(&frames)) {
            Some(_) if waits_on_itself(pid) => stuck += 1,
            Some(true) => idle += 1,
            Some(false) => return None,
            None => {}
        }
    }
    let why = match (stuck, idle) {
        (0, 0) => "none is alive".to_owned(),
        (0, _) => {
            format!("none of its {} gets a job from the queue", text::count(idle, "idle worker"))
        }
        _ => format!("of its {}, {stuck} cannot wake", text::count(stuck + idle, "worker")),
    };
    let jobs = text::count(jobs as usize, "unfinished job");
    let detail = format!(
        "the pool of process {owner} has {jobs}, and no worker that could finish any: {why}"
    );
    Some(Clue { kind: ClueKind::NoWorker, detail })
}
