//! The keeper's main loop: reads a job, performs it, cleans up, and answers.

use std::io;
use std::path::PathBuf;

use nix::libc::{SIGHUP, SIGINT, SIGTERM};
use serde::de::IgnoredAny;

use super::abort::JobAbort;
use super::context::Context;
use super::view::PrivateView;
use crate::protocol::{Answer, Job, JobHeading, ViewStart};
use crate::sys::signals::{bit, swap_blocked};
use crate::sys::{interrupt, proc};
use crate::text;

/// The keeper's side of a job.
pub trait Perform: Job {
    /// The job runs a user's command in the runner's process group, and is the keeper's last.
    const RUNS_IN_FOREGROUND: bool = false;

    fn perform(&self, context: &mut Context) -> Result<Self::Output, JobAbort>;
}

/// One kind of job that a keeper can be asked for by name.
#[derive(Clone, Copy)]
pub struct JobKind {
    name: &'static str,
    runs_in_foreground: bool,
    answer: fn(&mut Context, Option<ViewStart>) -> io::Result<()>,
}

impl JobKind {
    pub const fn of<J: Perform>() -> JobKind {
        JobKind { name: J::NAME, runs_in_foreground: J::RUNS_IN_FOREGROUND, answer: answer::<J> }
    }
}

/// Serves the runner on standard input until it hangs up. `folder` does not exist yet.
pub fn serve(folder: PathBuf, kinds: &[JobKind]) -> io::Result<()> {
    interrupt::listen(&[SIGINT, SIGTERM, SIGHUP])?;
    let context = &mut Context::new(folder)?;
    let inherited = swap_blocked(u64::MAX);
    swap_blocked(inherited & !(bit(SIGINT) | bit(SIGTERM) | bit(SIGHUP)));
    while let Ok(JobHeading { name, view }) = context.runner.next(&mut context.tracer) {
        let Some(kind) = kinds.iter().find(|kind| kind.name == name) else {
            return Err(io::Error::other(format!("there is no job `{name}`")));
        };
        // In a session of its own, the keeper outlives a signal to the runner's whole group. A user's
        // command must be forked into that group first.
        if !kind.runs_in_foreground {
            let _ = nix::unistd::setsid();
        }
        (kind.answer)(context, view)?;
        if kind.runs_in_foreground {
            // Signals for the command may come after its end, and are read to no effect.
            while context.runner.next::<IgnoredAny>(&mut context.tracer).is_ok() {}
        }
    }
    Ok(())
}

/// Reads a job, performs it, cleans up after it, and answers the runner.
fn answer<J: Perform>(context: &mut Context, view: Option<ViewStart>) -> io::Result<()> {
    let job = context.runner.next::<J>(&mut context.tracer);
    let performed = job.and_then(|job| {
        PrivateView::renew(view, &mut context.tracer, &mut context.scratch)?;
        job.perform(context)
    });
    let survivors = context.tracer.end_all();
    let is_last = !survivors.is_empty();
    for &pid in survivors {
        let command = text::printable(&proc::command_line(pid));
        eprintln!(
            "forkcheck: warning: could not end process {pid} ({command}): it outlived SIGKILL by 5 s"
        );
    }
    let changes = PrivateView::changes(&mut context.tracer);
    let answer: Answer<J::Update, J::Output> =
        match changes.and_then(|changed| Ok((performed?, changed))) {
            Ok((output, changed)) => Answer::Done { output, is_last, changed },
            Err(JobAbort::Abandoned) => return Ok(()),
            Err(JobAbort::Failed(why)) => Answer::Failed(why),
            Err(JobAbort::Finding(finding) | JobAbort::Refused(finding)) => {
                Answer::Failed(finding.detail)
            }
        };
    context.runner.send(&answer)?;
    // The runner prepares its next job meanwhile.
    context.scratch.clear()
}
