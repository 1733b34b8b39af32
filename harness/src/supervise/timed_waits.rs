//! Whether a job or a test waits for a stuck process in a way that no proof covers, as its wait has a time limit.

use nix::unistd::Pid;

use super::patience::Patience;
use crate::inspect::evidence;
use crate::inspect::waits::{self, Wait};
use crate::model::{Finding, PythonFrame};
use crate::sys::proc;

/// The functions that wait for a worker, each with the end of its file's path.
const WAITS_FOR_WORKER: [(&str, &[&str]); 7] = [
    ("/multiprocessing/process.py", &["join"]),
    ("/multiprocessing/pool.py", &["wait", "next"]),
    ("/multiprocessing/queues.py", &["get"]),
    ("/multiprocessing/connection.py", &["wait"]),
    ("/concurrent/futures/_base.py", &["result", "exception", "wait", "as_completed"]),
    ("/subprocess.py", &["wait", "communicate"]),
    ("/joblib/parallel.py", &["_retrieve"]),
];

/// A stuck worker for which a DataLoader waits. The loader takes its batches in order, and never gives up.
fn of_data_loader(runner: &[PythonFrame], stuck: &Finding) -> bool {
    let mut frames = stuck.stacks.iter().take(1).flat_map(|stack| &stack.python);
    frames.any(|frame| frame.is("/torch/utils/data/_utils/worker.py", "_worker_loop"))
        && runner.iter().any(|frame| frame.is("/torch/utils/data/dataloader.py", "_try_get_data"))
}

fn waits_for_worker(frame: &PythonFrame) -> bool {
    WAITS_FOR_WORKER
        .iter()
        .any(|(file, functions)| functions.iter().any(|function| frame.is(file, function)))
}

/// The stuck process for which the runner waits. `own` are the processes that the test has started.
pub fn awaited(patience: &Patience, runner: Pid, own: &[Pid]) -> Option<(Pid, Finding)> {
    let living = patience.stuck.living.iter();
    let stuck =
        Vec::from_iter(living.filter_map(|(&pid, it)| Some((pid, it.since, it.finding.as_ref()?))));
    if stuck.is_empty() || !matches!(waits::wait_of(runner), Wait::Polling | Wait::Timed(_)) {
        return None;
    }
    let (_, frames) = evidence::python_frames(&[runner]).pop()?;
    // Another process of the test that has yet to wake may be the one that the runner waits for.
    // So may one that is ending, or is stopped for its tracer.
    let may_wake = |&pid: &Pid| {
        waits::Thread::sample(pid).is_none_or(|thread| {
            matches!(thread.wait, Wait::Running | Wait::Stopped | Wait::Timed(_) | Wait::Other(_))
        })
    };
    let is_stalled = patience.activity.calm_since.elapsed() >= patience.time
        && frames.iter().any(waits_for_worker)
        && !own.iter().any(may_wake);
    let (pid, _, finding) = stuck.into_iter().find(|(pid, since, finding)| {
        let is_parked = finding.stacks.first().is_some_and(|stack| stack.waits_for_event());
        let is_overdue = own.contains(pid) && since.elapsed() >= patience.time && !is_parked;
        of_data_loader(&frames, finding) || is_stalled && is_overdue
    })?;
    Some((pid, finding.clone()))
}

/// A stuck worker for which a DataLoader of the job has waited for the patience, with nothing else going on.
pub fn awaited_by_loader(patience: &Patience) -> Option<(Pid, Finding)> {
    let has_stalled = patience.stalls.progress.absent_for() >= patience.time;
    patience.stuck.living.iter().filter(|_| has_stalled).find_map(|(&pid, stuck)| {
        let finding = stuck.finding.as_ref().filter(|_| stuck.since.elapsed() >= patience.time)?;
        let (_, frames) = evidence::python_frames(&[proc::parent(pid)?]).pop()?;
        of_data_loader(&frames, finding).then(|| (pid, finding.clone()))
    })
}
