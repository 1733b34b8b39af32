//! The keeper's side of its channel to the runner. Every wait of a job also notices the runner's end.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;

use nix::poll::{PollFd, PollFlags};
use nix::sys::socket::{getsockopt, sockopt::PeerCredentials};
use nix::unistd::{Pid, getppid};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::abort::JobAbort;
use super::view::PrivateView;
use crate::protocol::{Answer, Channel};
use crate::sys::{self, interrupt, signals};
use crate::trace::Tracer;

pub struct RunnerConnection {
    channel: Channel,
    /// A fork of the runner would hold the socket open, so the runner's own end is watched for too.
    pid: Pid,
    pidfd: Option<OwnedFd>,
    /// How often the runner was told to stop itself, and has not said that it runs again.
    pub unanswered_stops: usize,
}

impl RunnerConnection {
    pub fn new() -> io::Result<RunnerConnection> {
        let channel = Channel::from_stdin()?;
        rustix::io::ioctl_fionbio(&channel, true)?;
        let pid = Pid::from_raw(getsockopt(&channel, PeerCredentials)?.pid());
        Ok(RunnerConnection { channel, pid, pidfd: sys::pidfd(pid), unanswered_stops: 0 })
    }

    /// A [turn](Tracer::turn) of the event loop that also serves the runner's channel.
    pub fn turn(
        &mut self,
        tracer: &mut Tracer,
        others: &[PollFd],
        limit: Duration,
    ) -> Result<Vec<bool>, JobAbort> {
        let alarms = self.pidfd.iter().map(AsFd::as_fd).chain(interrupt::descriptor());
        let mut watched = [others, &[self.channel.poll_fd()]].concat();
        watched.extend(alarms.map(|alarm| PollFd::new(alarm, PollFlags::POLLIN)));
        let mut ready = tracer.turn(&watched, limit)?;
        if ready[others.len()] {
            self.channel.flush()?;
            self.channel.read_some()?;
        }
        if self.channel.is_closed() || getppid() != self.pid || interrupt::is_raised() {
            return Err(JobAbort::Abandoned);
        }
        PrivateView::open_at_launch(tracer)?;
        if let Some(why) = tracer.observer::<PrivateView>().and_then(|view| view.refusal.clone()) {
            return Err(JobAbort::Failed(why));
        }
        ready.truncate(others.len());
        Ok(ready)
    }

    /// Waits for the runner's next message.
    pub fn next<T: DeserializeOwned>(&mut self, tracer: &mut Tracer) -> Result<T, JobAbort> {
        loop {
            if let Some(message) = self.take()? {
                return Ok(message);
            }
            self.continue_if_stopped();
            self.turn(tracer, &[], Duration::from_secs(1))?;
        }
    }

    pub fn take<T: DeserializeOwned>(&mut self) -> io::Result<Option<T>> {
        self.channel.take()
    }

    pub fn take_descriptors(&mut self) -> Vec<OwnedFd> {
        self.channel.take_descriptors()
    }

    pub fn continue_if_stopped(&self) {
        if self.unanswered_stops > 0 && getppid() == self.pid {
            signals::send(self.pid, sys::pidfd(self.pid), nix::libc::SIGCONT);
        }
    }

    pub fn update(&mut self, update: impl Serialize) -> io::Result<()> {
        self.send(&Answer::<_, ()>::Update(update))
    }

    pub fn send(&mut self, answer: &Answer<impl Serialize, impl Serialize>) -> io::Result<()> {
        self.channel.send(answer, Vec::new())
    }
}
