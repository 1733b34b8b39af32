//! Judges the processes that outlive their top.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use nix::unistd::{Pid, getpid};

use super::forks::ForkRecorder;
use super::leaving;
use super::policy::{LeftoverChild, Weight};
use super::stuck::NOTE_LIMIT;
use super::supervisor::Supervisor;
use super::top::TopState;
use super::top::{self, Ruling, Top};
use crate::inspect::evidence;
use crate::model::Position;
use crate::model::{Finding, GapKind, Verdict};
use crate::proof::survey::Survey;
use crate::sys::proc;
use crate::text;
use crate::trace::Tracer;

/// How long a process may outlive the top that started it.
const GRACE: Duration = Duration::from_secs(2);
/// The most that a watched command's process gets, while it is at work or waits for a time.
const LONGEST_GRACE: Duration = Duration::from_secs(15);
const LEFTOVER_INTERVAL: Duration = Duration::from_millis(100);
/// The grace where each of many runs would wait for it.
const SHORT_GRACE: Duration = Duration::from_secs(1);

const LASTING_FORK: GapKind = GapKind {
    name: "lasting-fork",
    remedy: "have the command wait for its children, or end them, before it exits",
};

pub enum Leftovers {
    /// Nothing is decided yet.
    Pending,
    /// A fork that clean runs do not leave gets the run's time limit to end.
    Awaited,
    Judged(Vec<Ruling>),
}

impl Supervisor {
    /// Call this often once a top has ended.
    pub fn judge_leftovers(&mut self, tracer: &mut Tracer, tops: &[Top]) -> Leftovers {
        let are_gone_for = |time| tops.iter().all(|top| top.has_been_gone_for(time));
        let judged = match self.policy.leftover_child {
            LeftoverChild::Ignored => Some(Vec::new()),
            LeftoverChild::Fails => self.find_leak(tracer, tops).map(|leak| vec![leak]),
            LeftoverChild::Reported if tracer.is_empty() => Some(Vec::new()),
            LeftoverChild::Reported => self.report_leaks(tracer, &tops[0]),
            LeftoverChild::Ended => {
                let table = &tracer.table;
                let left = table
                    .living()
                    .into_iter()
                    .filter_map(|pid| Some((top::nearest(table, tops, pid)?, pid)));
                let left = Vec::from_iter(left);
                (left.is_empty() || are_gone_for(SHORT_GRACE)).then(|| {
                    left.into_iter()
                        .map(|(top, pid)| {
                            top.ruling(
                                Weight::Warning,
                                pid,
                                self.leak(tracer, top, pid, SHORT_GRACE),
                            )
                        })
                        .collect()
                })
            }
            LeftoverChild::Awaited => return self.await_forks(tracer, are_gone_for(GRACE)),
            LeftoverChild::ReportedAtSessionEnd => Some(self.judge_session_end(tracer, &tops[0])),
        };
        judged.map_or(Leftovers::Pending, Leftovers::Judged)
    }

    fn leak(&self, tracer: &Tracer, top: &Top, pid: Pid, time: Duration) -> Finding {
        let name = self.name(&tracer.table, top, pid, &proc::command_line(pid));
        let detail = format!("it outlived the command by {} s, and was ended", time.as_secs());
        Finding::new(Verdict::Leak, &name, detail)
    }

    /// `None` while a process may yet leave by itself.
    fn report_leaks(&mut self, tracer: &Tracer, top: &Top) -> Option<Vec<Ruling>> {
        let TopState::Ended(at) = top.state else { return None };
        if at.elapsed() < GRACE || self.searched.elapsed() < LEFTOVER_INTERVAL {
            return None;
        }
        self.searched = Instant::now();
        let left = self.patience.time.min(LONGEST_GRACE).saturating_sub(at.elapsed());
        let living = tracer.table.living();
        let have_settled = !living.iter().any(|&pid| leaving::may_act_within(pid, left));
        // Between two commands, a script looks settled for an instant.
        let had_settled = std::mem::replace(&mut self.have_leftovers_settled, have_settled);
        let is_over = left.is_zero() || have_settled && had_settled;
        if !is_over {
            return None;
        }
        let survey = Survey::of_tree(&tracer.table);
        let rule = |position: &Position| {
            let pid = Pid::from_raw(position.pid);
            let leak = self.leak(tracer, top, pid, at.elapsed());
            top.ruling(Weight::Reported, pid, survey.with_wait_of(pid, leak))
        };
        Some(leaving::staying(&survey).into_iter().take(NOTE_LIMIT).map(rule).collect())
    }

