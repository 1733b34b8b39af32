//! Each way in which an agent can fail without saying so: it ends, goes mute, hangs or leaks.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use nix::unistd::Pid;

use super::{AgentId, Supervisor};
use crate::inspect::{evidence, waits};
use crate::keeper::JobAbort;
use crate::model::{Finding, Verdict};
use crate::proof::{self, Circle, Premises, waits_on_itself};
use crate::supervise::crash::crash_finding;
use crate::sys::{Status, proc};
use crate::targets::agents::process::AgentProcess;
use crate::text;

/// How long a process may outlive the one that started it.
pub const LEAK_GRACE: Duration = Duration::from_secs(2);
/// How often the whole tree is checked for a deadlock.
const SEARCH: Duration = Duration::from_millis(40);
/// How long an agent may live on with its channel closed, as it does briefly when it ends.
const MUTE_GRACE: Duration = Duration::from_secs(5);

impl Supervisor<'_> {
    /// Judges the agents that have ended. Returns whether there is something new for the caller.
    pub(super) fn judge_ends(&mut self, look: bool) -> Result<bool, JobAbort> {
        let mut news = false;
        for agent in 0..self.agents.len() {
            let process = &mut self.agents[agent];
            let Some(pid) = process.living() else { continue };
            let look = self.tracer.table.untraced.is_some()
                && (look || process.closed_at.is_some() || process.retired);
            let reported = self.tracer.table.status(pid);
            let Some(status) = reported.or_else(|| look.then(|| process.status_by_looking(pid))?)
            else {
                continue;
            };
            // The agent's last reply may say that it leaves as told, so the caller hears that first.
            process.listen();
            news = true;
            if process.reply.is_some()
                && process.task.is_some()
                && process.fate.is_none()
                && !process.expendable
            {
                continue;
            }
            process.ended = Some((status, Instant::now()));
            if let Some(why) = process.gate.take().and_then(|mut gate| gate.failure()) {
                return Err(JobAbort::Failed(format!("cannot start {why}")));
            }
            let detail = match (status, process.fate) {
                (_, Some(fate)) if fate == status || process.retired => continue,
                (Status::Killed(_), _) => {
                    let finding = crash_finding(self.tracer, pid, &self.agents[agent].name, status);
                    return Err(self.in_step(agent, finding).into());
                }
                (_, Some(_)) => format!("it {status} instead of 0"),
                (_, None) => format!("it {status} before it was told to"),
            };
            return Err(self.finding(agent, Verdict::Error, detail).into());
        }
        Ok(news)
    }

    pub(super) fn judge_channels(&mut self) -> Result<(), JobAbort> {
        for (agent, process) in self.agents.iter().enumerate() {
            let Some(pid) = process.living().filter(|_| !process.retired) else { continue };
            let mute = process.closed_at.is_some_and(|since| since.elapsed() > MUTE_GRACE);
            let detail = match &process.garbled {
                Some(why) => format!("it wrote to forkcheck's own channel: {why}"),
                None if mute && proc::stat(pid).is_none() => {
                    let why = "the subject reaped it, and only tracing could tell how it ended";
                    return Err(JobAbort::Failed(format!("{} is gone: {why}", process.name)));
                }
                None if mute && process.fate.is_none() => {
                    "it closed forkcheck's channel, or replaced itself by another program"
                        .to_owned()
                }
                None => continue,
            };
            return Err(self.finding(agent, Verdict::Error, detail).into());
        }
        Ok(())
    }

    pub(super) fn judge_waits(&mut self) -> Result<(), JobAbort> {
        let living =
            self.agents.iter().enumerate().filter_map(|(agent, m)| Some((agent, m.living()?)));
        let (busy, idle): (Vec<_>, Vec<_>) = living.partition(|&(agent, _)| {
            self.agents[agent].task.is_some() && self.agents[agent].reply.is_none()
        });
        let idle = idle.into_iter().filter(|&(agent, _)| !self.agents[agent].retired);
        let idle: Vec<Pid> = idle.map(|(_, pid)| pid).collect();
        // A process that waits on its own locks is cheap to find, and so is looked for at every turn.
        let is_search_due = self.searched.elapsed() >= SEARCH;
        for &(agent, pid) in busy.iter().filter(|(_, pid)| is_search_due || waits_on_itself(*pid)) {
            if let Some(circle) = self.find_deadlock(agent, pid, &idle) {
                // The agent that is at fault may be another than the one that it blocks.
                let lineage = self.tracer.table.lineage(circle.culprit);
                let mut nearest = std::iter::once(&circle.culprit).chain(lineage);
                let stuck = nearest.find_map(|above| busy.iter().find(|(_, pid)| pid == above));
                return Err(self
                    .deadlock(stuck.map_or(agent, |&(agent, _)| agent), &circle)
                    .into());
            }
        }
        if is_search_due {
            self.searched = Instant::now();
        }
        busy.into_iter().try_for_each(|(agent, pid)| self.judge_deadline(agent, pid))
    }

    /// `idle` are the agents that wait for the keeper's next request.
    fn find_deadlock(&mut self, agent: AgentId, pid: Pid, idle: &[Pid]) -> Option<Circle> {
        let alone = Premises { bystanders: idle, ..Premises::default() };
        if let Some(circle) = self.prover.prove(self.tracer, pid, alone) {
            return Some(circle);
        }
        // While no agent can reply, the keeper makes no request. A pool does, when it gets a new job.
        let standstill = Premises { whole_tree: true, idle_threads: idle, ..alone };
        let circle = self.prover.prove(self.tracer, pid, standstill)?;
        (circle.culprit_waits_on_itself || !self.agents[agent].expendable).then_some(circle)
    }

    fn deadlock(&mut self, agent: AgentId, circle: &Circle) -> Finding {
        let culprit = circle.culprit;
        let detail = match self.agents[agent].pid.filter(|&pid| pid != culprit) {
            None => circle.detail().to_owned(),
            Some(pid) => {
                let wait = waits::Thread::sample(pid).map(|thread| thread.describe());
                let (wait, helper) = (wait.unwrap_or_default(), proc::command_line(culprit));
                format!(
                    "it {wait}, and a process that the subject started can never wake: `{helper}`"
                )
            }
        };
        let mut finding = self.finding(agent, Verdict::Deadlock, detail);
        proof::examine_circle(self.tracer, circle, &mut finding);
        finding
    }

    fn judge_deadline(&mut self, agent: AgentId, pid: Pid) -> Result<(), JobAbort> {
        const HELPER_LIMIT: usize = 3;
        let Some(task) = &mut self.agents[agent].task else {
            return Ok(());
        };
        let (spent, limit) = (task.began.elapsed(), task.limit);
        let Some(how) = task.countdown.advance(self.tracer, pid, spent, limit) else {
            return Ok(());
        };
        let countdown = std::mem::take(&mut task.countdown);
        let mut detail = format!("not done after {}: {how}", text::duration(limit));
        let mut helpers = self.tracer.table.started_by(pid);
        helpers.retain(|helper| self.agent_of(*helper).is_none());
        helpers.truncate(HELPER_LIMIT);
        for thread in helpers.iter().filter_map(|&helper| waits::Thread::sample(helper)) {
            detail += &format!("; `{}` {}", proc::command_line(thread.tid), thread.describe());
        }
        let mut finding = self.finding(agent, Verdict::Timeout, detail);
        await_sleep(pid);
        evidence::examine(self.tracer, pid, &mut finding);
        finding
            .stacks
            .extend(helpers.into_iter().flat_map(|pid| evidence::stacks(self.tracer, pid)));
        countdown.explain(self.tracer, &mut finding);
        Err(finding.into())
    }

    pub(super) fn judge_leaks(&mut self) -> Result<(), JobAbort> {
        let overdue =
            |process: &AgentProcess| process.ended.is_some_and(|(_, at)| at.elapsed() > LEAK_GRACE);
        if !self.judges_leaks || !self.agents.iter().any(overdue) {
            return Ok(());
        }
        let agent_of = |pid: &Pid| self.agent_of(*pid);
        let mut leaks = Vec::new();
        // From /proc, which also shows a process that was started with tracing switched off.
        for pid in proc::descendants(nix::unistd::getpid())
            .into_iter()
            .filter(|pid| agent_of(pid).is_none())
        {
            let process = self.tracer.table.processes.get(&pid);
            let owner = process.and_then(|process| process.lineage.iter().find_map(agent_of));
            // One whose owner is not known has surely outlived it once it has outlived them all.
            let sure = owner.filter(|_| process.is_some_and(|process| !process.is_guessed));
            let owner =
                sure.or_else(|| self.agents.iter().all(overdue).then_some(owner.unwrap_or(0)));
            if let Some(owner) = owner.filter(|&owner| overdue(&self.agents[owner])) {
                leaks.push((owner, pid, process.and_then(|process| process.born_in.clone())));
            }
        }
        let Some((owner, _, born_in)) = leaks.first().cloned() else {
            return Ok(());
        };
        leaks.retain(|leak| leak.0 == owner);
        let shown = leaks.iter().take(5).map(|leak| format!("`{}`", proc::command_line(leak.1)));
        let (number, shown) = (text::count(leaks.len(), "process"), text::list(shown, "and"));
        let detail = format!("{number} that it started outlived it by 2 s: {shown}");
        let finding = self.finding(owner, Verdict::Leak, detail);
        let programs =
            BTreeSet::from_iter(leaks.iter().filter_map(|leak| proc::living_name(leak.1)));
        let essence = format!("left {}", text::list(programs, "and"));
        Err(Finding { step: born_in.or(finding.step), essence, ..finding }.into())
    }
}

/// Gives a thread that polls a moment to fall asleep, so that its stack is the same in every run.
fn await_sleep(tid: Pid) {
    let began = Instant::now();
    while waits::wait_of(tid) == waits::Wait::Running && began.elapsed() < Duration::from_millis(50)
    {
        std::thread::sleep(Duration::from_micros(100));
    }
}
