//! The agents of one job, and the loop that waits on them and judges each way that they can fail.

use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::Halt;
use super::lifeline::{Lifeline, interest};
use super::member::{Member, Task};
use super::proof::Prover;
use super::tree::Tree;
use crate::diagnosis::{Finding, Place, waits};
use crate::os::{Status, proc};
use crate::protocol::{Reply, Request};
use crate::text;
use crate::verdict::Verdict;

/// How long a process may outlive the one that started it.
pub const LEAK_GRACE: Duration = Duration::from_secs(2);
/// How often a busy agent is checked for a deadlock. That is one small read while it is healthy.
const GLANCE: Duration = Duration::from_millis(5);
/// How often the whole tree is.
const SEARCH: Duration = Duration::from_millis(40);
/// How long an agent may live on with its channel closed, as it does briefly when it ends.
const MUTE_GRACE: Duration = Duration::from_secs(5);

pub const STUCK: &str = "it can never wake: every thread waits on a lock or condition that only this process could release";

/// An index into [`Stage::members`].
pub type Who = usize;

pub struct Stage<'a> {
    pub tree: Tree<'a>,
    pub members: Vec<Member>,
    pub judges_leaks: bool,
    lifeline: &'a mut Lifeline,
    prover: Prover,
    glanced: Instant,
    searched: Instant,
}

impl<'a> Stage<'a> {
    pub fn new(tree: Tree<'a>, lifeline: &'a mut Lifeline, judges_leaks: bool) -> Self {
        let (glanced, searched, prover) = (Instant::now(), Instant::now(), Prover::default());
        Stage { tree, members: Vec::new(), judges_leaks, lifeline, prover, glanced, searched }
    }

    /// Starts the first agent, and waits until it is ready.
    pub fn open(
        &mut self,
        mut command: Command,
        place: &Place,
        limit: Duration,
    ) -> Result<Who, Halt> {
        let (who, [socket, output]) = self.add(&place.process)?;
        // A group of its own, so that a subject's `kill(0, ...)` does not reach the keeper.
        command.stdin(socket).stdout(output.try_clone()?).stderr(output).process_group(0);
        let child = command.spawn().map_err(|error| {
            Halt::Failed(format!("cannot start {}: {error}", command.get_program().display()))
        })?;
        drop(command);
        let pid = Pid::from_raw(child.id() as i32);
        self.tree.plant(pid);
        self.greet(who, pid, place, limit)?;
        Ok(who)
    }

    /// Has an agent start another, and waits until that one is ready.
    pub fn start(
        &mut self,
        parent: Who,
        name: &str,
        fork: bool,
        place: &Place,
        limit: Duration,
    ) -> Result<Who, Halt> {
        let (who, descriptors) = self.add(name)?;
        self.send(parent, &Request::Start { fork }, descriptors.into(), place, limit)?;
        let (Reply::Started { pid }, Some(parent)) =
            (self.reply(parent)?, self.members[parent].pid)
        else {
            return Err(self.out_of_turn(parent));
        };
        let pid = Pid::from_raw(pid);
        if self.tree.untraced.is_some() {
            self.tree.adopt(parent, pid, fork);
            let id = rustix::process::Pid::from_raw(pid.as_raw());
            let flags = rustix::process::PidfdFlags::empty();
            self.members[who].pidfd = id.and_then(|id| rustix::process::pidfd_open(id, flags).ok());
        }
        self.greet(who, pid, place, limit)?;
        Ok(who)
    }

    fn add(&mut self, name: &str) -> Result<(Who, [OwnedFd; 2]), Halt> {
        let (member, descriptors) = Member::new(name)?;
        self.members.push(member);
        Ok((self.members.len() - 1, descriptors))
    }

    fn greet(&mut self, who: Who, pid: Pid, place: &Place, limit: Duration) -> Result<(), Halt> {
        self.members[who].pid = Some(pid);
        self.tree.processes.entry(pid).or_default().is_agent = true;
        self.assign(who, place, limit);
        match self.reply(who)? {
            Reply::Ready => Ok(()),
            _ => Err(self.out_of_turn(who)),
        }
    }

