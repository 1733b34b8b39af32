//! The runner's side of a keeper.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::{Child, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use signal_hook::consts::{SIGINT, SIGTERM};

use super::{Answer, Order, scratch};
use crate::protocol::{self, Channel};

/// Raised for good by SIGINT or SIGTERM. The default one never is, and the signals end the runner.
#[derive(Default)]
pub struct Interrupt {
    raised: Arc<AtomicBool>,
    /// Never drained, so it wakes every thread that waits on it.
    readable: Option<UnixStream>,
}

impl Interrupt {
    pub fn on_signals() -> io::Result<Interrupt> {
        let (raised, (readable, alert)) = (Arc::<AtomicBool>::default(), UnixStream::pair()?);
        for signal in [SIGINT, SIGTERM] {
            signal_hook::flag::register(signal, raised.clone())?;
            signal_hook::low_level::pipe::register(signal, alert.try_clone()?)?;
        }
        Ok(Interrupt { raised, readable: Some(readable) })
    }

    pub fn is_raised(&self) -> bool {
        self.raised.load(Ordering::Relaxed)
    }
}

/// A keeper. Dropping this returns once it has cleaned up and left.
pub struct Keeper {
    process: Child,
    channel: Channel,
    folder: PathBuf,
    owner: u32,
}

impl Keeper {
    pub fn start() -> io::Result<Keeper> {
        // The keeper makes the folder, so that there is none unless one is alive to remove it.
        let mut builder = tempfile::Builder::new();
        let builder = builder.prefix("forkcheck-").rand_bytes(10).disable_cleanup(true);
        let folder = std::path::absolute(builder.make(|_| Ok(()))?.path())?;
        let (channel, socket) = Channel::pair()?;
        let mut command = protocol::this_program(protocol::KEEPER_FLAG);
        let process = command.arg(&folder).stdin(socket).stdout(Stdio::null()).spawn()?;
        Ok(Keeper { process, channel, folder, owner: std::process::id() })
    }

    pub fn send(&mut self, order: &Order, descriptors: Vec<OwnedFd>) -> io::Result<()> {
        self.channel.send(order, descriptors)?;
        while self.channel.is_sending() {
            match poll(
                &mut [PollFd::new(self.channel.as_fd(), PollFlags::POLLOUT)],
                PollTimeout::NONE,
            ) {
                Ok(_) | Err(Errno::EINTR) => self.channel.flush()?,
                Err(error) => return Err(error.into()),
            }
        }
        Ok(())
    }

    /// False in a fork of the process that started it, which must leave it alone.
    pub fn is_ours(&self) -> bool {
        self.owner == std::process::id()
    }

    /// The next answer, or `None` if `other` becomes readable first.
    pub fn receive_unless(&mut self, other: Option<BorrowedFd>) -> io::Result<Option<Answer>> {
        loop {
            if let Some(answer) = self.channel.receive()? {
                return Ok(Some(answer));
            }
            if self.channel.is_closed() {
                return Err(io::Error::other("forkcheck's keeper process was ended"));
            }
            let mut watched = vec![PollFd::new(self.channel.as_fd(), PollFlags::POLLIN)];
            watched.extend(other.map(|other| PollFd::new(other, PollFlags::POLLIN)));
            match poll(&mut watched, PollTimeout::NONE) {
                Ok(_) | Err(Errno::EINTR) => {}
                Err(error) => return Err(error.into()),
            }
            if watched.get(1).is_some_and(|other| other.any() == Some(true)) {
                return Ok(None);
            }
        }
    }

    /// The next answer, or `None` on an interrupt.
    pub fn receive(&mut self, interrupt: &Interrupt) -> io::Result<Option<Answer>> {
        match self.receive_unless(interrupt.readable.as_ref().map(AsFd::as_fd)) {
            // Ctrl-C reaches a keeper that has not left our process group yet.
            Err(_) if interrupt.is_raised() => Ok(None),
            other => other,
        }
    }
}

impl Drop for Keeper {
    fn drop(&mut self) {
        if !self.is_ours() {
            return;
        }
        self.channel.hang_up();
        // A keeper that was killed could not remove its folder.
        if self.process.wait().is_ok_and(|status| !status.success()) {
            let _ = scratch::remove(&self.folder);
        }
    }
}
