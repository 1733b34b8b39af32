//! What the other starts say about a finding, and the remedy that the evidence supports.

use super::cuda;
use crate::case::OLD_RELEASE;
use crate::model::{
    CONTROL, ClueKind, Finding, Hazard, LostThread, Observation, Position, Record, Start,
    ThreadState, Verdict,
};
use crate::text;

/// The starts with which the same case passed. `row` holds its records.
pub fn passing(row: &[Record]) -> Vec<Start> {
    row.iter()
        .filter(|other| other.verdict() == Verdict::Pass)
        .filter_map(|other| other.start)
        .collect()
}

/// What the evidence says of the fork as the cause of a finding.
#[derive(PartialEq)]
enum Fork {
    /// The same case passes with spawn, or the process waits for what a lost thread had.
    IsCause,
    /// The case fails with spawn too, or nothing was forked.
    IsNotCause,
    Unknown,
}

fn fork_as_cause(record: &Record, finding: &Finding, row: &[Record]) -> Fork {
    let spawn = row.iter().find(|other| other.start == Some(Start::Spawn) && !record.always_forks);
    let was_forked =
        finding.schedule.is_none() && record.start != Some(Start::Spawn) || record.always_forks;
    match spawn.map(|spawn| spawn.verdict()) {
        _ if !was_forked || finding.process == CONTROL => Fork::IsNotCause,
        Some(Verdict::Pass) => Fork::IsCause,
        _ if finding.lock_owner.is_some() || record.has_clue(ClueKind::CudaAfterFork) => {
            Fork::IsCause
        }
        Some(verdict) if verdict == record.verdict() => Fork::IsNotCause,
        _ if waits_on_lost_threads(finding) || record.has_clue(ClueKind::LostThreads) => {
            Fork::IsCause
        }
        _ => Fork::Unknown,
    }
}

/// Whether the process is stuck for good in the very library that started a lost thread, or in
/// Python with a thread of Python's lost.
fn waits_on_lost_threads(finding: &Finding) -> bool {
    let waiting = finding
        .stacks
        .first()
        .and_then(|stack| stack.native.iter().find(|frame| !frame.is_runtime()));
    let Some(waiting) = waiting.filter(|frame| !frame.is_glue() && !frame.is_python_module())
    else {
        return finding.verdict == Verdict::Deadlock
            && finding.lost_threads.iter().any(LostThread::is_pythons);
    };
    let mut starters = finding.lost_threads.iter().filter_map(|thread| thread.started_by.as_ref());
    finding.verdict == Verdict::Deadlock
        && starters.any(|starter| starter.library == waiting.library)
}

pub fn comparison(record: &Record, row: &[Record]) -> Option<String> {
    let (passing, finding) =
        (passing(row), record.outcome.finding.as_ref().filter(|it| it.lock.is_none())?);
    let has_spawn = row.iter().any(|other| other.start == Some(Start::Spawn));
    Some(match (record.start?, fork_as_cause(record, finding, row)) {
        _ if finding.process == CONTROL => {
            "the control is one clean process, so no fork is the cause".to_owned()
        }
        _ if !passing.is_empty() => {
            format!("the same case passes with {}", text::list(passing, "and"))
        }
        (Start::Spawn, _) => return None,
        (_, Fork::IsNotCause) => {
            "the same case fails with spawn too, so the fork is not the cause".to_owned()
        }
        // The list of lost threads would otherwise read as the cause.
        (_, Fork::Unknown)
            if !has_spawn && record.remedy.is_none() && !finding.lost_threads.is_empty() =>
        {
            "the fork may not be the cause: the same case under spawn would tell".to_owned()
        }
        (_, Fork::IsCause | Fork::Unknown) => return None,
    })
}

impl Record {
    /// The record with the remedy that its evidence supports. `row` has the same case's other starts.
    pub fn advised(self, row: &[Record]) -> Record {
        Record { remedy: remedy(&self, row), ..self }
    }
}

