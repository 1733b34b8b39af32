//! How each thread of a process waits, from the system call that it is in.

use std::time::Duration;

use nix::libc;
use nix::unistd::Pid;
use procfs::process::MMPermissions;

use crate::model::ThreadState;
use crate::sys::arch::Syscall;
use crate::sys::calls::row::{Row, Timeout, Waits};
use crate::sys::descriptors::{Descriptor, FileLock, LockFamily};
use crate::sys::proc;
use crate::text;

/// The most descriptors that are followed for one `poll` or `select`.
const FILE_LIMIT: u64 = 4096;

/// The wait of a thread that only lets time pass.
pub const SLEEP: Wait = Wait::Timed("sleeping");

#[derive(Clone, Debug, PartialEq)]
pub enum Wait {
    Running,
    /// By job control or a tracer.
    Stopped,
    /// With no time limit. `private` is the caller's flag; without it the mapping decides.
    Futex {
        address: u64,
        private: bool,
    },
    /// For this child to end, or for any, with no time limit.
    Child(Option<Pid>),
    /// On these descriptors, with no time limit.
    Files(Vec<i32>),
    /// In a read, a write or an `accept` on this descriptor. A socket may have a time limit of its own.
    Transfer(i32),
    /// For this lock, on the file behind this descriptor.
    FileLock(i32, FileLock),
    /// For a signal, with no time limit.
    Signal,
    /// On descriptors, with a time limit.
    Polling,
    /// With a time limit, on what the words say.
    Timed(&'static str),
    /// On what the words say, which something that we cannot see may end.
    Other(&'static str),
}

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

const UNREADABLE: Wait = Wait::Other("something that /proc does not show here");

/// The wait that a thread is in now. Only [`Thread::sample`] tells whether it is asleep there.
pub fn wait_of(tid: Pid) -> Wait {
    let Some(line) = proc::read(tid, "syscall") else {
        return UNREADABLE;
    };
    match proc::Call::parse(&line) {
        Some(call) => classify(tid, call.syscall, call.arguments),
        None if line.starts_with("running") => Wait::Running,
        None => UNREADABLE,
    }
}

fn classify(tid: Pid, call: Option<Syscall>, arguments: [u64; 6]) -> Wait {
    let unknown = Wait::Other("a system call that forkcheck does not know");
    let waits = call.and_then(Row::of).and_then(|row| row.waits);
    waits.and_then(|waits| read_wait(tid, waits, arguments)).unwrap_or(unknown)
}

fn read_wait(tid: Pid, waits: Waits, arguments: [u64; 6]) -> Option<Wait> {
    let [first, second, third, fourth, fifth, _] = arguments;
    let files = |list: Option<Vec<i32>>| list.map_or(UNREADABLE, Wait::Files);
    Some(match waits {
        Waits::Futex if fourth != 0 => Wait::Timed("on a lock or condition"),
        Waits::Futex => {
            Wait::Futex { address: first, private: second & libc::FUTEX_PRIVATE_FLAG as u64 != 0 }
        }
        Waits::Sleep => SLEEP,
        Waits::Child => Wait::Child((first as i32 > 0).then(|| Pid::from_raw(first as i32))),
        Waits::ChildByKind => {
            Wait::Child((first as u32 == libc::P_PID).then(|| Pid::from_raw(second as i32)))
        }
        Waits::Transfer => Wait::Transfer(first as i32),
        Waits::Poll(timeout) | Waits::Epoll(timeout) if timeout.is_set(arguments) => Wait::Polling,
        Waits::Poll(_) => files(polled(tid, first, second)),
        Waits::Epoll(_) => files(epolled(tid, first)),
        Waits::Select if fifth == 0 => files(selected(tid, first, [second, third, fourth])),
        Waits::Select if first == 0 => SLEEP,
        Waits::Select => Wait::Polling,
        // A signal hides the call's number but leaves its arguments. Of the calls that resume
        // this way, only `poll` can be untimed.
        Waits::AsBefore => match proc::read(tid, "wchan") {
            Some(function) if function.contains("poll") => {
                read_wait(tid, Waits::Poll(Timeout::Milliseconds(2)), arguments)?
            }
            Some(function) if function.contains("futex") => Wait::Timed("on a lock or condition"),
            // Only `clock_nanosleep` begins with a small number, its clock, in place of an address.
            _ if first <= libc::CLOCK_TAI as u64 => SLEEP,
            _ => Wait::Timed("resumed after a stop or a signal"),
        },
        Waits::Signal(timeout) if timeout.is_set(arguments) => Wait::Timed("for a signal"),
        Waits::Signal(_) => Wait::Signal,
        Waits::Flock => {
            Wait::FileLock(first as i32, FileLock::flock(second as i32 == libc::LOCK_EX))
        }
        Waits::RecordLock => {
            let family = match second as i32 {
                libc::F_SETLKW => LockFamily::Process,
                libc::F_OFD_SETLKW => LockFamily::OpenFile,
                _ => return None,
            };
            let on = Descriptor { pid: tid, number: first as i32 };
            let wanted = FileLock::requested(family, on, third);
            wanted.map_or(UNREADABLE, |wanted| Wait::FileLock(on.number, wanted))
        }
        Waits::Unseen(what) => Wait::Other(what),
    })
}

fn exactly(tid: Pid, address: u64, length: u64) -> Option<Vec<u8>> {
    Some(proc::memory(tid, address, length as usize)).filter(|bytes| bytes.len() as u64 == length)
}

fn polled(tid: Pid, address: u64, count: u64) -> Option<Vec<i32>> {
    let bytes = exactly(tid, address, 8 * Some(count).filter(|&count| count <= FILE_LIMIT)?)?;
    let descriptors = bytes.as_chunks().0.iter().step_by(2).copied().map(i32::from_ne_bytes);
    Some(descriptors.filter(|&descriptor| descriptor >= 0).collect())
}

fn selected(tid: Pid, count: u64, sets: [u64; 3]) -> Option<Vec<i32>> {
    let count = Some(count).filter(|&count| count <= FILE_LIMIT)?;
    let mut descriptors = Vec::new();
    for set in sets.into_iter().filter(|&set| set != 0) {
        let bits = exactly(tid, set, count.div_ceil(8))?;
        descriptors.extend((0..count as i32).filter(|&n| bits[n as usize / 8] >> (n % 8) & 1 == 1));
    }
    Some(descriptors)
}

fn epolled(tid: Pid, descriptor: u64) -> Option<Vec<i32>> {
    let info = proc::read(tid, &format!("fdinfo/{descriptor}"))?;
    let entries = info.lines().filter_map(|line| line.strip_prefix("tfd:"));
    entries.map(|entry| entry.split_whitespace().next()?.parse().ok()).collect()
}
