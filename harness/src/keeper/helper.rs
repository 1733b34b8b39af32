//! A program that a job runs beside or instead of a subject, and the pipe that takes its output.

use std::collections::VecDeque;
use std::io::{self, PipeReader, Read};
use std::os::fd::{AsFd, OwnedFd};
use std::process::Command;
use std::time::Duration;

use nix::poll::{PollFd, PollFlags};

use super::abort::JobAbort;
use super::context::Context;
use crate::sys::Surroundings;
use crate::sys::{Gate, Status};
use crate::trace::Tracer;
use std::fs::File;

const TAIL_BYTES: usize = 4096;

pub struct Helper {
    pub gate: Gate,
    pub output: Output,
}

impl Helper {
    /// `with_errors` sends standard error to the same pipe as standard output, and not to nowhere.
    pub fn start(tracer: &mut Tracer, command: &Command, with_errors: bool) -> io::Result<Helper> {
        let (output, writer) = Output::new()?;
        let null = || File::options().read(true).write(true).open("/dev/null").map(OwnedFd::from);
        let errors = if with_errors { writer.try_clone()? } else { null()? };
        let streams = [null()?, writer, errors].map(Some);
        let mut gate = tracer.launch(
            command,
            Surroundings { streams, has_own_group: true, ..Surroundings::default() },
        )?;
        gate.open();
        Ok(Helper { gate, output })
    }

    /// One turn of the event loop. Returns what the helper wrote, and its status once it has ended.
    pub fn turn(&mut self, context: &mut Context) -> Result<(Vec<u8>, Option<Status>), JobAbort> {
        context.turn(self.output.poll_fd(), Duration::from_millis(20))?;
        Ok((self.output.read(), context.tracer.table.status(self.gate.pid)))
    }
}

/// A pipe that a process writes to, of which only the end is kept.
pub struct Output {
    pipe: Option<PipeReader>,
    tail: VecDeque<u8>,
}

impl Output {
    /// Returns the reading end, and the end to write to.
    pub fn new() -> io::Result<(Output, OwnedFd)> {
        let (pipe, writer) = io::pipe()?;
        rustix::io::ioctl_fionbio(&pipe, true)?;
        Ok((Output { pipe: Some(pipe), tail: VecDeque::new() }, writer.into()))
    }

    /// `None` once every writer has closed the pipe.
    pub fn poll_fd(&self) -> Option<PollFd<'_>> {
        self.pipe.as_ref().map(|pipe| PollFd::new(pipe.as_fd(), PollFlags::POLLIN))
    }

    /// Reads at most a pipe's worth, so that endless output cannot hold the keeper up.
    pub fn read(&mut self) -> Vec<u8> {
        let mut chunk = Vec::new();
        let Some(pipe) = &self.pipe else {
            return chunk;
        };
        if matches!(pipe.take(1 << 16).read_to_end(&mut chunk), Ok(length) if length < 1 << 16) {
            self.pipe = None;
        }
        self.tail.extend(&chunk[chunk.len().saturating_sub(TAIL_BYTES)..]);
        self.tail.drain(..self.tail.len().saturating_sub(TAIL_BYTES));
        chunk
    }

    /// Forgets what was written so far.
    pub fn clear(&mut self) {
        self.tail.clear();
    }

    pub fn tail(&mut self) -> String {
        self.read();
        crate::text::from_bytes(self.tail.make_contiguous())
    }
}
