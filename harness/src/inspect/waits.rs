//! One look at each thread of a process, and how it waits in words.

use std::time::Duration;

use nix::unistd::Pid;
use procfs::process::MMPermissions;

use super::wait::UNREADABLE;
pub use super::wait::{SLEEP, Wait, end_of_sleep, time_left, wait_of, without_limit};
use crate::model::ThreadState;
use crate::sys::proc;
use crate::text;

/// One look at one thread. Two are equal only if it has not run in between.
#[derive(Clone, Debug, PartialEq)]
pub struct Thread {
    pub tid: Pid,
    pub name: String,
    pub wait: Wait,
    /// How often it has gone to sleep.
    pub sleeps: u64,
    preemptions: u64,
}

/// The living threads of a process, the main one first.
pub fn sample(pid: Pid) -> Vec<Thread> {
    proc::threads(pid).into_iter().filter_map(Thread::sample).collect()
}

impl Thread {
    /// `None` for a thread that has ended.
    pub fn sample(tid: Pid) -> Option<Thread> {
        // The call before the counters: a thread that wakes in between then shows as changed.
        let call = wait_of(tid);
        let Some(status) = proc::status(tid) else {
            let name = proc::living_name(tid)?;
            return Some(Thread { tid, name, wait: UNREADABLE, sleeps: 0, preemptions: 0 });
        };
        let counters = status.voluntary_ctxt_switches.zip(status.nonvoluntary_ctxt_switches);
        let wait = match status.state.chars().next() {
            Some('Z' | 'X') => return None,
            Some('R') => Wait::Running,
            Some('T' | 't') => Wait::Stopped,
            Some('S') if counters.is_some() => call,
            Some('D') => Wait::Other("a disk, a driver or a vfork"),
            _ => UNREADABLE,
        };
        let (sleeps, preemptions) = counters.unwrap_or_default();
        Some(Thread { tid, name: status.name, wait, sleeps, preemptions })
    }

    pub fn in_wait(self, wait: Wait) -> Thread {
        Thread { wait, ..self }
    }

    /// For a tracee that is held at a stop: the wait that the stop has interrupted.
    pub fn before_stop(self) -> Thread {
        match self.wait {
            Wait::Stopped if proc::Call::of(self.tid).is_some_and(|it| it.syscall.is_some()) => {
                Thread { wait: wait_of(self.tid), ..self }
            }
            Wait::Stopped => Thread { wait: Wait::Running, ..self },
            _ => self,
        }
    }

    /// How the thread waits at this moment, as the rest of a sentence about it.
    pub fn describe(&self) -> String {
        match &self.wait {
            Wait::Running => "is running".to_owned(),
            Wait::Stopped => "is stopped by a signal".to_owned(),
            Wait::Futex { address, private } => match *private || is_private(self.tid, *address) {
                true => "waits on a lock or condition, with no time limit".to_owned(),
                false => "waits on a lock or semaphore in shared memory".to_owned(),
            },
            Wait::Signal => "waits for a signal".to_owned(),
            Wait::Child(_) => "waits for a child process to end".to_owned(),
            Wait::Files(descriptors) => format!("waits on {}", files(self.tid, descriptors)),
            Wait::Transfer(descriptor) => format!("waits on {}", files(self.tid, &[*descriptor])),
            Wait::FileLock(descriptor, _) => {
                format!("waits for a lock on {}", files(self.tid, &[*descriptor]))
            }
            Wait::Polling => "is in a timed wait (polling)".to_owned(),
            Wait::Timed(what) => format!("is in a timed wait ({what})"),
            Wait::Other(what) => format!("waits on {what}"),
        }
    }

    pub fn state(&self) -> ThreadState {
        match self.wait {
            Wait::Running => ThreadState::Running,
            _ => ThreadState::Blocked(self.describe()),
        }
    }

    /// How the thread has waited since an earlier look, `gap` ago.
    fn describe_since(&self, earlier: Option<&Thread>, gap: Duration) -> String {
        let wakes = earlier.map_or(0, |earlier| self.sleeps.saturating_sub(earlier.sleeps));
        let rate = wakes as f64 / gap.as_secs_f64();
        // A thread that polls may be caught awake, but hardly twice.
        let awake = |thread: &Thread| thread.wait == Wait::Running;
        let shown = earlier.filter(|_| awake(self) && wakes > 0).unwrap_or(self);
        match (&shown.wait, wakes) {
            (Wait::Running, _) => "is spinning, or still computing".to_owned(),
            (_, 0) => shown.describe(),
            (Wait::Polling, _) => {
                format!("is in timed waits (polling), waking about {rate:.0} times a second")
            }
            (Wait::Timed(what), _) => {
                format!("is in timed waits ({what}), waking about {rate:.0} times a second")
            }
            _ => format!("{}, and wakes about {rate:.0} times a second", shown.describe()),
        }
    }
}

/// How a process has waited between two samples: its main thread, then the others that ran.
pub fn describe(earlier: &[Thread], now: &[Thread], gap: Duration) -> String {
    let describe = |thread: &Thread| {
        thread.describe_since(earlier.iter().find(|other| other.tid == thread.tid), gap)
    };
    let Some((main, others)) = now.split_first() else {
        return "it is ending".to_owned();
    };
    let mut said = format!("it {}", describe(main));
    let mut stirring: Vec<&Thread> = (others.iter())
        .filter(|thread| !matches!(thread.wait, Wait::Futex { .. }) || !earlier.contains(thread))
        .collect();
    stirring.sort_by_key(|thread| thread.wait != Wait::Running);
    for thread in stirring.iter().take(2) {
        said += &format!("; its thread {} {}", thread.name, describe(thread));
    }
    said
}

/// Whether no other process can name the futex at this address.
///
/// Robust mutexes and `pthread_join` do not set the private flag, so the mapping has to say.
pub fn is_private(tid: Pid, address: u64) -> bool {
    let maps = proc::maps(tid);
    let own = MMPermissions::PRIVATE | MMPermissions::WRITE;
    proc::mapping_at(&maps, address).is_some_and(|map| map.perms.contains(own))
}

fn files(tid: Pid, descriptors: &[i32]) -> String {
    let kind = |&descriptor| match proc::target(tid, descriptor) {
        Some(target) if target.starts_with("pipe:") => "a pipe".to_owned(),
        Some(target) if target.starts_with("socket:") => "a socket".to_owned(),
        Some(target) => text::shorten(&target, 100),
        None => "a closed descriptor".to_owned(),
    };
    let mut kinds: Vec<String> = descriptors.iter().take(16).map(kind).collect();
    kinds.sort();
    kinds.dedup();
    if kinds.is_empty() { "a signal".to_owned() } else { text::list(kinds, "or") }
}
