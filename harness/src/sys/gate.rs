//! Starts a program that waits for its parent's word before its first instruction.

use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::Command;

use nix::unistd::Pid;

use super::signals::{self, Inherited};

/// A child that is held before `exec`. If the gate is dropped unopened, the program never runs.
pub struct Gate {
    pub pid: Pid,
    socket: UnixStream,
}

impl Gate {
    /// Forks. The caller must have no other thread that allocates.
    pub fn start(mut command: Command, inherited: Inherited) -> io::Result<Gate> {
        let (socket, mut childs_end) = UnixStream::pair()?;
        let mut waiting = childs_end.try_clone()?;
        let await_word = move || waiting.read_exact(&mut [0]);
        // A signal must not run one of the parent's handlers in the child.
        let blocked = signals::swap_blocked(u64::MAX);
        let forked = super::fork();
        if forked == Ok(None) {
            drop(socket);
            // SAFETY: the closure only makes system calls, in a process with one thread.
            let error = inherited.exec(unsafe { command.pre_exec(await_word) });
            let _ = write!(childs_end, "{}: {error}", command.get_program().display());
            super::exit_now(126);
        }
        signals::swap_blocked(blocked);
        socket.set_nonblocking(true)?;
        Ok(Gate { pid: forked?.expect("only the child gets no id"), socket })
    }

    pub fn open(&mut self) {
        // Writing fails only if the child has ended, which its parent is told anyway.
        let _ = self.socket.write_all(&[1]);
    }

    /// After the child has ended: the program's name and the error, if `exec` failed.
    pub fn failure(&mut self) -> Option<String> {
        let mut said = Vec::new();
        // A word that the child left unread ends the reading with an error, after the message.
        let _ = self.socket.read_to_end(&mut said);
        (!said.is_empty()).then(|| crate::text::from_bytes(&said))
    }
}
