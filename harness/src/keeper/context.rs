//! What a keeper lends to each of its jobs.

use std::io;
use std::path::PathBuf;
use std::time::Duration;

use nix::poll::PollFd;

use super::abort::JobAbort;
use super::runner_connection::RunnerConnection;
use super::scratch::Scratch;
use crate::trace::Tracer;

pub struct Context {
    /// First, so that every process is ended before the scratch folder is removed.
    pub tracer: Tracer,
    pub scratch: Scratch,
    pub runner: RunnerConnection,
}

impl Context {
    pub fn new(folder: PathBuf) -> io::Result<Context> {
        let (tracer, scratch) = (Tracer::new()?, Scratch::new(folder));
        Ok(Context { tracer, scratch, runner: RunnerConnection::new()? })
    }

    pub fn turn(&mut self, other: Option<PollFd>, limit: Duration) -> Result<(), JobAbort> {
        self.runner.turn(&mut self.tracer, other.as_slice(), limit).map(drop)
    }
}