    /// The command may not have waited for a fork that is yet to come to its lock, or polls for it.
    fn await_forks(&mut self, tracer: &mut Tracer, is_grace_over: bool) -> Leftovers {
        let mut forks = tracer.table.living();
        forks.retain(|&pid| tracer.observer::<ForkRecorder>().is_some_and(|it| it.has(pid)));
        let leaves_none = self.forks.usual.as_ref().is_some_and(|usual| usual.lasting.is_empty());
        if forks.is_empty() {
            return Leftovers::Judged(Vec::new());
        } else if !is_grace_over {
            return Leftovers::Pending;
        } else if leaves_none && forks.iter().any(|&pid| !tracer.table.lost(pid).is_empty()) {
            return Leftovers::Awaited;
        }
        let place =
            |pid| format!("{:?}", evidence::stacks(tracer, pid).first().map(|stack| stack.place()));
        self.forks.ends.lasting = forks.into_iter().take(NOTE_LIMIT).map(place).collect();
        if let Some(usual) = self.forks.usual.as_ref().filter(|_| !leaves_none)
            && self.forks.ends.lasting.iter().any(|place| !usual.lasting.contains(place))
        {
            let detail = "a fork outlived the command at another place than in a clean run, and may have hung there";
            self.gaps.push(LASTING_FORK.gap(detail));
        }
        Leftovers::Judged(Vec::new())
    }

    fn find_leak(&self, tracer: &mut Tracer, tops: &[Top]) -> Option<Ruling> {
        let is_overdue = |top: &Top| top.has_been_gone_for(GRACE);
        if !tops.iter().any(is_overdue) {
            return None;
        }
        let top_of = |pid: &Pid| tops.iter().find(|top| top.pid == *pid);
        let mut leaks = Vec::new();
        // From /proc, which also shows a process that was started with tracing switched off.
        for pid in proc::descendants(getpid()).into_iter().filter(|pid| top_of(pid).is_none()) {
            let process = tracer.table.processes.get(&pid);
            let owner = process.and_then(|process| process.lineage.iter().find_map(top_of));
            // One whose owner is not known has surely outlived it once it has outlived them all.
            let sure = owner.filter(|_| process.is_some_and(|process| !process.is_guessed));
            let owner =
                sure.or_else(|| tops.iter().all(is_overdue).then_some(owner.unwrap_or(&tops[0])));
            if let Some(owner) = owner.filter(|owner| is_overdue(owner)) {
                leaks.push((owner, pid, process.and_then(|process| process.born_in.clone())));
            }
        }
        let (owner, first, step) = leaks.first().cloned()?;
        let pids =
            Vec::from_iter(leaks.iter().filter(|leak| leak.0.pid == owner.pid).map(|leak| leak.1));
        let shown = pids.iter().take(5).map(|&pid| format!("`{}`", proc::command_line(pid)));
        let (number, shown) = (text::count(pids.len(), "process"), text::list(shown, "and"));
        let detail = format!("{number} that it started outlived it by 2 s: {shown}");
        let programs = BTreeSet::from_iter(pids.iter().filter_map(|&pid| proc::living_name(pid)));
        let essence = format!("left {}", text::list(programs, "and"));
        let positions = Survey::of(&tracer.table, &pids).positions;
        let finding = Finding {
            step,
            essence,
            positions,
            ..owner.finding(&tracer.table, Verdict::Leak, detail)
        };
        Some(owner.ruling(Weight::Fails, first, finding))
    }
}
