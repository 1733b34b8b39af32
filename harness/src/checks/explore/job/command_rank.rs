//! A rank that is a user's command.

use crate::model::Gap;
use crate::model::GapKind;
use crate::targets::Program;
use std::fs::File;

use super::{Cluster, RankEnd};
use crate::keeper::JobAbort;
use crate::keeper::helper::Output;
use crate::model::Finding;
use crate::supervise::{DueEnd, Supervisor, Top, policy};
use crate::sys::{Gate, Status, Surroundings};
use crate::targets::agents::AgentTree;
use crate::text;

/// Standard output past this size is not compared.
const STDOUT_LIMIT: usize = 256 << 10;

const LONG_OUTPUT: GapKind =
    GapKind { name: "long-output", remedy: "print less, or print a digest of the results" };

pub struct CommandRank {
    pub gate: Gate,
    name: String,
    stdout: Output,
    stderr: Output,
    printed: Vec<u8>,
    /// Each rank has its own, as each is a tree of its own.
    supervisor: Supervisor,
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
        let gate = self.tree.tracer.launch(&command, surroundings)?;
        self.tree.tracer.table.entry(gate.pid).is_judged = true;
        self.tree.commands.insert(gate.pid, None);
        let supervisor = Supervisor::new(&policy::EXPLORE, self.tree.tracer);
        Ok(CommandRank {
            gate,
            name: name.to_owned(),
            stdout,
            stderr,
            printed: Vec::new(),
            supervisor,
        })
    }
}

impl CommandRank {
    /// Reads what the rank has written. Returns its end, once it has ended or can never wake.
    pub fn advance(&mut self, tree: &mut AgentTree) -> Result<Option<RankEnd>, JobAbort> {
        let (pid, chunk) = (self.gate.pid, self.stdout.read());
        self.printed.extend(chunk.iter().take(STDOUT_LIMIT - self.printed.len()));
        self.stderr.read();
        let (status, top) = (tree.tracer.table.status(pid), Top::busy(pid, &self.name));
        let failure = match status {
            Some(status) => match self.gate.failure() {
                Some(why) => return Err(JobAbort::Failed(format!("cannot start {why}"))),
                None => self.supervisor.judge_top_end(tree.tracer, &top, status, DueEnd::AnyStatus),
            },
            None => match self.supervisor.judge_waits(tree.tracer, &[top]) {
                Some(ruling) => Some(ruling.finding),
                None => return Ok(None),
            },
        };
        let (stdout, mut messages) = (text::from_bytes(&self.printed), self.messages());
        // As the rank's last line, a helper's crash would be taken for the reason of its own failure.
        let crash =
            tree.commands.remove(&pid).flatten().filter(|_| status == Some(Status::Exited(0)));
        messages.extend(crash.map(|crash| format!("\nignored error: {crash}")));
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
}
