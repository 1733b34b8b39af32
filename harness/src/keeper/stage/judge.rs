//! Each way in which an agent can fail without saying so: it ends, goes mute, hangs or leaks.

use std::time::{Duration, Instant};

use nix::unistd::Pid;

use super::{Stage, Who};
use crate::diagnosis::waits;
use crate::keeper::JobAbort;
use crate::keeper::member::Member;
use crate::model::{Finding, Verdict};
use crate::sys::{Status, proc};
use crate::text;

/// How long a process may outlive the one that started it.
pub const LEAK_GRACE: Duration = Duration::from_secs(2);
/// How often the whole tree is checked for a deadlock.
const SEARCH: Duration = Duration::from_millis(40);
/// How long an agent may live on with its channel closed, as it does briefly when it ends.
const MUTE_GRACE: Duration = Duration::from_secs(5);

pub const STUCK: &str = "it can never wake: every thread waits on a lock or condition that only this process could release";

impl Stage<'_> {
    /// Judges the agents that have ended. Returns whether there is something new for the caller.
    pub(super) fn judge_ends(&mut self, look: bool) -> Result<bool, JobAbort> {
        let mut news = false;
        for who in 0..self.members.len() {
            let member = &mut self.members[who];
            let Some(pid) = member.living() else { continue };
            let look = self.tree.untraced.is_some()
                && (look || member.closed_at.is_some() || member.retired);
            let reported = self.tree.processes.get(&pid).and_then(|process| process.status);
            let Some(status) = reported.or_else(|| look.then(|| member.status_by_looking(pid))?)
            else {
                continue;
            };
            // Its last reply may say that it leaves as told, so the caller hears that first.
            member.listen();
            news = true;
            if member.reply.is_some()
                && member.task.is_some()
                && member.fate.is_none()
                && !member.expendable
            {
                continue;
            }
            member.ended = Some((status, Instant::now()));
            let detail = match (status, member.fate) {
                (_, Some(fate)) if fate == status || member.retired => continue,
                (Status::Killed(_), _) => {
                    let finding = self.tree.crash(pid, &self.members[who].name, status);
                    return Err(self.place(who, finding).into());
                }
                (_, Some(_)) => format!("it {status} instead of 0"),
                (_, None) => format!("it {status} before it was told to"),
            };
            return Err(self.finding(who, Verdict::Error, detail).into());
        }
        Ok(news)
    }

    pub(super) fn judge_channels(&mut self) -> Result<(), JobAbort> {
        for (who, member) in self.members.iter().enumerate() {
            let Some(pid) = member.living().filter(|_| !member.retired) else { continue };
            let mute = member.closed_at.is_some_and(|since| since.elapsed() > MUTE_GRACE);
            let detail = match &member.garbled {
                Some(why) => format!("it wrote to forkcheck's own channel: {why}"),
                None if mute && proc::stat(pid).is_none() => {
                    let why = "the subject reaped it, and only tracing could tell how it ended";
                    return Err(JobAbort::Failed(format!("{} is gone: {why}", member.name)));
                }
                None if mute && member.fate.is_none() => {
                    "it closed forkcheck's channel, or replaced itself by another program"
                        .to_owned()
                }
                None => continue,
            };
            return Err(self.finding(who, Verdict::Error, detail).into());
        }
        Ok(())
    }

    pub(super) fn judge_waits(&mut self) -> Result<(), JobAbort> {
        let living =
            self.members.iter().enumerate().filter_map(|(who, m)| Some((who, m.living()?)));
        let (busy, idle): (Vec<_>, Vec<_>) = living.partition(|&(who, _)| {
            self.members[who].task.is_some() && self.members[who].reply.is_none()
        });
        let idle = idle.into_iter().filter(|&(who, _)| !self.members[who].retired);
        let idle: Vec<Pid> = idle.map(|(_, pid)| pid).collect();
        for &(who, pid) in &busy {
            if self.prover.is_deadlocked_alone(&mut self.tree, pid, &idle) {
                return Err(self.deadlock(who, pid).into());
            }
        }
        if let Some(&(who, _)) = busy.first().filter(|_| self.searched.elapsed() >= SEARCH) {
            if let Some(culprit) = self.prover.standstill(&mut self.tree, &idle) {
                let lineage = self.tree.processes.get(&culprit).map_or(&[][..], |p| &p.lineage);
                let mut nearest = std::iter::once(&culprit).chain(lineage);
                let stuck = nearest.find_map(|above| busy.iter().find(|(_, pid)| pid == above));
                return Err(self.deadlock(stuck.map_or(who, |&(who, _)| who), culprit).into());
            }
            self.searched = Instant::now();
        }
        busy.into_iter().try_for_each(|(who, pid)| self.judge_deadline(who, pid))
    }

    fn deadlock(&mut self, who: Who, culprit: Pid) -> Finding {
        let detail = match self.members[who].pid.filter(|&pid| pid != culprit) {
            None => STUCK.to_owned(),
            Some(pid) => {
                let wait = waits::Thread::sample(pid).map(|thread| thread.describe());
                let (wait, helper) = (wait.unwrap_or_default(), proc::command_line(culprit));
                format!(
                    "it {wait}, and a process that the subject started can never wake: `{helper}`"
                )
            }
        };
        let mut finding = self.finding(who, Verdict::Deadlock, detail);
        self.tree.examine(culprit, true, &mut finding);
        finding
    }

    fn judge_deadline(&mut self, who: Who, pid: Pid) -> Result<(), JobAbort> {
        const HELPER_LIMIT: usize = 3;
        let Some(task) = &mut self.members[who].task else {
            return Ok(());
        };
        let (spent, limit) = (task.began.elapsed(), task.limit);
        if spent < limit - (limit / 2).min(Duration::from_secs(1)) {
            return Ok(());
        }
        let Some((then, earlier)) = task.earlier.as_ref().filter(|_| spent >= limit) else {
            task.earlier.get_or_insert_with(|| (Instant::now(), waits::sample(pid)));
            return Ok(());
        };
        let how = waits::describe(earlier, &waits::sample(pid), then.elapsed());
        let mut detail = format!("not done after {}: {how}", text::duration(limit));
        let mut helpers = self.tree.started_by(pid);
        helpers.retain(|helper| !self.members.iter().any(|member| member.pid == Some(*helper)));
        helpers.truncate(HELPER_LIMIT);
        for thread in helpers.iter().filter_map(|&helper| waits::Thread::sample(helper)) {
            detail += &format!("; `{}` {}", proc::command_line(thread.tid), thread.describe());
        }
        let mut finding = self.finding(who, Verdict::Timeout, detail);
        self.tree.examine(pid, true, &mut finding);
        finding.stacks.extend(helpers.into_iter().flat_map(|pid| self.tree.stacks(pid, true)));
        Err(finding.into())
    }

    pub(super) fn judge_leaks(&mut self) -> Result<(), JobAbort> {
        let overdue =
            |member: &Member| member.ended.is_some_and(|(_, at)| at.elapsed() > LEAK_GRACE);
        if !self.judges_leaks || !self.members.iter().any(overdue) {
            return Ok(());
        }
        let member_of = |pid: &Pid| self.members.iter().position(|member| member.pid == Some(*pid));
        let mut leaks = Vec::new();
        for pid in self.tree.living().into_iter().filter(|pid| member_of(pid).is_none()) {
            let process = self.tree.processes.get(&pid);
            let owner = process.and_then(|process| process.lineage.iter().find_map(member_of));
            // One whose owner is not known has surely outlived it once it has outlived them all.
            let sure = owner.filter(|_| process.is_some_and(|process| !process.is_guessed));
            let owner =
                sure.or_else(|| self.members.iter().all(overdue).then_some(owner.unwrap_or(0)));
            if let Some(owner) = owner.filter(|&owner| overdue(&self.members[owner])) {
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
        Err(Finding { step: born_in.or(finding.step), ..finding }.into())
    }
}
