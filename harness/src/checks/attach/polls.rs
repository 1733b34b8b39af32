//! Follows a sleeping thread that we do not trace to its next sleep, to see which paths it polls.

use std::time::{Duration, Instant};

use nix::unistd::Pid;

use crate::inspect::waits;
use crate::model::Stack;
use crate::proof::clues::{Calls, Polled};
use crate::sys::arch::{Registers, Syscall};
use crate::sys::calls::row::{Row, Waits};
use crate::sys::visit;
use crate::text;

/// The most time that is spent on waiting for sleeps to end.
const BUDGET: Duration = Duration::from_millis(600);
/// How long one round of a loop may take, without its sleep.
const ROUND: Duration = Duration::from_millis(50);

/// One thread is followed for each distinct stack.
pub fn observe(stacks: &[Stack]) -> Vec<Polled> {
    let began = Instant::now();
    let alike = text::grouped(stacks, |stack| stack.place());
    let follow = |stacks: &Vec<&Stack>| {
        let (pid, tid) = (Pid::from_raw(stacks[0].pid), Pid::from_raw(stacks[0].tid));
        let left = waits::time_left(tid).filter(|_| waits::wait_of(tid) == waits::SLEEP);
        let left = left.filter(|&left| left < BUDGET.saturating_sub(began.elapsed()))?;
        Some(one_round(pid, tid, left + ROUND))
    };
    alike.iter().filter_map(follow).flatten().collect()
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
