//! The keeper's one place to sleep. It wakes for its children, and notices the runner's end.

use std::collections::VecDeque;
use std::io::{self, Read};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, ppoll};
use nix::sys::socket::{getsockopt, sockopt::PeerCredentials};
use nix::unistd::{Pid, getppid};
use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGTERM};

use super::{Answer, JobAbort, Order};
use crate::protocol::Channel;

pub struct Lifeline {
    runner: Channel,
    /// Readable after a signal. Handlers, unlike a blocked mask, do not pass on to a subject.
    signals: UnixStream,
    terminated: Arc<AtomicBool>,
    orders: VecDeque<Order>,
    /// A fork of the runner would hold its socket open, so its end is watched for as well.
    parent: Pid,
    parent_fd: Option<OwnedFd>,
}

impl Lifeline {
    pub fn new() -> io::Result<Lifeline> {
        let (signals, alert) = UnixStream::pair()?;
        let terminated = Arc::new(AtomicBool::new(false));
        for signal in [SIGINT, SIGTERM, SIGHUP] {
            signal_hook::flag::register(signal, terminated.clone())?;
        }
        let mut handled = nix::sys::signal::SigSet::empty();
        for signal in [SIGINT, SIGTERM, SIGHUP, SIGCHLD] {
            signal_hook::low_level::pipe::register(signal, alert.try_clone()?)?;
            handled.add(signal.try_into()?);
        }
        handled.thread_unblock()?;
        let runner = Channel::from_stdin()?;
        rustix::io::ioctl_fionbio(&runner, true)?;
        let parent = Pid::from_raw(getsockopt(&runner, PeerCredentials)?.pid());
        let parent_fd = crate::sys::pidfd(parent);
        Ok(Lifeline { runner, signals, terminated, orders: VecDeque::new(), parent, parent_fd })
    }

    /// Sleeps until a child has news, one of `others` is ready, or the time is up.
    /// Returns which of `others` are ready.
    pub fn wait(&mut self, others: &[PollFd], limit: Duration) -> Result<Vec<bool>, JobAbort> {
        let own = [
            PollFd::new(self.runner.as_fd(), interest(&self.runner)),
            PollFd::new(self.signals.as_fd(), PollFlags::POLLIN),
        ];
        let parent = self.parent_fd.iter().map(|fd| PollFd::new(fd.as_fd(), PollFlags::POLLIN));
        let mut all: Vec<PollFd> =
            own.into_iter().chain(others.iter().cloned()).chain(parent).collect();
        match ppoll(&mut all, Some(limit.into()), None) {
            Ok(_) | Err(Errno::EINTR) => {}
            Err(error) => return Err(io::Error::from(error).into()),
        }
        let mut ready: Vec<bool> = all.iter().map(|fd| fd.any().unwrap_or(true)).collect();
        if ready[1] {
            let _ = (&self.signals).read(&mut [0; 256])?;
        }
        if ready[0] {
            self.runner.flush()?;
            while let Some(order) = self.runner.receive()? {
                self.orders.push_back(order);
            }
        }
        if self.runner.is_closed()
            || getppid() != self.parent
            || self.terminated.load(Ordering::Relaxed)
        {
            return Err(JobAbort::Abandoned);
        }
        ready.truncate(2 + others.len());
        Ok(ready.split_off(2))
    }

    pub fn next_order(&mut self) -> Result<Order, JobAbort> {
        loop {
            match self.take_order() {
                Some(order) => return Ok(order),
                None => self.wait(&[], Duration::from_secs(3600))?,
            };
        }
    }

    pub fn take_order(&mut self) -> Option<Order> {
        self.orders.pop_front()
    }

    pub fn take_descriptors(&mut self) -> Vec<OwnedFd> {
        self.runner.take_descriptors()
    }

    pub fn send(&mut self, answer: &Answer) -> io::Result<()> {
        self.runner.send(answer, Vec::new())
    }
}

/// What to wait for on a channel that never blocks.
pub fn interest(channel: &Channel) -> PollFlags {
    match channel.is_sending() {
        true => PollFlags::POLLIN | PollFlags::POLLOUT,
        false => PollFlags::POLLIN,
    }
}