fn remedy(record: &Record, row: &[Record]) -> Option<String> {
    let finding = record.outcome.finding.as_ref().filter(|_| record.verdict().is_finding())?;
    if let Some(way) = finding.schedule.as_ref().and_then(|schedule| schedule.remedy(finding)) {
        return Some(way.to_owned());
    }
    if let Some(lock) = &finding.lock {
        return lock.remedy.clone();
    }
    let hangs = matches!(record.verdict(), Verdict::Deadlock | Verdict::Timeout);
    let fork = fork_as_cause(record, finding, row);
    let meets_old_release = crate::case::is_upgrade_case(&record.case)
        && ![CONTROL, OLD_RELEASE].contains(&finding.process.as_str());
    let has_clue = |kind| record.has_clue(kind);
    let way = match &finding.observation {
        Some(Observation::Grows) => "share one pool or one descriptor among all compiles, or end each when its compile does".to_owned(),
        Some(Observation::KeyDiffers) => "keep out of the key whatever differs between processes: `hash()`, the order of a set, addresses and counters".to_owned(),
        _ if record.verdict() == Verdict::Leak => "have the helper leave when a pipe from its owner closes".to_owned(),
        _ if has_clue(ClueKind::CudaInit) => cuda::remedies(finding.stacks.first()?).join("; or "),
        _ if has_clue(ClueKind::StaleFile) => {
            "remove that file; and lock with `flock`, which ends with its holder, in place of a file's existence".to_owned()
        }
        _ if has_clue(ClueKind::UnclaimedFile) => "if no other machine is using that file, remove it".to_owned(),
        _ if has_clue(ClueKind::LostJob) => {
            "use `concurrent.futures.ProcessPoolExecutor`, which fails the job of a worker that dies".to_owned()
        }
        _ if hangs && fork != Fork::IsCause && are_all_in_backend(finding) => {
            let is_in_backward = finding.positions.iter().any(|it| it.backend_call.as_deref() == Some("backward"));
            let uneven = "; for inputs of uneven length, use `torch.distributed.algorithms.Join`";
            format!("make every rank call the same collectives in the same order{}", if is_in_backward { uneven } else { "" })
        }
        _ if meets_old_release && !hangs => {
            "give each release its own version string and cache keys; or clear what the old one left".to_owned()
        }
        _ if !finding.damage.is_empty() => {
            "store a checksum with each entry, and compile again when it does not match".to_owned()
        }
        Some(Observation::WrittenInPlace(file)) if !hangs && fork != Fork::IsCause => format!(
            "write each entry under a private name and rename it, as `{file}` was seen half-written"
        ),
        Some(Observation::DeletedInCompile) if record.verdict() == Verdict::Error => {
            "take a failed read or write of the cache for a miss".to_owned()
        }
        _ => ways_around_fork(record, finding, row, fork).join("; or "),
    };
    Some(way).filter(|way| !way.is_empty())
}

/// Whether ranks are proved to wait for each other in collectives, and for nothing else.
fn are_all_in_backend(finding: &Finding) -> bool {
    let odd = Position::odd_rank(&finding.positions);
    finding.verdict == Verdict::Deadlock && odd.is_some_and(|rank| rank.backend_call.is_some())
}

fn ways_around_fork(record: &Record, finding: &Finding, row: &[Record], fork: Fork) -> Vec<String> {
    let mut ways = Vec::new();
    let is_running =
        finding.stacks.first().is_some_and(|stack| stack.state == ThreadState::Running);
    let was_timed = record.verdict() == Verdict::Timeout
        && !matches!(finding.observation, Some(Observation::NoProgress | Observation::Interrupted));
    if was_timed && is_running && fork != Fork::IsCause {
        ways.push("if the step is only slow, raise `--timeout`".to_owned());
    }
    if fork == Fork::IsNotCause {
        return ways;
    }
    let init = record.hazards.iter().find_map(Hazard::initialised_at);
    ways.extend(
        init.filter(|_| record.has_clue(ClueKind::CudaAfterFork))
            .into_iter()
            .flat_map(cuda::remedies),
    );
    let safe = Vec::from_iter(passing(row).into_iter().filter(|&start| start != Start::Fork));
    if fork == Fork::IsCause && !safe.is_empty() && !record.always_forks {
        ways.push(format!("start the child with {}", text::list(&safe, "or")));
    } else if fork == Fork::IsCause && row.len() <= 1 && !record.always_forks {
        ways.push("try spawn, which copies nothing from the parent".to_owned());
    }
    let hangs = matches!(record.verdict(), Verdict::Deadlock | Verdict::Timeout);
    if finding.lock_owner.is_some() {
        ways.push(
            "take that lock in a `pthread_atfork` handler, and release it on both sides".to_owned(),
        );
    } else if fork == Fork::IsCause && hangs && !finding.lost_threads.is_empty() {
        ways.push("fork before those threads start, or after they have ended".to_owned());
    }
    let driver = record.hazards.iter().find_map(|hazard| match hazard {
        Hazard::GpuDriver { initialised_in, initialised_at: None, .. } => initialised_in.as_ref(),
        _ => None,
    });
    if let Some(step) =
        driver.filter(|_| matches!(finding.observation, Some(Observation::CudaNotInitialised)))
    {
        ways.push(format!("fork before {step}, as CUDA cannot be used in a fork of a process that has initialised it"));
    }
    if let Some(step) = record.after_exit {
        ways.push(format!("leave the child through `_exit`, as step {step} ran the exit handlers that it inherited"));
    }
    ways
}
