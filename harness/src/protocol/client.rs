//! The one client of a keeper: starts the keeper, hands it jobs, and takes their typed answers.

use std::collections::BTreeSet;
use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::path::PathBuf;
use std::process::{Child, Stdio};
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags};
use nix::unistd::Pid;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};

use super::channel::Channel;
use super::user_files::{UserFiles, ViewStart};
use super::{KEEPER_FLAG, this_program};
use crate::model::{Finding, Gap};
use crate::sys::{self, files, interrupt, proc, signals};

/// How long a keeper gets to clean up and leave. Removing a half-installed framework takes seconds.
const LEAVING: Duration = Duration::from_secs(30);

/// Work for a keeper.
pub trait Job: Serialize + DeserializeOwned {
    const NAME: &str;
    /// What the job writes is meant to last, so it never has a private view.
    const INSTALLS: bool = false;
    /// What the keeper may send any number of before the job ends.
    type Update: Serialize + DeserializeOwned;
    type Output: Serialize + DeserializeOwned;
}

/// What a keeper is told before each job.
#[derive(Serialize, Deserialize)]
pub struct JobHeading {
    pub name: String,
    pub view: Option<ViewStart>,
}

#[derive(Serialize, Deserialize)]
pub enum Answer<Update, Output> {
    Update(Update),
    /// `is_last` says that a process of the job could not be ended, so the keeper takes no other job.
    Done {
        output: Output,
        is_last: bool,
        /// The files that were changed in the job's private view.
        changed: BTreeSet<String>,
    },
    /// The job could not be done, for a reason that says nothing of the subject's fork safety.
    Failed(String),
}

/// Why a job gave no output.
#[derive(Clone, Debug)]
pub enum SetupError {
    Interrupted,
    /// The set-up is at fault. The finding is the control's, where that failed.
    Broken(String, Option<Box<Finding>>),
    /// The control has failed, and the faked GPU may be why.
    Gap(Box<Gap>),
}

impl SetupError {
    pub fn why(&self) -> &str {
        match self {
            SetupError::Interrupted => "interrupted",
            SetupError::Broken(why, _) => why,
            SetupError::Gap(gap) => &gap.detail,
        }
    }
}

impl From<io::Error> for SetupError {
    fn from(error: io::Error) -> Self {
        SetupError::Broken(error.to_string(), None)
    }
}

/// A keeper process. Dropping this ends its job, and returns once it has cleaned up and left.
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
        let mut command = this_program(KEEPER_FLAG);
        let process = command
            .arg(&folder)
            .stdin(socket)
            .stdout(Stdio::null())
            .spawn()
            .map_err(sys::explain_limit)?;
        Ok(Keeper { process, channel, folder, owner: std::process::id() })
    }

    /// Has the keeper in `idle`, or a new one, do a job. Leaves the keeper there if it can do another.
    pub fn run<J: Job>(
        idle: &mut Option<Keeper>,
        job: &J,
        files: &UserFiles,
        mut on_update: impl FnMut(J::Update),
    ) -> Result<J::Output, SetupError> {
        if interrupt::is_raised() {
            return Err(SetupError::Interrupted);
        }
        let mut keeper = idle.take().map_or_else(Keeper::start, Ok)?;
        keeper.begin(job, files, Vec::new())?;
        loop {
            match keeper.receive()? {
                Answer::Update(update) => on_update(update),
                Answer::Failed(why) => return Err(SetupError::Broken(why, None)),
                Answer::Done { output, is_last, changed } => {
                    files.note_changed(changed);
                    *idle = (!is_last).then_some(keeper);
                    return Ok(output);
                }
            }
        }
    }

    pub fn pid(&self) -> Pid {
        Pid::from_raw(self.process.id() as i32)
    }

    pub fn begin<J: Job>(
        &mut self,
        job: &J,
        files: &UserFiles,
        descriptors: Vec<OwnedFd>,
    ) -> io::Result<()> {
        let view = files.view().filter(|_| !J::INSTALLS);
        self.channel.queue(&JobHeading { name: J::NAME.to_owned(), view })?;
        self.channel.send(job, descriptors)
    }

    /// Sends a message to the job that is under way.
    pub fn send(&mut self, call: &impl Serialize) -> io::Result<()> {
        self.channel.send(call, Vec::new())?;
        while self.channel.is_sending() {
            self.wait(None)?;
        }
        Ok(())
    }

    pub fn receive<T: DeserializeOwned>(&mut self) -> Result<T, SetupError> {
        match self.receive_unless(interrupt::descriptor()) {
            // Ctrl-C also ends a keeper that has not left the runner's process group yet.
            Err(_) if interrupt::is_raised() => Err(SetupError::Interrupted),
            received => received?.ok_or(SetupError::Interrupted),
        }
    }

    /// The next answer, or `None` if `other` becomes readable first.
    pub fn receive_unless<T: DeserializeOwned>(
        &mut self,
        other: Option<BorrowedFd>,
    ) -> io::Result<Option<T>> {
        loop {
            if let Some(answer) = self.channel.take()? {
                return Ok(Some(answer));
            }
            if self.channel.is_closed() {
                return Err(io::Error::other("forkcheck's keeper process was ended"));
            }
            if self.wait(other)? {
                return Ok(None);
            }
        }
    }

    /// Sends and reads what the socket allows within a second. Returns whether `other` is readable.
    fn wait(&mut self, other: Option<BorrowedFd>) -> io::Result<bool> {
        let other = other.map(|other| PollFd::new(other, PollFlags::POLLIN));
        let mut watched = Vec::from_iter([self.channel.poll_fd()].into_iter().chain(other));
        let ready = sys::poll(&mut watched, Duration::from_secs(1))?;
        if ready[0] {
            self.channel.flush()?;
            self.channel.read_some()?;
        } else if proc::is_stopped(self.pid()) {
            // The keeper bounds every job, and cannot while a subject's SIGSTOP holds it.
            signals::send(self.pid(), None, nix::libc::SIGCONT);
        }
        Ok(ready.get(1) == Some(&true))
    }
}

impl Drop for Keeper {
    fn drop(&mut self) {
        // A fork of the process that started the keeper must leave the keeper alone.
        if self.owner != std::process::id() {
            return;
        }
        self.channel.hang_up();
        let began = Instant::now();
        while !self.channel.is_closed() && began.elapsed() < LEAVING && self.wait(None).is_ok() {
            let _ = self.channel.take::<IgnoredAny>();
        }
        if !self.channel.is_closed() {
            let _ = self.process.kill();
        }
        // A keeper that was killed could not remove its folder.
        if self.process.wait().is_ok_and(|status| !status.success()) {
            let _ = files::remove(&self.folder);
        }
    }
}
