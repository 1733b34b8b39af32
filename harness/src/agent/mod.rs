//! The Rust agent: loads one subject and answers the keeper's requests.
//!
//! It knows nothing of cases, and starts a thread only when a step asks for one.

mod background;
#[cfg(feature = "cuda")]
pub mod cotenant;

use std::any::Any;
use std::collections::BTreeMap;
use std::io::Write;
use std::os::fd::{AsFd, OwnedFd};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::wait::{WaitPidFlag, waitpid};
use nix::unistd::{self, Pid};

use crate::model::Identity;
use crate::protocol::{self, BINARY_LIMIT, Channel, Handle, Reply, Request};
use crate::subject::{DynSubject, Failure, Options, Registry};
use crate::{sys, text};
use background::BackgroundCompile;

const ERROR_LIMIT: usize = 4000;

struct Agent<'a> {
    channel: Channel,
    pid: Pid,
    registry: &'a Registry,
    name: String,
    options: Options,
    #[cfg(feature = "cuda")]
    hold: Option<crate::gpu::hold::Hold>,
    // Before `subject`, so that they are dropped first.
    artifacts: BTreeMap<Handle, Box<dyn Any>>,
    subject: Option<Arc<dyn DynSubject>>,
    background: Option<BackgroundCompile>,
}

/// Serves until told to exit. Returning is the normal exit: it drops what the process holds.
pub fn serve(registry: &Registry) -> std::io::Result<()> {
    let mut agent = Agent {
        channel: Channel::from_stdin()?,
        pid: unistd::getpid(),
        registry,
        name: String::new(),
        options: Options::default(),
        #[cfg(feature = "cuda")]
        hold: None,
        artifacts: BTreeMap::new(),
        subject: None,
        background: None,
    };
    agent.reply(&Reply::Ready)?;
    loop {
        // A blocked read would also be woken, for nothing, each time the keeper reads a reply.
        let _ =
            poll(&mut [PollFd::new(agent.channel.as_fd(), PollFlags::POLLIN)], PollTimeout::NONE);
        match agent.channel.receive()? {
            None => sys::exit_now(0),
            Some(Request::Exit { now }) => {
                agent.reply(&Reply::Done)?;
                return if now { sys::exit_now(0) } else { Ok(()) };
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
            sys::exit_now(0);
        }
        self.channel.send(reply, Vec::new())
    }

    fn subject(&mut self) -> Result<&Arc<dyn DynSubject>, Failure> {
        let subject = match self.subject.take() {
            Some(subject) => subject,
            None => self.registry.load(&self.name, &self.options)?.into(),
        };
        Ok(self.subject.insert(subject))
    }

    fn held(&self, handle: Handle) -> Result<(&dyn DynSubject, &dyn Any), Failure> {
        let held = self.subject.as_deref().zip(self.artifacts.get(&handle));
        Ok(held.map(|(subject, artifact)| (subject, &**artifact)).ok_or("no such artifact")?)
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
            Request::Describe => return Ok(Reply::Described(self.subject()?.traits())),
            Request::Compile { kernel, handle } => {
                let artifact = self.subject()?.compile(&kernel)?;
                self.artifacts.insert(handle, artifact);
            }
            Request::Run { handle } => {
                let (subject, artifact) = self.held(handle)?;
                let result = subject.run(artifact)?.map(|value| value.to_string());
                return Ok(Reply::Ran { result });
            }
            Request::Dump { handle } => {
                let (subject, artifact) = self.held(handle)?;
                return dump(subject, artifact);
            }
            Request::Restore { kernel, binary, handle } => {
                let artifact = self.subject()?.load(&kernel, &BASE64_STANDARD.decode(binary)?)?;
                self.artifacts.insert(handle, artifact);
            }
            Request::Forget { handle } => drop(self.artifacts.remove(&handle)),
            #[cfg(feature = "cuda")]
            Request::Hold { image, count, seconds } => {
                let limit = std::time::Duration::from_secs(seconds);
                self.hold = Some(crate::gpu::hold::Hold::start(
                    &BASE64_STANDARD.decode(image)?,
                    count,
                    limit,
                )?);
            }
            #[cfg(feature = "cuda")]
            Request::LetGo => {
                self.hold
                    .take()
                    .filter(|hold| hold.is_running())
                    .ok_or("the busy kernel reached its time limit")?;
            }
            #[cfg(not(feature = "cuda"))]
            Request::Hold { .. } | Request::LetGo => return Err("built without `cuda`".into()),
            Request::BecomeWorker => sys::signals::set_ignored(nix::libc::SIGINT, true),
            Request::Build { kernel } => {
                let subject = self.subject()?;
                return dump(&**subject, &*subject.compile(&kernel)?);
            }
            Request::Release => {
                self.artifacts.clear();
                self.subject = None;
            }
            Request::Start { fork, reap } => {
                for pid in reap {
                    let _ = waitpid(Pid::from_raw(pid), Some(WaitPidFlag::WNOHANG));
                }
                let descriptors = self.channel.take_descriptors().try_into();
                let [channel, output] = descriptors.map_err(|_| "too many open files")?;
                return if fork { self.fork(channel, output) } else { spawn(channel, output) };
            }
            Request::StartBackground { kernel, endless } => {
                let background =
                    BackgroundCompile::start(self.subject()?.clone(), kernel, endless)?;
                return Ok(Reply::Started { pid: self.background.insert(background).tid.as_raw() });
            }
            Request::ResumeBackground => self.background.as_ref().ok_or("no second thread")?.go(),
            Request::CheckBackground { waits }
                if self.background.as_ref().is_some_and(|thread| thread.is_healthy(waits)) => {}
            Request::CheckBackground { .. } | Request::JoinBackground => {
                self.background.take().ok_or("no second thread")?.join()?
            }
            Request::StartInMultiprocessing { .. } => return Err("only Python has that".into()),
            Request::CollectorOn
            | Request::CollectGarbage
            | Request::ExposeLocks
            | Request::Exit { .. } => {}
        }
        #[cfg(feature = "cuda")]
        crate::gpu::driver::take_drop_errors()?;
        Ok(Reply::Done)
    }

    fn fork(&mut self, channel: OwnedFd, output: OwnedFd) -> Result<Reply, Failure> {
        // Unless the buffer is flushed first, both processes would print it.
        let _ = std::io::stdout().flush();
        if let Some(child) = sys::fork()? {
            return Ok(Reply::Started { pid: child.as_raw() });
        }
        // That thread is not in this process.
        std::mem::forget(self.background.take());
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

fn dump(subject: &dyn DynSubject, artifact: &dyn Any) -> Result<Reply, Failure> {
    match subject.dump(artifact)? {
        Some(bytes) if bytes.len() > BINARY_LIMIT => {
            Err(format!("the binary is {} bytes, over the limit of 8 MiB", bytes.len()).into())
        }
        bytes => Ok(Reply::Dumped { binary: bytes.map(|bytes| BASE64_STANDARD.encode(bytes)) }),
    }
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

#[test]
fn reports_know_the_frames_of_this_module() {
    assert_eq!(module_path!(), crate::model::AGENT_FRAMES);
}
