//! Tells a signal that was sent to forkcheck from one that was sent to its whole process group.
//!
//! A user's command shares that group, so it has had the second kind already, and only the first is
//! to be passed on. Nothing in a signal says which kind it is. So an idle process, the witness,
//! sits in the group: a signal that reaches the witness too went to the group.

use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::{Child, Stdio};
use std::time::Duration;

use nix::libc::{SI_KERNEL, SIGCHLD, SIGCONT, SIGPIPE, SIGTSTP, SIGTTIN, SIGTTOU};
use nix::sys::signal::SigSet;
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::Pid;

use crate::protocol;
use crate::sys::signals::{self, bit};
use crate::sys::{self, proc};

const FLAG: &str = "--forkcheck-witness";

pub struct ReceivedSignal {
    pub number: i32,
    /// `None` for the kernel, which sends the signals of a terminal's keys.
    pub sender: Option<Pid>,
    pub went_to_group: bool,
}

/// Every signal that this process can catch, as a queue.
pub struct SignalQueue(SignalFd);

impl SignalQueue {
    pub fn new() -> io::Result<SignalQueue> {
        signals::swap_blocked(u64::MAX);
        Ok(SignalQueue(SignalFd::with_flags(
            &SigSet::all(),
            SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC,
        )?))
    }

    fn take_all(&self) -> Vec<ReceivedSignal> {
        let all = std::iter::from_fn(|| self.0.read_signal().ok()?).map(|info| ReceivedSignal {
            number: info.ssi_signo as i32,
            sender: (info.ssi_code != SI_KERNEL).then(|| Pid::from_raw(info.ssi_pid as i32)),
            went_to_group: false,
        });
        // SIGCHLD and SIGPIPE are about this process's own children and writes.
        all.filter(|signal| ![SIGCHLD, SIGPIPE].contains(&signal.number)).collect()
    }

    pub fn descriptor(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

pub struct Witness {
    process: Child,
    socket: UnixStream,
}

impl Witness {
    /// The witness inherits the mask that the queue has set, and so misses no signal while it starts.
    pub fn start(_: &SignalQueue) -> io::Result<Witness> {
        let (socket, theirs) = UnixStream::pair()?;
        socket.set_read_timeout(Some(Duration::from_secs(5)))?;
        let mut command = protocol::this_program(FLAG);
        command.stdin(OwnedFd::from(theirs)).stdout(Stdio::null()).stderr(Stdio::null());
        Ok(Witness { process: command.spawn()?, socket })
    }

    /// Empties the queue, and marks the signals that went to the whole group. A signal that a later
    /// one to the group has cancelled is left out.
    pub fn sort(&mut self, queue: &SignalQueue) -> Vec<ReceivedSignal> {
        const ROUNDS: usize = 100;
        let (mut received, mut witnessed) = (Vec::new(), 0);
        // The kernel signals a group's newest process first, so the witness has a signal before the
        // runner does. One that comes while the witness is asked is taken in the next round.
        for _ in 0..ROUNDS {
            let new = queue.take_all();
            if new.is_empty() {
                break;
            }
            received.extend(new);
            let latest = self.ask().unwrap_or(0);
            received.retain(|signal: &ReceivedSignal| latest & cancelling(signal.number) == 0);
            witnessed |= latest;
        }
        for signal in &mut received {
            signal.went_to_group = witnessed & bit(signal.number) != 0;
        }
        received
    }

    /// The mask of the signals that the witness has had since it was last asked.
    fn ask(&mut self) -> io::Result<u64> {
        let pid = Pid::from_raw(self.process.id() as i32);
        let mut own = 0;
        if proc::is_stopped(pid) {
            signals::send(pid, None, SIGCONT);
            own = bit(SIGCONT);
        }
        let mut mask = [0; 8];
        self.socket.write_all(&[1])?;
        self.socket.read_exact(&mut mask)?;
        Ok(u64::from_ne_bytes(mask) & !own)
    }
}

/// The mask of the signals that cancel this one. The kernel discards a pending SIGCONT when a signal
/// to stop is sent, and the reverse, so the witness may have lost a signal that went to the group.
fn cancelling(signal: i32) -> u64 {
    match signal {
        SIGCONT => bit(SIGTSTP) | bit(SIGTTIN) | bit(SIGTTOU),
        SIGTSTP | SIGTTIN | SIGTTOU => bit(SIGCONT),
        _ => 0,
    }
}

impl Drop for Witness {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}

/// Returns only if this process was not started as a witness.
pub fn serve_if_asked() {
    if std::env::args_os().nth(1).is_some_and(|flag| flag == FLAG) {
        let _ = nix::sys::prctl::set_name(c"forkcheck-group");
        sys::close_inherited(|_| false);
        // Serving ends with an error, once the runner has closed the socket.
        let _ = serve();
        sys::exit_now(0);
    }
}

fn serve() -> io::Result<()> {
    let queue = SignalQueue::new()?;
    let mut socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    loop {
        socket.read_exact(&mut [0])?;
        let mask = queue.take_all().iter().fold(0, |mask, signal| mask | bit(signal.number));
        socket.write_all(&mask.to_ne_bytes())?;
    }
}
