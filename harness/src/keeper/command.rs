//! Starts a user's command as if the runner had: with its streams, its group and its ignored signals.

use std::ffi::OsString;
use std::io::{self, PipeWriter, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::Duration;

use nix::sys::signal::Signal;
use nix::unistd::{Pid, setpgid};
use serde::{Deserialize, Serialize};

use super::tree::Tree;
use crate::diagnosis::wakers;
use crate::sys;

/// How long a command gets to obey a signal that was sent to forkcheck.
pub const OBEY: Duration = Duration::from_millis(700);

#[derive(Debug, Serialize, Deserialize)]
pub struct UserCommand {
    pub program: OsString,
    pub arguments: Vec<OsString>,
    /// The mask of the signals that forkcheck was started with ignored, as by `nohup`.
    pub ignored: u64,
}

/// Holds a command back. If this is dropped unopened, the command never runs.
pub struct Gate(PipeWriter);

impl Gate {
    pub fn open(mut self) -> io::Result<()> {
        self.0.write_all(&[1])
    }
}

impl UserCommand {
    /// Forks by hand, as the command must be in the tree before it can start anything.
    pub(super) fn start(&self, streams: &[OwnedFd], tree: &mut Tree) -> io::Result<(Pid, Gate)> {
        let [stdin, stdout] = streams else {
            return Err(io::Error::other("the command's streams did not arrive"));
        };
        let mut command = Command::new(&self.program);
        command.args(&self.arguments).stdin(stdin.try_clone()?).stdout(stdout.try_clone()?);
        let (mut gate, opener) = io::pipe()?;
        let Some(pid) = sys::fork()? else {
            drop(opener);
            for signal in
                Signal::iterator().filter(|&signal| self.ignored & wakers::bit(signal as i32) != 0)
            {
                let _ = sys::ignore(signal);
            }
            if gate.read_exact(&mut [0]).is_ok() {
                eprintln!("forkcheck: cannot run {}: {}", self.program.display(), command.exec());
            }
            sys::exit_now(126);
        };
        tree.plant(pid);
        // The command stays in the runner's group, with its terminal. We leave it, to outlive it.
        setpgid(Pid::from_raw(0), Pid::from_raw(0))?;
        Ok((pid, Gate(opener)))
    }
}
