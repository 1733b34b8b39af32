//! Follows a sleeping thread that we do not trace to its next sleep, to see which paths it polls.

use std::time::{Duration, Instant};

use nix::libc;
use nix::time::{ClockId, clock_gettime};
use nix::unistd::Pid;

use crate::model::Stack;
use crate::proof::clues::{Calls, Polled};
use crate::sys::arch::{Registers, Syscall};
use crate::sys::calls::row::{Row, Waits};
use crate::sys::{proc, visit};
use crate::text;

/// The most time that is spent on waiting for sleeps to end.
const BUDGET: Duration = Duration::from_millis(600);
/// How long one round of a loop may take, without its sleep.
const ROUND: Duration = Duration::from_millis(50);

/// One thread is followed for each distinct stack.
pub fn observe(stacks: &[Stack]) -> Vec<Polled> {
    let began = Instant::now();
    let alike = text::grouped(stacks, |stack| &stack.native);
    let follow = |stacks: &Vec<&Stack>| {
        let (pid, tid) = (Pid::from_raw(stacks[0].pid), Pid::from_raw(stacks[0].tid));
        let left = sleep_left(tid).filter(|&left| began.elapsed() + left < BUDGET)?;
        Some(one_round(pid, tid, left + ROUND))
    };
    alike.iter().filter_map(follow).flatten().collect()
}

/// At most how long a thread has yet to sleep. `None` for any other kind of wait.
fn sleep_left(tid: Pid) -> Option<Duration> {
    let call = proc::Call::of(tid)?;
    let [first, second, third, _, fifth, _] = call.arguments;
    let time = |address: u64, unit: u64| {
        let fraction = Duration::from_nanos(proc::word(tid, address + 8)?.checked_mul(unit)?);
        Duration::from_secs(proc::word(tid, address)?).checked_add(fraction)
    };
    match call.syscall? {
        Syscall::clock_nanosleep if second as i32 & libc::TIMER_ABSTIME != 0 => {
            let now = clock_gettime(ClockId::from_raw(first as i32)).ok()?;
            Some(time(third, 1)?.saturating_sub(now.into()))
        }
        Syscall::clock_nanosleep => time(third, 1),
        Syscall::nanosleep => time(first, 1),
        Syscall::select if first == 0 => time(fifth, 1000),
        Syscall::pselect6 if first == 0 => time(fifth, 1),
        _ => None,
    }
    .filter(|&left| left < BUDGET)
}

fn one_round(pid: Pid, tid: Pid, limit: Duration) -> Vec<Polled> {
    let (mut calls, mut sleeps) = (Calls::new(pid), 0);
    visit::follow(tid, limit, |call: &Registers| {
        calls.note(tid, call);
        // The first call is the sleep that was interrupted.
        let waits = call.syscall().and_then(Row::of).and_then(|row| row.waits);
        sleeps +=
            usize::from(matches!(waits, Some(Waits::Sleep | Waits::Select | Waits::AsBefore)));
        // Under a tracer, a signal that is ignored could cut a transfer or one of these waits short.
        sleeps < 2
            && !calls.is_full()
            && !crate::trace::may_fail_with_eintr(call)
            && call.syscall() != Some(Syscall::execve)
    });
    if sleeps == 2 { calls.polled(1) } else { Vec::new() }
}
