//! Tells the processes that will leave by themselves from those that a command has leaked.

use std::time::Duration;

use nix::unistd::Pid;

use crate::inspect::pools;
use crate::inspect::waits::{self, Wait};
use crate::model::Position;
use crate::proof::survey::Survey;

/// Whether one of a process's threads is at work, or will wake within this time.
pub fn may_act_within(pid: Pid, time: Duration) -> bool {
    waits::sample(pid).iter().any(|thread| match thread.wait {
        Wait::Running | Wait::Stopped => true,
        _ => waits::time_left(thread.tid).is_some_and(|left| left <= time),
    })
}

/// The processes of a survey that are not about to leave. One that waits only for such processes is about to.
pub fn staying(survey: &Survey) -> Vec<&Position> {
    let is_leaving = |position: &&Position| {
        let (pid, stack) = (Pid::from_raw(position.pid), survey.stack_of(position.pid));
        let is_done = stack.is_some_and(|stack| pools::awaits_leave_to_exit(&stack.python));
        is_done && waits::time_left(pid).is_some() || pools::is_resource_tracker(pid)
    };
    let (mut leaving, mut staying): (Vec<_>, Vec<_>) =
        survey.positions.iter().partition(is_leaving);
    loop {
        let has_left = |pid: &i32| leaving.iter().any(|other| other.pid == *pid);
        let follows =
            |it: &mut &Position| !it.held_by.is_empty() && it.held_by.iter().all(has_left);
        let next = Vec::from_iter(staying.extract_if(.., follows));
        if next.is_empty() {
            return staying;
        }
        leaving.extend(next);
    }
}
