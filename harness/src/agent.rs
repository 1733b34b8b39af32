//! The Rust agent: loads one subject and answers the keeper's requests.
//!
//! It knows nothing of cases and starts no thread.

use std::any::Any;
use std::io::Write;
use std::os::fd::{AsFd, OwnedFd};
use std::panic::{AssertUnwindSafe, catch_unwind};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::unistd::{self, Pid};

use crate::kernel::KernelId;
use crate::os;
use crate::protocol::{self, Channel, Identity, Reply, Request};
use crate::subject::{Failure, Loaded, Options, Registry};
use crate::text;

const ERROR_LIMIT: usize = 4000;

struct Agent<'a> {
    channel: Channel,
    pid: Pid,
    registry: &'a Registry,
    name: String,
    options: Options,
    // Before `subject`, so that they are dropped first.
    artifacts: Vec<(KernelId, Box<dyn Any>)>,
    subject: Option<Box<dyn Loaded>>,
}

/// Serves until told to exit. Returning is the normal exit: it drops what the process holds.
pub fn serve(registry: &Registry) -> std::io::Result<()> {
    let mut agent = Agent {
        channel: Channel::from_stdin()?,
        pid: unistd::getpid(),
        registry,
        name: String::new(),
        options: Options::default(),
        artifacts: Vec::new(),
        subject: None,
    };
    agent.reply(&Reply::Ready)?;
    loop {
        // A blocked read would also be woken, for nothing, each time the keeper reads a reply.
        let _ =
            poll(&mut [PollFd::new(agent.channel.as_fd(), PollFlags::POLLIN)], PollTimeout::NONE);
        match agent.channel.receive()? {
            None => os::exit_now(0),
            Some(Request::Exit { now }) => {
                agent.reply(&Reply::Done)?;
                return if now { os::exit_now(0) } else { Ok(()) };
            }
            Some(request) => {
                let reply = match catch_unwind(AssertUnwindSafe(|| agent.answer(request))) {
                    Ok(Ok(reply)) => reply,
                    Ok(Err(error)) => failed(&with_causes(&*error)),
                    Err(panic) => failed(&format!("panicked: {}", panic_message(&*panic))),
                };
                agent.reply(&reply).or_else(|error| agent.reply(&failed(&error.to_string())))?;
            }
        }
    }
}

impl Agent<'_> {
    fn reply(&mut self, reply: &Reply) -> std::io::Result<()> {
        // A copy that the subject forked, and let return, must not answer as well.
        if unistd::getpid() != self.pid {
            os::exit_now(0);
        }
        self.channel.send(reply, Vec::new())
    }

    fn subject(&mut self) -> Result<&dyn Loaded, Failure> {
        let subject = match self.subject.take() {
            Some(subject) => subject,
            None => self.registry.load(&self.name, &self.options)?,
        };
        Ok(&**self.subject.insert(subject))
    }

    fn answer(&mut self, request: Request) -> Result<Reply, Failure> {
        match request {
            Request::Load { subject, options } => {
                (self.name, self.options) = (subject, Options(options));
                let (version, library) = self.subject()?.identity();
                let path = library.or_else(|| std::env::current_exe().ok());
                let path = path.map(|path| path.to_string_lossy().into_owned());
                return Ok(Reply::Loaded(Identity { version, path, python: None }));
            }
            Request::Compile { kernel } => {
                let artifact = self.subject()?.compile(&kernel)?;
                let id = KernelId { name: kernel.name, variant: kernel.variant };
                self.artifacts.push((id, artifact));
            }
            Request::Run(id) => {
                let held = self.artifacts.iter().rfind(|(held, _)| *held == id);
                let ((_, artifact), subject) = held.zip(self.subject.as_ref()).ok_or("not held")?;
                let result = subject.run(&**artifact)?.map(|value| value.to_string());
                return Ok(Reply::Ran { result });
            }
            Request::Release => {
                self.artifacts.clear();
                self.subject = None;
            }
            Request::Start { fork } => {
                let descriptors = self.channel.take_descriptors().try_into();
                let [channel, output] = descriptors.map_err(|_| "too many open files")?;
                return if fork { self.fork(channel, output) } else { spawn(channel, output) };
            }
            Request::CollectorOn | Request::Exit { .. } => {}
        }
        Ok(Reply::Done)
    }

    fn fork(&mut self, channel: OwnedFd, output: OwnedFd) -> Result<Reply, Failure> {
        // Or both processes would print what is buffered.
        let _ = std::io::stdout().flush();
        if let Some(child) = os::fork()? {
            return Ok(Reply::Started { pid: child.as_raw() });
        }
        self.channel = Channel::moved_up(&channel)?;
        self.pid = unistd::getpid();
        unistd::dup2_stdout(&output)?;
        unistd::dup2_stderr(&output)?;
        Ok(Reply::Ready)
    }
}

fn spawn(channel: OwnedFd, output: OwnedFd) -> Result<Reply, Failure> {
    let mut command = protocol::this_program(protocol::AGENT_FLAG);
    // The keeper reads how it ends, and reaps it.
    let child = command.stdin(channel).stdout(output.try_clone()?).stderr(output).spawn()?;
    Ok(Reply::Started { pid: child.id() as i32 })
}

fn failed(message: &str) -> Reply {
    Reply::Failed { message: text::shorten(message, ERROR_LIMIT) }
}

fn with_causes(error: &dyn std::error::Error) -> String {
    let chain = std::iter::successors(Some(error), |error| error.source());
    chain.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}

fn panic_message(panic: &(dyn Any + Send)) -> &str {
    let owned = panic.downcast_ref::<String>().map(String::as_str);
    owned.or(panic.downcast_ref::<&str>().copied()).unwrap_or("no message")
}
