//! A rank that is a user's command.

use crate::model::Gap;
use crate::model::GapKind;
use crate::targets::Program;
use std::fs::File;
use std::net::{Ipv4Addr, TcpListener};
use std::process::Command;

use super::{Cluster, RankEnd};
use crate::cache::FailedRank;
use crate::inspect::ranks::RANK_VARIABLES;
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

/// What a launcher such as torchrun would tell a rank.
pub struct RankVariables {
    pub rank: usize,
    pub world_size: usize,
    pub meeting_port: Option<u16>,
}

impl RankVariables {
    /// `None` on a machine with no loopback.
    pub fn free_port() -> Option<u16> {
        Some(TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).ok()?.local_addr().ok()?.port())
    }

    fn set(&self, command: &mut Command) {
        let (rank, world_size) = (self.rank.to_string(), self.world_size.to_string());
        command.env("RANK", &rank).env("LOCAL_RANK", &rank).env("WORLD_SIZE", world_size);
        if let Some(port) = self.meeting_port {
            command.env("MASTER_ADDR", Ipv4Addr::LOCALHOST.to_string());
            command.env("MASTER_PORT", port.to_string());
        }
    }
}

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
    /// Starts a rank, or with no `variables` a launcher of ranks. It does nothing until its gate is opened.
    pub(super) fn start_command(
        &mut self,
        program: &Program,
        name: &str,
        variables: Option<RankVariables>,
    ) -> Result<CommandRank, JobAbort> {
        let mut command = self.launcher.command(program)?;
        match variables {
            Some(variables) => variables.set(&mut command),
            None => RANK_VARIABLES.iter().for_each(|name| _ = command.env_remove(name)),
        }
        // This is torchrun's default for `--master-port`, which runs side by side must not share.
        command.envs(RankVariables::free_port().map(|port| ("PET_MASTER_PORT", port.to_string())));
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

    /// The end of a rank that this launcher has started. What the launcher makes of it would only hide the cause.
    pub fn end_of_own_rank(
        &mut self,
        tree: &mut AgentTree,
        failed: FailedRank,
        name: &str,
    ) -> RankEnd {
        let FailedRank { rank, pid, status } = failed;
        let (top, messages) = (Top::busy(pid, name), self.messages());
        let failure = self.supervisor.judge_top_end(tree.tracer, &top, status, DueEnd::AnyStatus);
        let failure = failure.map(|finding| Finding { output: messages.clone(), ..finding });
        RankEnd { rank, failure, status: Some(status), messages, ..RankEnd::default() }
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
