//! Tells when a rank only waits for another: it repeats an operation, or all of its threads sleep.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use nix::unistd::Pid;

use crate::inspect::pytorch;
use crate::inspect::waits::{self, Thread, Wait};
use crate::sys::calls::{FileCall, Verb};
use crate::sys::proc;

/// A rank that repeats an operation this often, with nothing gained, polls even if it never sleeps.
const BUSY_REPEATS: u32 = 25;
/// So does one that repeats it a few times, this far apart.
const SLOW_REPEATS: u32 = 3;
const SLOW_GAP: Duration = Duration::from_millis(10);
/// A thread that computes this long between two repeats most likely works.
const WORK: Duration = Duration::from_millis(5);
/// A working thread, or one that only makes sure of a folder, polls if it goes on for this many repeats.
const PATIENT_REPEATS: u32 = 250;
/// How long a rank sleeps before it loses its turn: if it waits without limit or in many short
/// sleeps, and if it is in one timed wait, which may stand for a compile.
const SHORT_PATIENCE: Duration = Duration::from_millis(30);
const LONG_PATIENCE: Duration = Duration::from_millis(1300);
/// The same if it is in a call of `torch.distributed`, whose helper threads never rest for long.
const COLLECTIVE_PATIENCE: Duration = Duration::from_millis(150);
/// One long sleep, with nothing else going on, is more likely a pause than a wait for another rank.
const PAUSE_PATIENCE: Duration = Duration::from_secs(10);
const SAMPLING: Duration = Duration::from_millis(10);
const PATH_LIMIT: usize = 50_000;

/// How often one operation was repeated.
#[derive(Default)]
struct Repeats {
    all: u32,
    /// Since the thread last worked in between: all of those, and the ones that came after a gap.
    idle: u32,
    slow: u32,
    /// The thread of the last one, and its time on the processor then.
    last: Option<(Pid, Duration)>,
}

impl Repeats {
    /// Returns whether this repeat shows a poll.
    fn add(&mut self, tid: Pid, path: &Path, has_slept: bool, gap: Duration) -> bool {
        let now = proc::processor_time(tid).unwrap_or_default();
        let last = self.last.replace((tid, now));
        let has_worked = last.is_some_and(|(thread, then)| thread == tid && now > then + WORK);
        let is_slow = has_slept || gap > SLOW_GAP && !has_worked;
        self.all += 1;
        self.idle = if has_worked { 0 } else { self.idle + 1 };
        self.slow = if has_worked && !has_slept { 0 } else { self.slow + u32::from(is_slow) };
        let is_suspect = !has_worked && (has_slept || self.idle.is_multiple_of(BUSY_REPEATS));
        is_suspect && !path.is_dir()
            || is_slow && self.slow >= SLOW_REPEATS
            || self.all.is_multiple_of(PATIENT_REPEATS)
    }
}

pub struct Polling {
    seen: HashSet<(Verb, PathBuf)>,
    /// The repeats of each operation since the rank last did something new.
    repeats: HashMap<(Verb, PathBuf), Repeats>,
    last_thread: Option<Pid>,
    last_at: Instant,
    /// Since the last operation.
    sleeps: u32,
    sampled_at: Instant,
    threads: Vec<Thread>,
    asleep_since: Option<Instant>,
    /// A thread has woken for a moment since then.
    has_stirred: bool,
    /// Since when no main thread was seen awake, or last looked at for a collective.
    main_asleep_since: Instant,
    /// The path that the rank polls, until it does something new.
    pub polled: Option<PathBuf>,
}

impl Default for Polling {
    fn default() -> Polling {
        let (seen, repeats, now) = (HashSet::new(), HashMap::new(), Instant::now());
        let (last_thread, threads, asleep_since, polled) = Default::default();
        let (last_at, sampled_at) = (now, now);
        Polling {
            seen,
            repeats,
            last_thread,
            last_at,
            sleeps: 0,
            sampled_at,
            threads,
            asleep_since,
            has_stirred: false,
            main_asleep_since: now,
            polled,
        }
    }
}

