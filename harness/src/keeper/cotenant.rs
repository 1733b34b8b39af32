//! Runs a command only while a cotenant is resident, and ends the cotenant whatever happens.

use std::ffi::OsString;
use std::fs::File;
use std::io::Write;
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags};
use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;
use serde::{Deserialize, Serialize};

use super::command::{Gate, OBEY, UserCommand};
use super::lifeline::Lifeline;
use super::member::Output;
use super::tree::Tree;
use super::{Answer, JobAbort, Order};
use crate::diagnosis::Libraries;
use crate::sys::Status;
use crate::text;

/// How long the cotenant gets between SIGTERM and SIGKILL. All must be gone within a second.
const TERMINATING: Duration = Duration::from_millis(700);
const LOG_LIMIT: usize = 16 << 20;

#[derive(Debug, Serialize, Deserialize)]
pub struct Cotenancy {
    pub command: UserCommand,
    /// The cotenant's program and arguments.
    pub cotenant: Vec<OsString>,
    pub log: PathBuf,
    pub wait: Duration,
    pub grace: Duration,
}

struct Landlord<'a> {
    tree: Tree<'a>,
    lifeline: &'a mut Lifeline,
    cotenant: Pid,
    output: Output,
    log: File,
    logged: usize,
    /// The beginning of the line that it is writing.
    line: Vec<u8>,
    ready_at: Option<Instant>,
}

pub fn cohabit(
    job: &Cotenancy,
    lifeline: &mut Lifeline,
    libraries: &mut Libraries,
) -> Result<Answer, JobAbort> {
    let mut tree = Tree::new(false, libraries);
    let (command, gate) = job.command.start(&lifeline.take_descriptors(), &mut tree)?;
    let (log, (output, writer)) = (File::options().append(true).open(&job.log)?, Output::new()?);
    let mut cotenant = Command::new(&job.cotenant[0]);
    cotenant
        .args(&job.cotenant[1..])
        .stdin(Stdio::null())
        .stdout(writer.try_clone()?)
        .stderr(writer);
    let child = cotenant.process_group(0).spawn();
    drop(cotenant);
    let child =
        child.map_err(|error| JobAbort::Failed(format!("cannot start the cotenant: {error}")))?;
    let cotenant = Pid::from_raw(child.id() as i32);
    tree.plant(cotenant);
    let mut landlord = Landlord {
        tree,
        lifeline,
        cotenant,
        output,
        log,
        logged: 0,
        line: Vec::new(),
        ready_at: None,
    };
    let ended = landlord.supervise(job, command, gate);
    landlord.evict();
    ended.map(Answer::Cohabited)
}

impl Landlord<'_> {
    fn status(&self, pid: Pid) -> Option<Status> {
        self.tree.processes[&pid].status
    }

    /// The command's status, or `None` if it was interrupted.
    fn supervise(
        &mut self,
        job: &Cotenancy,
        command: Pid,
        gate: Gate,
    ) -> Result<Option<Status>, JobAbort> {
        let (began, mut gate, mut signalled) = (Instant::now(), Some(gate), None::<Instant>);
        loop {
            let pipe =
                self.output.pipe.iter().map(|pipe| PollFd::new(pipe.as_fd(), PollFlags::POLLIN));
            self.lifeline.wait(&Vec::from_iter(pipe), Duration::from_millis(20))?;
            self.tree.pump();
            self.read_output();
            if let Some(Order::Signal(signal)) = self.lifeline.take_order() {
                if gate.is_some() || self.status(command).is_some() {
                    return Ok(None);
                }
                let _ = kill(command, Signal::try_from(signal).ok());
                signalled.get_or_insert_with(Instant::now);
            }
            if let Some(status) = self.status(self.cotenant) {
                let when = if gate.is_some() {
                    "before the command could start"
                } else {
                    "while the command ran"
                };
                return Err(JobAbort::Failed(format!("the cotenant {status} {when}")));
            }
            if self.status(command).is_some() || signalled.is_some_and(|at| at.elapsed() > OBEY) {
                return Ok(self.status(command));
            }
            match self.ready_at {
                None if began.elapsed() > job.wait => {
                    return Err(JobAbort::Failed(format!(
                        "the cotenant did not print READY within {}",
                        text::duration(job.wait)
                    )));
                }
                Some(at) if at.elapsed() >= job.grace => gate.take().map_or(Ok(()), Gate::open)?,
                _ => {}
            }
        }
    }

    fn read_output(&mut self) {
        let chunk = self.output.read();
        if self.logged < LOG_LIMIT {
            self.logged += chunk.len();
            // A full disk loses the log, and need not end the command.
            let _ = self.log.write_all(&chunk);
        }
        for piece in chunk.split_inclusive(|&byte| byte == b'\n') {
            self.line.extend(piece.iter().take(200 - self.line.len()));
            // As a word, and not a part of one such as ALREADY.
            let mut words = self.line.split(|byte| !byte.is_ascii_alphanumeric() && *byte != b'_');
            if words.any(|word| word == b"READY")
                && !self.line.to_ascii_uppercase().windows(9).any(|w| w == b"NOT READY")
            {
                self.ready_at.get_or_insert_with(Instant::now);
            }
            if piece.ends_with(b"\n") {
                self.line.clear();
            }
        }
    }

    /// SIGTERM, then the tree's SIGKILL. This must work with the runner gone, so it does not wait on that.
    fn evict(&mut self) {
        if self.status(self.cotenant).is_none() {
            let _ = killpg(self.cotenant, Signal::SIGTERM);
        }
        let began = Instant::now();
        while self.status(self.cotenant).is_none() && began.elapsed() < TERMINATING {
            std::thread::sleep(Duration::from_millis(2));
            self.tree.pump();
            self.read_output();
        }
        self.read_output();
    }
}
