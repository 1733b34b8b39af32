//! Every stage of judging, in order, for a tree whose only top is one command.

use std::time::Instant;

use nix::unistd::Pid;

use super::ends::DueEnd;
use super::leftovers::Leftovers;
use super::policy::{StuckChild, Weight};
use super::supervisor::Supervisor;
use super::time::Clock;
use super::top::{Ruling, Top, TopState};
use crate::sys::Status;
use crate::trace::Tracer;

pub struct SupervisedCommand {
    pub pid: Pid,
    pub due: DueEnd,
    /// `None` if it may run for ever.
    pub clock: Option<Clock>,
    pub ended: Option<(Status, Instant)>,
}

pub struct Judgement {
    pub rulings: Vec<Ruling>,
    /// No process is left to wait for.
    pub is_over: bool,
}

impl SupervisedCommand {
    fn top(&self) -> Top<'static> {
        let state = self.ended.map_or(TopState::Busy, |(_, at)| TopState::Ended(at));
        Top { state, ..Top::busy(self.pid, "the command") }
    }
}

impl Supervisor {
    /// Call this after each turn of the tracer, with the processes that have ended in it.
    pub fn judge_command(
        &mut self,
        tracer: &mut Tracer,
        command: &mut SupervisedCommand,
        ended: &[Pid],
    ) -> Judgement {
        let mut rulings = Vec::new();
        for &pid in ended {
            let top = command.top();
            match tracer.table.status(pid).filter(|_| pid == top.pid) {
                Some(status) => {
                    command.ended = Some((status, Instant::now()));
                    let finding = self.judge_top_end(tracer, &top, status, command.due);
                    rulings.extend(finding.map(|finding| top.ruling(Weight::Fails, pid, finding)));
                }
                None => rulings.extend(self.judge_child_end(tracer, &[top], pid)),
            }
            tracer.forget(pid);
        }

        let tops = [command.top()];
        let is_running = command.ended.is_none();
        if rulings.iter().all(|ruling| ruling.weight != Weight::Fails)
            && (is_running || self.policy.stuck_child == StuckChild::Fails)
        {
            rulings.extend(self.judge_waits(tracer, &tops));
        }
        let has_failed = rulings.iter().any(|ruling| ruling.weight == Weight::Fails);
        let leftovers = (!is_running).then(|| self.judge_leftovers(tracer, &tops));
        match leftovers {
            Some(Leftovers::Judged(left)) => {
                rulings.extend(left);
                return Judgement { rulings, is_over: true };
            }
            None | Some(Leftovers::Awaited) if !has_failed => {
                let clock = command.clock.as_mut();
                rulings.extend(
                    clock.and_then(|clock| self.judge_time(tracer, &tops, &tops[0], clock)),
                );
            }
            _ => {}
        }
        Judgement { rulings, is_over: false }
    }
}
