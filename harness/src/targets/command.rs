//! Runs a user's command as if the runner had: with its streams, its process group and its signal state.

use std::io;
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use nix::unistd::Pid;
use serde::{Deserialize, Serialize};

use super::launcher::{Launcher, Program};
use crate::keeper::Context;
use crate::model::Finding;
use crate::sys::signals::Inherited;
use crate::sys::{self, Gate, Surroundings};

/// How long a command gets to end after forkcheck was interrupted.
const LAST_MOMENTS: Duration = Duration::from_millis(700);

/// A job that holds one comes with two descriptors: the command's standard input and output.
#[derive(Debug, Serialize, Deserialize)]
pub struct UserCommand {
    pub program: Program,
    pub inherited: Inherited,
    /// Each of these is set, unless the user has set it.
    pub default_variables: Vec<(String, String)>,
}

/// From the keeper, while a command runs.
#[derive(Serialize, Deserialize)]
pub enum CommandUpdate {
    /// The command has this id and its own copies of the runner's files.
    Launched(i32),
    /// Job control has stopped the command with this signal. The runner answers with `Resumed`.
    Stopped(i32),
    Warning(Box<Finding>),
}

/// From the runner, while a command runs.
#[derive(Serialize, Deserialize)]
pub enum CommandCall {
    Signal(i32),
    /// Begins the command's last moments.
    End,
    Resumed,
}

pub struct RunningCommand {
    pub pid: Pid,
    pub launcher: Launcher,
    gate: Gate,
    ending_since: Option<Instant>,
    reported_stop: Option<(i32, Instant)>,
}

impl RunningCommand {
    /// The command waits for [`Self::open_gate`].
    pub fn launch(user: &UserCommand, context: &mut Context) -> io::Result<RunningCommand> {
        let Ok::<[OwnedFd; 2], _>([stdin, stdout]) = context.runner.take_descriptors().try_into()
        else {
            return Err(io::Error::other("the command's streams did not arrive"));
        };
        // A command that is given no files needs no scratch folder.
        let support = user.program.fake_gpu.map(|_| context.scratch.path("support")).transpose()?;
        let launcher = Launcher { private: None, support: support.unwrap_or_default() };
        let mut command = launcher.command(&user.program)?;
        command.envs(
            user.default_variables
                .iter()
                .filter(|(name, _)| std::env::var_os(name).is_none())
                .cloned(),
        );
        let streams = [Some(stdin), Some(stdout), None];
        let surroundings =
            Surroundings { streams, has_own_group: false, inherited: user.inherited };
        let gate = context.tracer.launch(&command, surroundings)?;
        // The command stays in the runner's group, with its terminal, and the keeper leaves both.
        nix::unistd::setsid()?;
        // A reader must see the end of a pipe as soon as the command closes it.
        sys::close_inherited(|_| false);
        context.runner.update(CommandUpdate::Launched(gate.pid.as_raw()))?;
        Ok(RunningCommand {
            pid: gate.pid,
            launcher,
            gate,
            ending_since: None,
            reported_stop: None,
        })
    }

    pub fn open_gate(&mut self) {
        self.gate.open();
    }

    /// Passes the runner's signals on, and has the runner stop and continue with the command.
    pub fn tend(&mut self, Context { tracer, runner, .. }: &mut Context) -> io::Result<()> {
        while let Some(call) = runner.take()? {
            match call {
                CommandCall::Signal(signal) => tracer.signal(self.pid, signal),
                CommandCall::End => _ = self.ending_since.get_or_insert_with(Instant::now),
                CommandCall::Resumed => runner.unanswered_stops -= 1,
            }
        }
        let process =
            tracer.table.processes.get(&self.pid).filter(|process| process.status.is_none());
        match process.and_then(|process| process.stopped_by) {
            Some(stop) if self.reported_stop.replace(stop) != Some(stop) => {
                runner.unanswered_stops += 1;
                runner.update(CommandUpdate::Stopped(stop.0))?;
            }
            Some(_) => {}
            None => runner.continue_if_stopped(),
        }
        Ok(())
    }

    pub fn is_interrupted(&self) -> bool {
        self.ending_since.is_some()
    }

    pub fn postpone_end(&mut self, time: Duration) {
        self.ending_since = self.ending_since.map(|since| since + time);
    }

    /// Whether the command has had its time to end after an interrupt.
    pub fn is_overdue(&self) -> bool {
        self.ending_since.is_some_and(|since| since.elapsed() > LAST_MOMENTS)
    }
}

impl Drop for RunningCommand {
    fn drop(&mut self) {
        if let Some(why) = self.gate.failure() {
            eprintln!("forkcheck: cannot run {why}");
        }
    }
}
