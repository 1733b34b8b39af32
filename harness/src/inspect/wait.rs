//! What one thread waits for, and for how long, from the system call that it is in.

use std::time::{Duration, Instant};

use nix::libc;
use nix::time::{ClockId, clock_gettime};
use nix::unistd::Pid;

use crate::sys::arch::Syscall;
use crate::sys::calls::row::{Row, Timeout, Waits};
use crate::sys::descriptors::{Descriptor, FileLock, LockFamily};
use crate::sys::proc;

/// The most descriptors that are followed for one `poll` or `select`.
const FILE_LIMIT: u64 = 4096;

pub const UNREADABLE: Wait = Wait::Other("something that /proc does not show here");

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

/// The wait that a thread is in now. This does not tell whether it is asleep there.
pub fn wait_of(tid: Pid) -> Wait {
    let Some(line) = proc::read(tid, "syscall") else {
        return UNREADABLE;
    };
    match proc::Call::parse(&line) {
        Some(call) => how_it_waits(tid, &call)
            .and_then(|waits| read_wait(tid, waits, call.arguments))
            .unwrap_or(Wait::Other("a system call that forkcheck does not know")),
        None if line.starts_with("running") => Wait::Running,
        None => UNREADABLE,
    }
}

/// The wait that a thread would be in if its call had no time limit. `None` for a sleep.
pub fn without_limit(tid: Pid) -> Option<Wait> {
    let call = proc::Call::of(tid)?;
    let (mut waits, mut arguments) = (how_it_waits(tid, &call)?, call.arguments);
    match &mut waits {
        Waits::Futex => arguments[3] = 0,
        Waits::Select => arguments[4] = 0,
        Waits::Poll(timeout) | Waits::Epoll(timeout) => *timeout = Timeout::None,
        _ => return None,
    }
    read_wait(tid, waits, arguments)
}

/// At most how long a thread has yet to wait. `None` if its call has no time limit.
pub fn time_left(tid: Pid) -> Option<Duration> {
    let call = proc::Call::of(tid)?;
    let [first, second, third, fourth, fifth, _] = call.arguments;
    let time = |address: u64, nanoseconds_per_unit: u64| {
        let fraction = proc::word(tid, address.checked_add(8)?)?.checked_mul(nanoseconds_per_unit);
        Duration::from_secs(proc::word(tid, address)?).checked_add(Duration::from_nanos(fraction?))
    };
    let until = |address: u64, clock: i32| {
        let now = clock_gettime(ClockId::from_raw(clock)).ok()?;
        Some(time(address, 1)?.saturating_sub(now.into()))
    };
    match how_it_waits(tid, &call)? {
        Waits::Futex if second as i32 & libc::FUTEX_CMD_MASK == libc::FUTEX_WAIT => time(fourth, 1),
        Waits::Futex if second as i32 & libc::FUTEX_CLOCK_REALTIME != 0 => {
            until(fourth, libc::CLOCK_REALTIME)
        }
        Waits::Futex => until(fourth, libc::CLOCK_MONOTONIC),
        Waits::Sleep if !is_clock(first) => time(first, 1),
        Waits::Sleep if second as i32 & libc::TIMER_ABSTIME != 0 => until(third, first as i32),
        Waits::Sleep => time(third, 1),
        Waits::Select if call.syscall == Some(Syscall::pselect6) => time(fifth, 1),
        Waits::Select => time(fifth, 1000),
        Waits::Poll(timeout) | Waits::Epoll(timeout) | Waits::Signal(timeout) => match timeout {
            Timeout::Milliseconds(index) => {
                u64::try_from(call.arguments[index] as i32).ok().map(Duration::from_millis)
            }
            Timeout::Timespec(index) => time(call.arguments[index], 1),
            Timeout::None | Timeout::SocketOption(_) | Timeout::IoUring => None,
        },
        _ => None,
    }
}

/// When a thread's sleep ends, if the call names that moment. `time.sleep` does from Python 3.11 on.
pub fn end_of_sleep(tid: Pid) -> Option<Instant> {
    let call = proc::Call::of(tid).filter(|it| it.syscall == Some(Syscall::clock_nanosleep))?;
    let names_moment = call.arguments[1] as i32 & libc::TIMER_ABSTIME != 0;
    Instant::now().checked_add(time_left(tid).filter(|_| names_moment)?)
}

/// Only `clock_nanosleep` begins with a small number, its clock, in place of an address.
fn is_clock(first_argument: u64) -> bool {
    first_argument <= libc::CLOCK_TAI as u64
}

fn how_it_waits(tid: Pid, call: &proc::Call) -> Option<Waits> {
    let waits = Row::of(call.syscall?)?.waits?;
    if waits != Waits::AsBefore {
        return Some(waits);
    }
    // A signal or a stop hides the number of the call that it interrupts, but leaves its arguments.
    Some(match proc::read(tid, "wchan").unwrap_or_default() {
        function if function.contains("poll") => Waits::Poll(Timeout::Milliseconds(2)),
        function if function.contains("futex") => Waits::Futex,
        _ if is_clock(call.arguments[0]) => Waits::Sleep,
        _ => waits,
    })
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
        // Where there is no call `pause`, glibc polls nothing.
        Waits::Poll(_) if second == 0 => Wait::Signal,
        Waits::Poll(_) => files(polled(tid, first, second)),
        Waits::Epoll(_) => files(epolled(tid, first)),
        Waits::Select if fifth == 0 => files(selected(tid, first, [second, third, fourth])),
        Waits::Select if first == 0 => SLEEP,
        Waits::Select => Wait::Polling,
        Waits::AsBefore => Wait::Timed("resumed after a stop or a signal"),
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