    fn assign(&mut self, who: Who, place: &Place, limit: Duration) {
        let began = Instant::now();
        self.members[who].task = Some(Task { place: place.clone(), began, limit, earlier: None });
        self.tree.place = Some(place.clone());
    }

    fn send(
        &mut self,
        who: Who,
        request: &Request,
        descriptors: Vec<OwnedFd>,
        place: &Place,
        limit: Duration,
    ) -> Result<(), Halt> {
        self.assign(who, place, limit);
        Ok(self.members[who].channel.send(request, descriptors)?)
    }

    /// Sends a request and waits for its success. Every other way for that to end is a finding.
    pub fn ask(
        &mut self,
        who: Who,
        request: &Request,
        place: &Place,
        limit: Duration,
    ) -> Result<Reply, Halt> {
        self.send(who, request, Vec::new(), place, limit)?;
        self.reply(who)
    }

    fn reply(&mut self, who: Who) -> Result<Reply, Halt> {
        let reply = loop {
            match self.members[who].reply.take() {
                Some(Reply::Failed { message }) => {
                    return Err(self.finding(who, Verdict::Error, message).into());
                }
                Some(reply) => break reply,
                None => self.turn()?,
            }
        };
        self.members[who].task = None;
        self.members[who].pid.inspect(|&pid| self.tree.survey(pid));
        Ok(reply)
    }

    /// Tells an agent to leave, and waits until it has, with status 0.
    pub fn exit(
        &mut self,
        who: Who,
        now: bool,
        place: &Place,
        limit: Duration,
    ) -> Result<(), Halt> {
        self.ask(who, &Request::Exit { now }, place, limit)?;
        self.await_end(who, Status::Exited(0), place, limit)
    }

    pub fn kill(&mut self, who: Who, place: &Place, limit: Duration) -> Result<(), Halt> {
        // An earlier death must not pass for this one.
        self.tree.pump();
        self.judge_ends(true)?;
        if let Some(pid) = self.members[who].living() {
            kill(pid, Signal::SIGKILL).map_err(std::io::Error::from)?;
        }
        self.await_end(who, Status::Killed(Signal::SIGKILL as i32), place, limit)
    }

    fn await_end(
        &mut self,
        who: Who,
        fate: Status,
        place: &Place,
        limit: Duration,
    ) -> Result<(), Halt> {
        self.members[who].fate = Some(fate);
        self.assign(who, place, limit);
        while self.members[who].ended.is_none() {
            self.turn()?;
        }
        self.members[who].task = None;
        Ok(())
    }

    /// With every agent gone, waits for what they started to end too.
    pub fn settle(&mut self) -> Result<(), Halt> {
        while self.judges_leaks && !self.tree.is_empty() {
            self.turn()?;
        }
        Ok(())
    }

    /// Judges what is known, then sleeps until there is more to know.
    fn turn(&mut self) -> Result<(), Halt> {
        let glance = self.glanced.elapsed() >= GLANCE;
        if self.judge_ends(glance)? {
            return Ok(());
        }
        self.judge_channels()?;
        if glance {
            self.judge_waits()?;
            self.judge_leaks()?;
            self.glanced = Instant::now();
        }
        // With no tracer, nothing announces the end of a grandchild.
        let ending = |member: &Member| member.closed_at.is_some() && member.living().is_some();
        let blind = self.tree.untraced.is_some() && self.members.iter().any(ending);
        self.sleep(if blind { GLANCE / 20 } else { GLANCE })
    }

    fn sleep(&mut self, limit: Duration) -> Result<(), Halt> {
        let (mut watched, mut owners) = (Vec::new(), Vec::new());
        for (who, member) in self.members.iter().enumerate() {
            if member.closed_at.is_none() && member.garbled.is_none() {
                watched.push(PollFd::new(member.channel.as_fd(), interest(&member.channel)));
                owners.push((who, true));
            }
            if let Some(pipe) = &member.output.pipe {
                watched.push(PollFd::new(pipe.as_fd(), PollFlags::POLLIN));
                owners.push((who, false));
            }
        }
        let ready = self.lifeline.wait(&watched, limit)?;
        for ((who, is_channel), _) in owners.into_iter().zip(ready).filter(|(_, ready)| *ready) {
            match is_channel {
                true => self.members[who].listen(),
                false => drop(self.members[who].output.read()),
            }
        }
        self.tree.pump();
        Ok(())
    }

