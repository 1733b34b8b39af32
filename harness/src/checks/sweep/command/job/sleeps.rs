//! Ends the long sleep of a thread that a fork is held for, so that no run has to wait it out.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use nix::unistd::Pid;

use crate::inspect::waits::end_of_sleep;
use crate::sys::arch::{Registers, Syscall};
use crate::sys::ptrace::Stop;
use crate::trace::Tracer;

/// A shorter sleep is waited out.
const SHORTEST: Duration = Duration::from_secs(1);
/// Two sleeps whose ends are this close are taken to wait for one moment.
const SAME_END: Duration = Duration::from_millis(250);

/// The sleeps of one thread that were ended early.
struct Skipped {
    time: Duration,
    /// When the last of them would have ended.
    end: Instant,
}

#[derive(Default)]
pub struct SleepSkipper {
    /// No thread is moved ahead by more than this, which is as long as a fork may wait for it.
    allowance: Duration,
    threads: HashMap<Pid, Skipped>,
    /// The threads that are to be woken by [`wake`].
    pub due: Vec<Pid>,
}

impl SleepSkipper {
    pub fn new(allowance: Duration) -> SleepSkipper {
        SleepSkipper { allowance, ..SleepSkipper::default() }
    }

    /// Has a thread woken, if it is in a long sleep that the allowance covers.
    pub fn skip(&mut self, tid: Pid) {
        let Some(end) = end_of_sleep(tid).filter(|_| !self.sleeps_on(tid)) else { return };
        let left = end.saturating_duration_since(Instant::now());
        let time = left + self.threads.get(&tid).map_or(Duration::ZERO, |earlier| earlier.time);
        if left > SHORTEST && time <= self.allowance {
            self.threads.insert(tid, Skipped { time, end });
            self.due.push(tid);
        }
    }

    /// Whether a thread that was woken has looked at the clock, and sleeps until the same moment again.
    pub fn sleeps_on(&self, tid: Pid) -> bool {
        let ends = self.threads.get(&tid).and_then(|it| Some((it.end, end_of_sleep(tid)?)));
        ends.is_some_and(|(old, new)| old.max(new) - old.min(new) < SAME_END)
    }

    /// The most time by which a thread was moved ahead.
    pub fn skipped(&self) -> Duration {
        self.threads.values().map(|thread| thread.time).max().unwrap_or_default()
    }
}

/// Has a thread's sleep return as if its time were up.
pub fn wake(tracer: &mut Tracer, tid: Pid) {
    let Some(thread) = end_of_sleep(tid).and_then(|_| tracer.halt(tid)) else { return };
    let is_asleep = |call: &Registers| {
        thread.stop() == Stop::Paused
            && call.syscall() == Some(Syscall::clock_nanosleep)
            && call.result() < 0
    };
    if let Some(registers) = thread.registers().filter(is_asleep) {
        thread.set_registers(registers.outside_syscall().with_result(0));
    }
    tracer.resume(thread);
}
