//! The agents of one job: starting them, asking them, and the one loop that waits on them all.

mod judge;
mod timeline;

use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::JobAbort;
use super::lifeline::{Lifeline, interest};
use super::member::Member;
use super::proof::Prover;
use super::tree::Tree;
use crate::model::{Finding, StepRef, Verdict};
use crate::protocol::{Reply, Request};
use crate::sys::Status;

pub use judge::{LEAK_GRACE, STUCK};

/// How often a busy agent is checked for a deadlock. That is one small read while it is healthy.
const GLANCE: Duration = Duration::from_millis(5);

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
        place: &StepRef,
        limit: Duration,
    ) -> Result<Who, JobAbort> {
        let (who, [socket, output]) = self.add(&place.process)?;
        // A group of its own, so that a subject's `kill(0, ...)` does not reach the keeper.
        command.stdin(socket).stdout(output.try_clone()?).stderr(output).process_group(0);
        let child = command.spawn().map_err(|error| {
            JobAbort::Failed(format!("cannot start {}: {error}", command.get_program().display()))
        })?;
        drop(command);
        let pid = Pid::from_raw(child.id() as i32);
        self.tree.plant(pid);
        self.introduce(who, pid, place, limit);
        self.greet(who)
    }

    /// Has an agent start another, and waits until that one is ready.
    pub fn start(
        &mut self,
        parent: Who,
        name: &str,
        fork: bool,
        place: &StepRef,
        limit: Duration,
    ) -> Result<Who, JobAbort> {
        let who = self.post_start(parent, name, fork, place, limit)?;
        self.admit(parent, who, fork, place, limit)?;
        self.greet(who)
    }

    /// The first part of [`Self::start`], which waits for nothing.
    pub fn post_start(
        &mut self,
        parent: Who,
        name: &str,
        fork: bool,
        place: &StepRef,
        limit: Duration,
    ) -> Result<Who, JobAbort> {
        let (who, descriptors) = self.add(name)?;
        let reap = std::mem::take(&mut self.members[parent].to_reap);
        self.members[who].parent = Some(parent);
        self.assign(parent, place, limit);
        self.members[parent].channel.send(&Request::Start { fork, reap }, descriptors.into())?;
        Ok(who)
    }

    /// The second part: waits for the parent's word. The child has yet to say that it is ready.
    pub fn admit(
        &mut self,
        parent: Who,
        who: Who,
        fork: bool,
        place: &StepRef,
        limit: Duration,
    ) -> Result<(), JobAbort> {
        let (Reply::Started { pid }, Some(parent)) =
            (self.reply(parent)?, self.members[parent].pid)
        else {
            return Err(self.out_of_turn(parent));
        };
        let pid = Pid::from_raw(pid);
        if self.tree.untraced.is_some() {
            self.tree.adopt(parent, pid, fork);
            self.members[who].pidfd = crate::sys::pidfd(pid);
        }
        self.introduce(who, pid, place, limit);
        Ok(())
    }

    fn add(&mut self, name: &str) -> Result<(Who, [OwnedFd; 2]), JobAbort> {
        let (member, descriptors) = Member::new(name)?;
        // A worker that is gone and forgotten gives up its place, so that a pool never grows.
        let free = |old: &Member| old.retired && old.ended.is_some() && old.failure.is_none();
        let Some(who) = self.members.iter().position(free) else {
            self.members.push(member);
            return Ok((self.members.len() - 1, descriptors));
        };
        let old = std::mem::replace(&mut self.members[who], member);
        if let Some((pid, parent)) = old.pid.zip(old.parent) {
            self.tree.processes.remove(&pid);
            self.members[parent].to_reap.push(pid.as_raw());
        }
        Ok((who, descriptors))
    }

    fn introduce(&mut self, who: Who, pid: Pid, place: &StepRef, limit: Duration) {
        self.members[who].pid = Some(pid);
        self.tree.processes.entry(pid).or_default().is_agent = true;
        self.assign(who, place, limit);
    }

    fn greet(&mut self, who: Who) -> Result<Who, JobAbort> {
        match self.reply(who)? {
            Reply::Ready => Ok(who),
            _ => Err(self.out_of_turn(who)),
        }
    }

    fn assign(&mut self, who: Who, place: &StepRef, limit: Duration) {
        self.members[who].begin(place, limit);
        self.tree.place = Some(place.clone());
    }

    /// Sends a request, whose reply [`Self::take_reply`] will have.
    pub fn post(
        &mut self,
        who: Who,
        request: &Request,
        place: &StepRef,
        limit: Duration,
    ) -> Result<(), JobAbort> {
        self.assign(who, place, limit);
        Ok(self.members[who].channel.send(request, Vec::new())?)
    }

    /// Sends a request and waits for its success. Every other way for that to end is a finding.
    pub fn ask(
        &mut self,
        who: Who,
        request: &Request,
        place: &StepRef,
        limit: Duration,
    ) -> Result<Reply, JobAbort> {
        self.post(who, request, place, limit)?;
        self.reply(who)
    }

    /// Waits for the success of what was posted.
    pub fn reply(&mut self, who: Who) -> Result<Reply, JobAbort> {
        loop {
            match self.take_reply(who) {
                Some(reply) => return reply.map_err(JobAbort::Refused),
                None => self.turn()?,
            }
        }
    }

    /// An agent's reply, or the error that it reported, if either has come.
    pub fn take_reply(&mut self, who: Who) -> Option<Result<Reply, Box<Finding>>> {
        let reply = match self.members[who].reply.take()? {
            Reply::Failed { message } => Err(Box::new(self.finding(who, Verdict::Error, message))),
            reply => Ok(reply),
        };
        self.members[who].finish();
        self.members[who].pid.inspect(|&pid| self.tree.survey(pid));
        Some(reply)
    }

    /// Kills an agent and all that it started, and judges it no further.
    pub fn retire(&mut self, who: Who) {
        let member = &mut self.members[who];
        (member.retired, member.task, member.reply) = (true, None, None);
        member.fate = Some(Status::Killed(Signal::SIGKILL as i32));
        if let Some(pid) = member.pid {
            self.tree.kill_branch(pid);
        }
    }

    /// The same, and waits until it is gone, with the locks and files that it had open.
    pub fn dismiss(&mut self, who: Who) -> Result<(), JobAbort> {
        const DYING: Duration = Duration::from_secs(5);
        let began = Instant::now();
        self.retire(who);
        while self.members[who].ended.is_none() && began.elapsed() < DYING {
            self.turn()?;
        }
        Ok(())
    }

    pub fn lifeline(&mut self) -> &mut Lifeline {
        self.lifeline
    }

    /// Tells an agent to leave, and waits until it has, with status 0.
    pub fn exit(
        &mut self,
        who: Who,
        now: bool,
        place: &StepRef,
        limit: Duration,
    ) -> Result<(), JobAbort> {
        self.ask(who, &Request::Exit { now }, place, limit)?;
        self.await_end(who, Status::Exited(0), place, limit)
    }

    pub fn kill(&mut self, who: Who, place: &StepRef, limit: Duration) -> Result<(), JobAbort> {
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
        place: &StepRef,
        limit: Duration,
    ) -> Result<(), JobAbort> {
        self.members[who].fate = Some(fate);
        self.assign(who, place, limit);
        while self.members[who].ended.is_none() {
            self.turn()?;
        }
        self.members[who].finish();
        Ok(())
    }

    /// With every agent gone, waits for what they started to end too.
    pub fn settle(&mut self) -> Result<(), JobAbort> {
        while self.judges_leaks && !self.tree.is_empty() {
            self.turn()?;
        }
        Ok(())
    }

    /// Lets time pass, to within microseconds, and judges the agents meanwhile.
    pub fn pause_until(&mut self, end: Instant) -> Result<(), JobAbort> {
        while let Some(left) = end.checked_duration_since(Instant::now()) {
            if left > GLANCE { self.turn()? } else { self.sleep(left)? }
        }
        Ok(())
    }

    /// Judges what is known, then sleeps until there is more to know.
    ///
    /// The fault of an expendable agent is left with it, and ends nothing else.
    pub fn turn(&mut self) -> Result<(), JobAbort> {
        let finding = match self.judge_then_sleep() {
            Err(JobAbort::Finding(finding)) => finding,
            other => return other,
        };
        let at_fault = |m: &Member| m.expendable && !m.retired && m.name == finding.process;
        let Some(who) = self.members.iter().position(at_fault) else {
            return Err(JobAbort::Finding(finding));
        };
        self.members[who].failure = Some(finding);
        self.retire(who);
        Ok(())
    }

    fn judge_then_sleep(&mut self) -> Result<(), JobAbort> {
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
        // With no tracer, nothing announces the end of a grandchild, or a write to the cache.
        let ending = |member: &Member| {
            (member.closed_at.is_some() || member.retired) && member.living().is_some()
        };
        let blind = self.tree.untraced.is_some()
            && (self.tree.tripwire.is_some() || self.members.iter().any(ending));
        let at_rest = !self.judges_leaks
            && self.tree.snare.is_none()
            && self.members.iter().all(|member| member.task.is_none());
        self.sleep(match () {
            () if blind => GLANCE / 20,
            () if at_rest => GLANCE * 100,
            () => GLANCE,
        })
    }

    fn sleep(&mut self, limit: Duration) -> Result<(), JobAbort> {
        let (mut watched, mut owners) = (Vec::new(), Vec::new());
        for (who, member) in self.members.iter().enumerate() {
            if member.closed_at.is_none() && member.garbled.is_none() && !member.retired {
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
        for pid in self.tree.pump() {
            self.note_helper_crash(pid);
        }
        // Until its parent has named it, a new agent cannot be told from a helper.
        if self.members.iter().all(|member| member.pid.is_some()) {
            self.tree.processes.retain(|_, process| process.is_agent || process.status.is_none());
        }
        Ok(())
    }

    fn note_helper_crash(&mut self, pid: Pid) {
        let Some(process) = self.tree.processes.get(&pid).filter(|process| !process.is_agent)
        else {
            return;
        };
        let member_of = |pid: &Pid| self.members.iter().position(|member| member.pid == Some(*pid));
        if let Some(((crash, status), owner)) = process
            .crash
            .as_ref()
            .zip(process.status)
            .zip(process.lineage.iter().find_map(member_of))
        {
            self.members[owner]
                .ignored
                .get_or_insert(format!("its helper `{}` {status}", crash.command));
        }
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
        Finding { step: place.cloned(), output: member.output.tail(), ..finding }
    }

    pub fn out_of_turn(&mut self, who: Who) -> JobAbort {
        self.finding(who, Verdict::Error, "it answered another request".to_owned()).into()
    }
}