    /// Judges the agents that have ended. Returns whether there is something new for the caller.
    fn judge_ends(&mut self, look: bool) -> Result<bool, Halt> {
        let mut news = false;
        for who in 0..self.members.len() {
            let member = &mut self.members[who];
            let Some(pid) = member.living() else { continue };
            let look = self.tree.untraced.is_some() && (look || member.closed_at.is_some());
            let reported = self.tree.processes.get(&pid).and_then(|process| process.status);
            let Some(status) = reported.or_else(|| look.then(|| member.status_by_looking(pid))?)
            else {
                continue;
            };
            // Its last reply may say that it leaves as told, so the caller hears that first.
            member.listen();
            news = true;
            if member.reply.is_some() && member.task.is_some() && member.fate.is_none() {
                continue;
            }
            member.ended = Some((status, Instant::now()));
            let detail = match (status, member.fate) {
                (_, Some(fate)) if fate == status => continue,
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

    fn judge_channels(&mut self) -> Result<(), Halt> {
        for (who, member) in self.members.iter().enumerate() {
            let Some(pid) = member.living() else { continue };
            let mute = member.closed_at.is_some_and(|since| since.elapsed() > MUTE_GRACE);
            let detail = match &member.garbled {
                Some(why) => format!("it wrote to forkcheck's own channel: {why}"),
                None if mute && proc::stat(pid).is_none() => {
                    let why = "the subject reaped it, and only tracing could tell how it ended";
                    return Err(Halt::Failed(format!("{} is gone: {why}", member.name)));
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

    fn judge_waits(&mut self) -> Result<(), Halt> {
        let living =
            self.members.iter().enumerate().filter_map(|(who, m)| Some((who, m.living()?)));
        let (busy, idle): (Vec<_>, Vec<_>) = living.partition(|&(who, _)| {
            self.members[who].task.is_some() && self.members[who].reply.is_none()
        });
        let idle: Vec<Pid> = idle.into_iter().map(|(_, pid)| pid).collect();
        for &(who, pid) in &busy {
            if self.prover.is_deadlocked(&mut self.tree, pid, &idle) {
                return Err(self.deadlock(who, pid).into());
            }
        }
        if let Some(&(who, _)) = busy.first().filter(|_| self.searched.elapsed() >= SEARCH) {
            if let Some(culprit) = self.prover.standstill(&mut self.tree, &idle) {
                let stuck = busy.iter().find(|&&(_, pid)| pid == culprit);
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

    fn judge_deadline(&mut self, who: Who, pid: Pid) -> Result<(), Halt> {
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

    fn judge_leaks(&mut self) -> Result<(), Halt> {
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
            let owner = owner.or_else(|| self.members.iter().all(overdue).then_some(0));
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
        Err(Finding { place: born_in.or(finding.place), ..finding }.into())
    }

    /// A finding about an agent, in the step under way.
    pub fn finding(&mut self, who: Who, verdict: Verdict, detail: String) -> Finding {
        let mut finding = Finding::new(verdict, &self.members[who].name, detail);
        if let Some(pid) = self.members[who].pid {
            finding.lost_threads = self.tree.lost_threads(pid, pid);
        }
        self.place(who, finding)
    }

    fn place(&mut self, who: Who, finding: Finding) -> Finding {
        let member = &mut self.members[who];
        let place = member.task.as_ref().map(|task| &task.place).or(self.tree.place.as_ref());
        Finding { place: place.cloned(), output: member.output.tail(), ..finding }
    }

    pub fn out_of_turn(&mut self, who: Who) -> Halt {
        self.finding(who, Verdict::Error, "it answered another request".to_owned()).into()
    }
}
