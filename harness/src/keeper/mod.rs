//! The keeper: the process that owns a tree of processes, judges it, and leaves nothing of it.
//!
//! A keeper has one thread and never loads a subject. It serves one job at a time, and each job ends
//! with every descendant reaped and the scratch folder empty, so one keeper can serve many in turn.

mod abort;
mod agents;
mod command;
mod context;
mod helper;
pub mod jobs;
mod process_limit;
mod runner_connection;
mod scratch;

use std::io;
use std::path::PathBuf;

use nix::libc::{SIGHUP, SIGINT, SIGTERM};

use serde::de::IgnoredAny;

use crate::protocol::probe::ProbeJob;
use crate::protocol::{Answer, Job};
use crate::sys::signals::{bit, swap_blocked};
use crate::sys::{interrupt, proc};
use crate::text;
use abort::JobAbort;
use context::Context;
use jobs::{
    case, cotenant, explore, install, outside_cache, pool, probe, sweep, sweep_command, watch,
};

pub use agents::{Built, JobFailure, Limits, SwapProgress};
pub use command::{CommandCall, CommandUpdate, UserCommand};

/// Serves the runner on standard input until it hangs up. `folder` does not exist yet.
pub fn serve(folder: PathBuf) -> io::Result<()> {
    interrupt::listen(&[SIGINT, SIGTERM, SIGHUP])?;
    let context = &mut Context::new(folder)?;
    let inherited = swap_blocked(u64::MAX);
    swap_blocked(inherited & !(bit(SIGINT) | bit(SIGTERM) | bit(SIGHUP)));
    while let Ok(name) = context.runner.next::<String>(&mut context.tracer) {
        // In a session of its own, the keeper outlives a signal to the runner's whole group. A user's
        // command must be forked into that group first.
        let has_command =
            [watch::WatchJob::NAME, cotenant::CotenantJob::NAME].contains(&name.as_str());
        if !has_command {
            let _ = nix::unistd::setsid();
        }
        match name.as_str() {
            case::CaseJob::NAME => answer(context, case::perform),
            sweep::SweepJob::NAME => answer(context, sweep::perform),
            sweep_command::CommandSweepJob::NAME => answer(context, sweep_command::perform),
            explore::ExploreJob::NAME => answer(context, explore::perform),
            pool::PoolJob::NAME => answer(context, pool::perform),
            watch::WatchJob::NAME => answer(context, watch::perform),
            cotenant::CotenantJob::NAME => answer(context, cotenant::perform),
            install::InstallJob::NAME => answer(context, install::perform),
            outside_cache::OutsideCacheJob::NAME => answer(context, outside_cache::perform),
            ProbeJob::NAME => answer(context, probe::perform),
            other => Err(io::Error::other(format!("there is no job `{other}`"))),
        }?;
        // Signals for a command may come after its end, and the runner sends no job after them.
        while has_command && context.runner.next::<IgnoredAny>(&mut context.tracer).is_ok() {}
    }
    Ok(())
}

/// Reads a job, performs it, cleans up after it, and answers the runner.
fn answer<J: Job>(
    context: &mut Context,
    perform: fn(&J, &mut Context) -> Result<J::Output, JobAbort>,
) -> io::Result<()> {
    let performed = context.runner.next(&mut context.tracer).and_then(|job| perform(&job, context));
    let survivors = context.tracer.end_all();
    let is_last = !survivors.is_empty();
    for &pid in survivors {
        let command = text::printable(&proc::command_line(pid));
        eprintln!(
            "forkcheck: warning: could not end process {pid} ({command}): it outlived SIGKILL by 5 s"
        );
    }
    let answer: Answer<J::Update, J::Output> = match performed {
        Ok(output) => Answer::Done { output, is_last },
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
