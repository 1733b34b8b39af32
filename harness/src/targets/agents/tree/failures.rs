//! The failures that an agent does not report itself: those that its supervisor sees, and a broken channel.

use std::time::{Duration, Instant};

use nix::unistd::Pid;

use super::{AgentId, AgentTree};
use crate::keeper::JobAbort;
use crate::model::Verdict;
use crate::supervise::policy::LeftoverChild;
use crate::supervise::{DueEnd, Leftovers, Ruling, Top, TopState};
use crate::sys::proc;
use crate::targets::agents::process::AgentProcess;

/// How long an agent may live on with its channel closed, as it does briefly when it ends.
const MUTE_GRACE: Duration = Duration::from_secs(5);

fn tops(agents: &[AgentProcess]) -> Vec<Top<'_>> {
    agents.iter().filter_map(AgentProcess::top).collect()
}

impl AgentTree<'_> {
    /// Takes in the agents that have ended. Returns whether there is something new for the caller.
    /// With no tracer to announce an end, `look` says to read it from `/proc`.
    pub(super) fn take_ends(&mut self, look: bool) -> Result<bool, JobAbort> {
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
            let told = if process.retired { Some(status) } else { process.fate };
            let (top, due) =
                (Top::busy(pid, &process.name), told.map_or(DueEnd::NotYet, DueEnd::AsTold));
            if let Some(finding) = self.supervisor.judge_top_end(self.tracer, &top, status, due) {
                return Err(self.in_step(agent, finding).into());
            }
        }
        Ok(news)
    }

    pub(super) fn check_channels(&mut self) -> Result<(), JobAbort> {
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

    /// Has the supervisor judge how the agents wait, how long they take, and what they have left.
    pub(super) fn supervise(&mut self) -> Result<(), JobAbort> {
        let ruling = self.supervisor.judge_waits(self.tracer, &tops(&self.agents));
        let ruling =
            ruling.or_else(|| (0..self.agents.len()).find_map(|agent| self.time_ruling(agent)));
        let Some(Ruling { top, finding, .. }) = ruling.or_else(|| self.leak_ruling()) else {
            return Ok(());
        };
        let agent = self.agent_of(top).expect("each top is an agent");
        Err(self.in_step(agent, finding).into())
    }

    fn time_ruling(&mut self, agent: AgentId) -> Option<Ruling> {
        self.agents[agent].top().filter(|top| top.state == TopState::Busy)?;
        let mut task = self.agents[agent].task.take()?;
        let (all, top) = (tops(&self.agents), self.agents[agent].top());
        let ruling = top
            .and_then(|top| self.supervisor.judge_time(self.tracer, &all, &top, &mut task.clock));
        self.agents[agent].task = Some(task);
        ruling
    }

    /// Under any other policy, what an agent leaves is its caller's to judge.
    fn leak_ruling(&mut self) -> Option<Ruling> {
        let fails = self.supervisor.policy.leftover_child == LeftoverChild::Fails;
        match fails.then(|| self.supervisor.judge_leftovers(self.tracer, &tops(&self.agents)))? {
            Leftovers::Judged(rulings) => rulings.into_iter().next(),
            Leftovers::Pending | Leftovers::Awaited => None,
        }
    }

    /// Keeps the first crash among the helpers of each agent and each command.
    pub(super) fn note_helper_end(&mut self, pid: Pid) {
        let mut all = tops(&self.agents);
        all.extend(self.commands.keys().map(|&pid| Top::busy(pid, "")));
        if all.iter().any(|top| top.pid == pid) {
            return;
        }
        let Some(Ruling { top, finding, .. }) =
            self.supervisor.judge_child_end(self.tracer, &all, pid)
        else {
            return;
        };
        let first = match self.agent_of(top) {
            Some(agent) => &mut self.agents[agent].ignored,
            None => self.commands.entry(top).or_default(),
        };
        first.get_or_insert(finding.detail);
    }
}
