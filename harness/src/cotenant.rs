//! Runs a command only while a cotenant is resident, and ends the cotenant whatever happens.

use std::ffi::OsString;
use std::fs::File;
use std::io::Write;
use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, killpg};
use serde::{Deserialize, Serialize};

use crate::keeper::Perform;
use crate::keeper::helper::Helper;
use crate::keeper::{Context, JobAbort};
use crate::protocol::Job;
use crate::sys::Status;
use crate::targets::command::{CommandUpdate, RunningCommand, UserCommand};
use crate::text;

/// How long the cotenant gets between SIGTERM and SIGKILL. All must be gone within a second.
const TERMINATING: Duration = Duration::from_millis(700);
const LOG_LIMIT: usize = 16 << 20;

#[derive(Debug, Serialize, Deserialize)]
pub struct CotenantJob {
    pub command: UserCommand,
    /// The cotenant's program and arguments.
    pub cotenant: Vec<OsString>,
    pub log: PathBuf,
    pub wait: Duration,
    pub grace: Duration,
}

impl Job for CotenantJob {
    const NAME: &str = "cotenant";
    type Update = CommandUpdate;
    /// How the command ended, unless the keeper ended it or it never ran.
    type Output = Option<Status>;
}

struct CotenantSupervisor {
    cotenant: Helper,
    log: File,
    logged: usize,
    /// The beginning of the line that the cotenant is writing.
    line: Vec<u8>,
    ready_at: Option<Instant>,
}

impl Perform for CotenantJob {
    const RUNS_IN_FOREGROUND: bool = true;

    fn perform(&self, context: &mut Context) -> Result<Option<Status>, JobAbort> {
        context.tracer.reset(false);
        let log = File::options().append(true).open(&self.log)?;
        let mut command = RunningCommand::launch(&self.command, context)?;
        let mut cotenant = Command::new(&self.cotenant[0]);
        cotenant.args(&self.cotenant[1..]);
        let cotenant = Helper::start(&mut context.tracer, &cotenant, true)?;
        let mut tree =
            CotenantSupervisor { cotenant, log, logged: 0, line: Vec::new(), ready_at: None };
        let ended = tree.supervise(self, &mut command, context);
        tree.terminate(context);
        ended
    }
}

impl CotenantSupervisor {
    fn supervise(
        &mut self,
        job: &CotenantJob,
        command: &mut RunningCommand,
        context: &mut Context,
    ) -> Result<Option<Status>, JobAbort> {
        let (began, mut has_started) = (Instant::now(), false);
        loop {
            let (chunk, cotenant_status) = self.cotenant.turn(context)?;
            self.take_output(&chunk);
            command.tend(context)?;
            if command.is_interrupted() && !has_started {
                return Ok(None);
            }
            if let Some(status) = cotenant_status {
                let when = if has_started {
                    "while the command ran"
                } else {
                    "before the command could start"
                };
                return Err(JobAbort::Failed(match self.cotenant.gate.failure() {
                    Some(why) => format!("cannot start the cotenant {why}"),
                    None => format!("the cotenant {status} {when}"),
                }));
            }
            let status = context.tracer.table.status(command.pid);
            if status.is_some() || command.is_overdue() {
                return Ok(status);
            }
            match self.ready_at {
                None if began.elapsed() > job.wait => {
                    let wait = text::duration(job.wait);
                    return Err(JobAbort::Failed(format!(
                        "the cotenant did not print READY within {wait}"
                    )));
                }
                Some(at) if at.elapsed() >= job.grace && !has_started => {
                    command.open_gate();
                    has_started = true;
                }
                _ => {}
            }
        }
    }

    fn take_output(&mut self, chunk: &[u8]) {
        if self.logged < LOG_LIMIT {
            self.logged += chunk.len();
            // A full disk loses the log, and need not end the command.
            let _ = self.log.write_all(chunk);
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

    /// Gives the cotenant SIGTERM, and time to obey before the keeper kills what is left.
    fn terminate(&mut self, Context { tracer, .. }: &mut Context) {
        let (pid, began) = (self.cotenant.gate.pid, Instant::now());
        // The group's id cannot be reused while its leader is an unreaped child.
        if tracer.table.status(pid).is_none() {
            let _ = killpg(pid, Signal::SIGTERM);
        }
        // The runner may be gone, so these turns do not look at its channel.
        while tracer.table.status(pid).is_none() && began.elapsed() < TERMINATING {
            let _ =
                tracer.turn(self.cotenant.output.poll_fd().as_slice(), Duration::from_millis(20));
            let chunk = self.cotenant.output.read();
            self.take_output(&chunk);
        }
    }
}