impl Polling {
    /// A main thread counts too, as a shell script has another process sleep for it.
    pub fn note_sleep(&mut self, pid: Pid, tid: Pid) {
        self.sleeps += u32::from(tid == pid || Some(tid) == self.last_thread);
    }

    /// Takes in a call that the rank is about to make. Returns whether that is a poll.
    pub fn note_call(&mut self, tid: Pid, call: &FileCall) -> bool {
        use Verb::*;
        let (has_slept, gap) = (std::mem::take(&mut self.sleeps) > 0, self.last_at.elapsed());
        self.last_thread = Some(tid);
        self.note_activity();
        if !matches!(
            call.verb,
            Stat | Open | Lock | Mkdir | Link | Symlink | Rename | Fstat | TestLock | Seek
        ) {
            return false;
        }
        if self.seen.len() >= PATH_LIMIT {
            self.seen.clear();
        }
        let key = (call.verb, call.path.clone());
        if self.seen.insert(key.clone()) {
            self.note_progress();
            return false;
        }
        let is_poll = self.repeats.entry(key).or_default().add(tid, &call.path, has_slept, gap);
        if is_poll {
            self.polled.get_or_insert_with(|| call.path.clone());
        }
        is_poll
    }

    /// The rank has changed the cache, or has turned to something new.
    pub fn note_progress(&mut self) {
        self.repeats.clear();
        self.polled = None;
    }

    /// Whether the rank has made an operation just now.
    pub fn is_active(&self) -> bool {
        self.last_at.elapsed() < 2 * SAMPLING
    }

    pub fn note_activity(&mut self) {
        (self.last_at, self.asleep_since) = (Instant::now(), None);
        self.main_asleep_since = self.last_at;
    }

    /// Call this often while the rank has the turn. Returns whether the rank seems to wait for
    /// another by some other means than the cache, such as a barrier on a socket.
    /// The thread that has stepped `aside` does not count.
    pub fn has_fallen_asleep(
        &mut self,
        processes: impl FnOnce() -> Vec<Pid>,
        aside: Option<Pid>,
        least_patience: Duration,
    ) -> bool {
        if self.last_at.elapsed() < SAMPLING || self.sampled_at.elapsed() < SAMPLING {
            return false;
        }
        self.sampled_at = Instant::now();
        let processes = processes();
        let mut threads = Vec::from_iter(processes.iter().copied().flat_map(waits::sample));
        threads.retain(|thread| Some(thread.tid) != aside);
        // A thread that is stopped only waits for the tracer.
        let is_awake = |thread: &Thread| matches!(thread.wait, Wait::Running | Wait::Stopped);
        let has_stirred = std::mem::replace(&mut self.threads, threads) != self.threads;
        let is_timed = self
            .threads
            .iter()
            .any(|thread| matches!(thread.wait, Wait::Timed(_) | Wait::Polling | Wait::Other(_)));
        if self.threads.iter().any(|it| processes.contains(&it.tid) && is_awake(it)) {
            self.main_asleep_since = Instant::now();
        }
        if self.threads.iter().any(is_awake) || has_stirred && !is_timed {
            self.asleep_since = None;
            return false;
        }
        if self.main_asleep_since.elapsed() >= COLLECTIVE_PATIENCE.max(least_patience) {
            self.main_asleep_since = Instant::now();
            if processes.into_iter().any(pytorch::is_in_collective) {
                return true;
            }
        }
        self.has_stirred = self.asleep_since.is_some() && (self.has_stirred || has_stirred);
        let pauses = (self.sleeps > 0 || aside.is_some())
            && !self.has_stirred
            && self.threads.iter().any(|thread| thread.wait == waits::SLEEP);
        let patience = match is_timed && self.sleeps < SLOW_REPEATS {
            true if pauses => PAUSE_PATIENCE,
            true => LONG_PATIENCE,
            false => SHORT_PATIENCE,
        };
        self.asleep_since.get_or_insert_with(Instant::now).elapsed() >= patience.max(least_patience)
    }
}
