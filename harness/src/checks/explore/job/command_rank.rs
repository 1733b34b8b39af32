//! A rank that is a user's command.

use crate::model::Gap;
use crate::model::GapKind;
use crate::targets::Program;
use std::fs::File;
use std::time::{Duration, Instant};

use super::{Cluster, RankEnd};
use crate::keeper::JobAbort;
use crate::keeper::helper::Output;
use crate::model::{Finding, Verdict};
use crate::proof::{self, Premises, Prover};
use crate::supervise::crash::crash_finding;
use crate::sys::{Gate, Status, Surroundings};
use crate::text;
use crate::trace::Tracer;

/// Standard output past this size is not compared.
const STDOUT_LIMIT: usize = 256 << 10;
/// How often the rank is checked for a deadlock.
const SEARCH: Duration = Duration::from_millis(100);

const LONG_OUTPUT: GapKind =
    GapKind { name: "long-output", remedy: "print less, or print a digest of the results" };

pub struct CommandRank {
    pub gate: Gate,
    name: String,
    stdout: Output,
    stderr: Output,
    printed: Vec<u8>,
    prover: Prover,
    searched: Instant,
}

impl Cluster<'_> {
    /// Starts a rank, which does nothing until its gate is opened.
    pub(super) fn start_command(
        &mut self,
        program: &Program,
        name: &str,
        rank: usize,
        world_size: usize,
    ) -> Result<CommandRank, JobAbort> {
        let mut command = self.launcher.command(program)?;
        for (variable, value) in [("RANK", rank), ("LOCAL_RANK", rank), ("WORLD_SIZE", world_size)]
        {
            command.env(variable, value.to_string());
        }
        let ((stdout, to_stdout), (stderr, to_stderr)) = (Output::new()?, Output::new()?);
        let streams = [File::open("/dev/null")?.into(), to_stdout, to_stderr].map(Some);
        let surroundings = Surroundings { streams, has_own_group: true, ..Surroundings::default() };
        let gate = self.supervisor.tracer.launch(&command, surroundings)?;
        self.supervisor.tracer.table.entry(gate.pid).is_judged = true;
        let (name, printed, prover) = (name.to_owned(), Vec::new(), Prover::default());
        Ok(CommandRank { gate, name, stdout, stderr, printed, prover, searched: Instant::now() })
    }
}

impl CommandRank {
    /// Reads what the rank has written. Returns its end, once it has ended or can never wake.
    pub fn advance(&mut self, tracer: &mut Tracer) -> Result<Option<RankEnd>, JobAbort> {
        let (pid, chunk) = (self.gate.pid, self.stdout.read());
        self.printed.extend(chunk.iter().take(STDOUT_LIMIT - self.printed.len()));
        self.stderr.read();
        let status = tracer.table.status(pid);
        let failure = match status {
            Some(status @ Status::Killed(_)) => {
                Some(crash_finding(tracer, pid, &self.name, status))
            }
            Some(Status::Exited(_)) => match self.gate.failure() {
                Some(why) => return Err(JobAbort::Failed(format!("cannot start {why}"))),
                None => None,
            },
            None => match self.find_deadlock(tracer) {
                None => return Ok(None),
                deadlock => deadlock,
            },
        };
        let (stdout, messages) = (text::from_bytes(&self.printed), self.messages());
        let failure = failure.map(|finding| Finding { output: messages.clone(), ..finding });
        Ok(Some(RankEnd { failure, status, stdout, messages, ..RankEnd::default() }))
    }

    /// The gap of a rank that has printed more than is compared.
    pub fn gap(&self) -> Option<Gap> {
        let detail = format!(
            "a rank printed over {} KiB, and the rest was not compared",
            STDOUT_LIMIT >> 10
        );
        (self.printed.len() == STDOUT_LIMIT).then(|| LONG_OUTPUT.gap(detail))
    }

    pub fn messages(&mut self) -> String {
        self.stderr.tail()
    }

    fn find_deadlock(&mut self, tracer: &mut Tracer) -> Option<Finding> {
        if self.searched.elapsed() < SEARCH {
            return None;
        }
        self.searched = Instant::now();
        let circle = self.prover.prove(tracer, self.gate.pid, Premises::default())?;
        let mut finding = Finding::new(Verdict::Deadlock, &self.name, circle.detail().to_owned());
        proof::examine_circle(tracer, &circle, &mut finding);
        Some(finding)
    }
}
