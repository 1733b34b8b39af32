//! The keeper's side of one agent: its channel, its output and what it is doing.

use std::collections::VecDeque;
use std::io;
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use nix::unistd::Pid;

use crate::keeper::helper::Output;
use crate::model::{Finding, StepRef};
use crate::protocol::{Channel, Reply};
use crate::supervise::{Clock, Top, TopState};
use crate::sys::{self, Gate, Status, proc};

const HISTORY_LIMIT: usize = 100;

/// What an agent has been asked, and has not done yet.
pub struct Task {
    pub step: StepRef,
    pub clock: Clock,
}

/// What findings call an agent.
pub struct AgentName {
    text: String,
    role: Option<String>,
}

impl AgentName {
    /// For one of many like agents, of which timing decides which one fails.
    pub fn numbered(role: &str, number: usize) -> AgentName {
        AgentName { text: format!("{role} {number}"), role: Some(role.to_owned()) }
    }

    pub fn as_str(&self) -> &str {
        &self.text
    }
}

impl From<&str> for AgentName {
    fn from(name: &str) -> AgentName {
        AgentName { text: name.to_owned(), role: None }
    }
}

pub struct AgentProcess {
    pub name: String,
    /// See [`Finding::role`].
    pub role: Option<String>,
    /// Expected once the process that started it has said so.
    pub pid: Option<Pid>,
    /// Present for an agent that the keeper launched itself.
    pub gate: Option<Gate>,
    pub channel: Channel,
    pub output: Output,
    pub reply: Option<Reply>,
    /// What was wrong with what it sent, if anything was.
    pub garbled: Option<String>,
    /// The first exception in it that reached no caller.
    pub ignored: Option<String>,
    pub closed_at: Option<Instant>,
    pub task: Option<Task>,
    pub born: Instant,
    /// The agent's latest steps, with when each began and ended.
    pub history: VecDeque<(String, Instant, Option<Instant>)>,
    /// How the agent is to end, once it has agreed to or has been killed.
    pub fate: Option<Status>,
    pub ended: Option<(Status, Instant)>,
    /// Without tracing, this keeps its status even if the subject reaps it.
    pub pidfd: Option<OwnedFd>,
    /// The step after which it was first seen to hold a GPU's device, and that device.
    pub driver: Option<(Option<StepRef>, String)>,
    /// The agent that started it, and the ended children that it is to reap when it next starts one.
    pub parent: Option<usize>,
    pub to_reap: Vec<i32>,
    /// A worker: its fault fails its own job, and waits in `failure` for its pool.
    pub expendable: bool,
    pub failure: Option<Box<Finding>>,
    /// Killed by the keeper, and of no more interest.
    pub retired: bool,
}

impl AgentProcess {
    /// Returns the record, and the agent's ends of its channel and of its output.
    pub fn new(name: AgentName) -> io::Result<(AgentProcess, [OwnedFd; 2])> {
        let ((channel, socket), (output, writer)) = (Channel::pair()?, Output::new()?);
        let process = AgentProcess {
            name: name.text,
            role: name.role,
            pid: None,
            gate: None,
            channel,
            output,
            reply: None,
            garbled: None,
            ignored: None,
            closed_at: None,
            task: None,
            born: Instant::now(),
            history: VecDeque::new(),
            fate: None,
            ended: None,
            pidfd: None,
            driver: None,
            parent: None,
            to_reap: Vec::new(),
            expendable: false,
            failure: None,
            retired: false,
        };
        Ok((process, [socket, writer]))
    }

    pub fn begin(&mut self, step: &StepRef, limit: Duration) {
        let began = Instant::now();
        self.task = Some(Task { step: step.clone(), clock: Clock::new(limit) });
        match self.history.back_mut().filter(|(text, ..)| *text == step.text) {
            Some((.., ended)) => *ended = None,
            None => self.history.push_back((step.text.clone(), began, None)),
        }
        self.history.drain(..self.history.len().saturating_sub(HISTORY_LIMIT));
    }

    pub fn finish(&mut self) {
        self.task = None;
        if let Some((.., ended)) = self.history.back_mut() {
            *ended = Some(Instant::now());
        }
    }

    /// The agent as a supervisor sees it, once its process is known.
    pub fn top(&self) -> Option<Top<'_>> {
        let state = match self.ended {
            Some((_, at)) => TopState::Ended(at),
            None if self.retired => TopState::Dismissed,
            None if self.task.is_some() && self.reply.is_none() => TopState::Busy,
            None => TopState::Idle,
        };
        Some(Top { state, is_worker: self.expendable, ..Top::busy(self.pid?, &self.name) })
    }

    /// The agent's process id, unless it has ended.
    pub fn living(&self) -> Option<Pid> {
        self.pid.filter(|_| self.ended.is_none())
    }

    /// Sends what is queued, and takes in a reply if one has come.
    pub fn listen(&mut self) {
        let mut hear = || {
            self.channel.flush()?;
            while let Some(reply) = self.channel.receive()? {
                if let Reply::Ignored { message } = reply {
                    self.ignored.get_or_insert(message);
                } else if self.reply.replace(reply).is_some() {
                    return Err(io::Error::other("a reply that no one asked for"));
                }
            }
            Ok(())
        };
        if let Err(error) = hear() {
            self.garbled = Some(error.to_string());
        }
        if self.channel.is_closed() {
            self.closed_at.get_or_insert_with(Instant::now);
        }
    }

    /// How the agent ended, where no tracer is told. Agents reap only when told, so its zombie says.
    pub fn status_by_looking(&self, pid: Pid) -> Option<Status> {
        match proc::stat(pid) {
            Some(stat) if proc::is_zombie(&stat) => stat.exit_code.map(Status::from_wait),
            Some(_) => None,
            None => sys::status_of_reaped(self.pidfd.as_ref()?),
        }
    }
}
