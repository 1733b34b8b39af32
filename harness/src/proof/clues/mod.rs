//! The causes of hangs that no wait shows: a file that is polled, a job that was lost, a death.

mod files;
mod history;
mod polls;
mod pools;

use std::time::Duration;

use nix::unistd::Pid;

use crate::inspect::evidence;
use crate::model::{Clue, ClueKind, Finding, LostThread, Stack, ThreadState, Verdict};
use crate::sys::proc;
use crate::text;
use crate::trace::{ProcessTable, Tracer};
use history::Death;

pub use history::History;
pub use polls::{Calls, PollRecorder, Polled};

/// The most clues of one kind in a finding.
const CLUE_LIMIT: usize = 4;

fn deaths(tracer: &mut Tracer) -> Vec<Death> {
    let history = tracer.observer::<History>();
    history.map_or_else(Vec::new, |history| history.deaths.iter().rev().cloned().collect())
}

/// The clues from what is polled, the most telling first.
pub fn of_polls(polled: &[Polled], history: Option<&History>) -> Vec<Clue> {
    let paths = text::grouped(polled, |(_, path)| path);
    let mut clues =
        Vec::from_iter(paths.iter().map(|all| files::describe(all[0].0, &all[0].1, history)));
    clues.sort_by_key(|clue| clue.kind == ClueKind::PolledFile);
    clues.truncate(CLUE_LIMIT);
    clues
}

/// Adds every clue to a finding that has its stacks.
pub fn add(tracer: &mut Tracer, polled: &[Polled], finding: &mut Finding) {
    finding.clues.extend(of_polls(polled, tracer.observer::<History>().as_deref()));
    add_lost_job(tracer, finding);
    add_dead_child(tracer, finding);
}

/// Adds the last abnormal end of a child of the finding's processes, unless a better clue is there.
pub fn add_dead_child(tracer: &mut Tracer, finding: &mut Finding) {
    if finding.clues.iter().any(|clue| clue.kind != ClueKind::PolledFile) {
        return;
    }
    let is_shown = |parent: &Pid| finding.stacks.iter().any(|stack| stack.pid == parent.as_raw());
    let is_telling =
        |death: &Death| death.is_abnormal() && death.lineage.first().is_some_and(is_shown);
    if let Some(Death { pid, lineage, status, at }) = deaths(tracer).into_iter().find(is_telling) {
        let ago = text::duration(at.elapsed());
        let detail =
            format!("process {pid}, a child of process {}, {status} {ago} before this", lineage[0]);
        finding.clues.push(Clue { kind: ClueKind::DeadChild, detail });
    }
}

pub fn add_lost_job(tracer: &mut Tracer, finding: &mut Finding) {
    let Some(owner) = pool_owner(&finding.stacks) else { return };
    let is_certain =
        finding.verdict == Verdict::Deadlock && pools::workers_are_idle(&finding.stacks);
    let deaths = deaths(tracer);
    let is_worker =
        |death: &Death| death.lineage.contains(&owner) && pools::was_replaced(death, &tracer.table);
    let mut workers = deaths.iter().filter(|death| is_worker(death));
    let death =
        workers.clone().find(|death| death.is_abnormal()).or(workers.next().filter(|_| is_certain));
    if death.is_some() || is_certain {
        finding.clues.push(pools::lost_job(owner, death));
    }
}

/// Adds the first of these processes whose pool has jobs and no worker, unless a lost job says that.
pub fn add_pool_without_worker(table: &ProcessTable, owners: &[Pid], finding: &mut Finding) {
    if finding.clues.iter().all(|clue| clue.kind != ClueKind::LostJob) {
        finding.clues.extend(owners.iter().find_map(|&pid| pools::without_worker(table, pid)));
    }
}

/// The clue of a fork that waits inside a library whose threads it has lost.
pub fn of_lost_threads(stack: &Stack, lost: &[LostThread]) -> Option<Clue> {
    let starters =
        lost.iter().filter(|it| !it.is_drivers()).filter_map(|it| it.started_by.as_ref());
    let libraries = Vec::from_iter(starters.filter_map(|frame| frame.library.as_ref()));
    let mut frames = stack.innermost_native().filter(|_| stack.state != ThreadState::Running);
    let library = frames.find_map(|it| it.library.as_ref().filter(|it| libraries.contains(it)))?;
    let detail =
        format!("process {} waits inside {library}, whose threads its fork lost", stack.pid);
    Some(Clue { kind: ClueKind::LostThreads, detail })
}

/// The clue of a lost job in a proved deadlock, where no death was seen.
pub fn of_idle_pool(stacks: &[Stack]) -> Option<Clue> {
    pool_owner(stacks)
        .filter(|_| pools::workers_are_idle(stacks))
        .map(|owner| pools::lost_job(owner, None))
}

fn pool_owner(stacks: &[Stack]) -> Option<Pid> {
    stacks.iter().find(|stack| pools::awaits_result(stack)).map(|stack| Pid::from_raw(stack.pid))
}

/// The processes that poll a file which was left behind at least `age` ago.
pub fn abandoned_files(tracer: &mut Tracer, age: Duration) -> Vec<(Pid, Clue)> {
    let mut polled = PollRecorder::finish(tracer, &tracer.table.living());
    polled.retain(|(pid, path)| files::age(*pid, path).is_some_and(|own| own >= age));
    let history = tracer.observer::<History>().map(|history| &*history);
    let clues = polled.iter().map(|(pid, path)| (*pid, files::describe(*pid, path, history)));
    clues.filter(|(_, clue)| clue.kind != ClueKind::PolledFile).collect()
}

/// A process whose pool waits for a result, and lost a worker between `age` and four times that ago.
pub fn lost_job(tracer: &mut Tracer, age: Duration) -> Option<(Pid, Clue)> {
    let is_due =
        |death: &Death| death.is_abnormal() && (age..4 * age).contains(&death.at.elapsed());
    let death = deaths(tracer)
        .into_iter()
        .find(|death| is_due(death) && pools::was_replaced(death, &tracer.table))?;
    // Under forkserver, the pool belongs to the parent of the workers' parent.
    let owners = death.lineage.iter().copied().take(2).filter(|&pid| proc::is_alive(pid));
    let owner = pool_owner(&Vec::from_iter(owners.flat_map(|pid| evidence::stacks(tracer, pid))))?;
    Some((owner, pools::lost_job(owner, Some(&death))))
}
