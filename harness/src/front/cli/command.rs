//! What `watch` and `cotenant` share: a user's command under a keeper, with signals passed on.

use crate::protocol::UserFiles;
use crate::targets::Program;
use std::ffi::OsString;
use std::io;
use std::os::fd::AsFd;

use nix::libc::{SIGCONT, SIGINT, SIGTERM};
use nix::unistd::{self, Pid};

use super::witness::{ReceivedSignal, SignalQueue, Witness};
use crate::gpu::fake::FakeDevices;
use crate::input::InputError;
use crate::model::Finding;
use crate::protocol::{Answer, Job, Keeper};
use crate::report::Destination;
use crate::sys::signals::{self, Inherited};
use crate::sys::{self, Status, proc};
use crate::targets::command::{CommandCall, CommandUpdate, UserCommand};
use crate::text;

/// Call this before any signal is handled. `words` is not empty.
pub fn user_command(
    words: Vec<OsString>,
    fake_gpu: Option<FakeDevices>,
) -> Result<UserCommand, InputError> {
    let program = &words[0];
    if which::which(program).is_err() {
        let shown = text::shell_word(&program.to_string_lossy());
        return Err(InputError::new(format!(
            "cannot run {shown}: it is not found, or not executable"
        )));
    }
    Ok(UserCommand {
        program: Program::new(words, fake_gpu),
        inherited: Inherited::by_this_program(),
        default_variables: Vec::new(),
    })
}

/// The SIGINT and SIGTERM signals that came while a command ran.
#[derive(Default)]
pub struct Interrupts {
    /// One was sent to forkcheck alone.
    pub is_direct: bool,
    /// The signals that the terminal, or a process outside the command's tree, sent to the group.
    pub from_outside: Vec<ReceivedSignal>,
    /// The whole group got SIGINT, from anyone.
    group_had_sigint: bool,
}

impl Interrupts {
    /// Dies of SIGINT if Ctrl-C killed the command. Only that makes a shell leave its loop.
    pub fn die_like(&self, command: Option<Status>) {
        if self.group_had_sigint && command == Some(Status::Killed(SIGINT)) {
            signals::raise_default(SIGINT);
        }
    }
}

/// Stands in for a user's command: passes signals on to it, and stops when it does.
pub struct Proxy<'a> {
    /// Whether an interrupt to the whole group also ends a command that handles it.
    pub ends_with_group: bool,
    /// Where a report is to go, which therefore stays open.
    pub report: Option<&'a Destination>,
    pub interrupts: Interrupts,
}

impl Proxy<'_> {
    /// Has a keeper do a job that holds a user's command. The inner error is the job's own failure.
    pub fn supervise<J: Job<Update = CommandUpdate>>(
        &mut self,
        job: &J,
        files: &UserFiles,
        mut on_warning: impl FnMut(Finding),
    ) -> io::Result<Result<J::Output, String>> {
        let queue = SignalQueue::new()?;
        let mut keeper = Keeper::start()?;
        let mut witness = Witness::start(&queue)?;
        let streams =
            [io::stdin().as_fd().try_clone_to_owned()?, io::stdout().as_fd().try_clone_to_owned()?];
        keeper.begin(job, files, streams.into())?;
        let mut command = None;
        loop {
            let answer = keeper.receive_unless(Some(queue.descriptor()));
            let mut received = witness.sort(&queue);
            // The keeper continues the runner when something else has continued the command.
            received.retain(|signal| signal.sender != Some(keeper.pid()));
            let was_continued = received.iter().any(|signal| signal.number == SIGCONT);
            for signal in received {
                self.pass_on(signal, &mut keeper, command)?;
            }
            match answer? {
                Some(Answer::Update(CommandUpdate::Launched(pid))) => {
                    command = Some(Pid::from_raw(pid));
                    self.close_files()?;
                }
                Some(Answer::Update(CommandUpdate::Stopped(signal))) => {
                    // A shell gives the prompt back when the process that it started stops.
                    if !was_continued {
                        signals::raise_default(signal);
                    }
                    keeper.send(&CommandCall::Resumed)?;
                }
                Some(Answer::Update(CommandUpdate::Warning(finding))) => on_warning(*finding),
                Some(Answer::Done { output, .. }) => return Ok(Ok(output)),
                Some(Answer::Failed(why)) => return Ok(Err(why)),
                None => {}
            }
        }
    }

    fn pass_on(
        &mut self,
        signal: ReceivedSignal,
        keeper: &mut Keeper,
        command: Option<Pid>,
    ) -> io::Result<()> {
        // Alone, the command would lead the group in forkcheck's place, and so could not leave it.
        let is_leader = unistd::getpgrp() == unistd::getpid();
        let has_left =
            |pid| unistd::getpgid(Some(pid)).is_ok_and(|group| group != unistd::getpgrp());
        let is_inside = signal.sender.is_some_and(|sender| {
            Some(sender) == command || proc::descends_from(sender, keeper.pid())
        });
        if !signal.went_to_group || is_leader && !is_inside && command.is_some_and(has_left) {
            keeper.send(&CommandCall::Signal(signal.number))?;
        }
        self.interrupts.group_had_sigint |= signal.went_to_group && signal.number == SIGINT;
        if is_inside || ![SIGINT, SIGTERM].contains(&signal.number) {
            return Ok(());
        }
        if !signal.went_to_group || self.ends_with_group {
            keeper.send(&CommandCall::End)?;
        }
        self.interrupts.is_direct |= !signal.went_to_group;
        self.interrupts.from_outside.extend(signal.went_to_group.then_some(signal));
        Ok(())
    }

    /// Closes this process's copies of the command's files, so that a reader sees the end of a pipe
    /// when the command closes it. Standard error stays open, for forkcheck's own findings.
    fn close_files(&self) -> io::Result<()> {
        let is_needed =
            |descriptor| self.report.is_some_and(|report| report.is_open_as(descriptor));
        let null = std::fs::File::options().read(true).write(true).open("/dev/null")?;
        unistd::dup2_stdin(&null)?;
        if !is_needed(1) {
            unistd::dup2_stdout(&null)?;
        }
        sys::close_inherited(is_needed);
        Ok(())
    }
}
