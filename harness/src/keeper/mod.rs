//! The keeper: the process that owns a tree of processes, judges it, and leaves nothing of it.
//!
//! It has one thread and never loads a subject. It serves one job at a time, and each job ends with
//! every descendant reaped and the scratch folder empty, so one keeper can serve many in turn.

mod client;
mod command;
mod company;
mod cotenant;
mod evidence;
mod install;
mod lifeline;
mod lockstep;
mod member;
mod play;
mod pool;
mod proof;
pub mod scratch;
mod service;
mod stage;
mod swap;
pub mod sweep;
mod tree;
mod tripwire;
mod watch;

use std::io;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::diagnosis::Libraries;
use crate::model::Finding;
use lifeline::Lifeline;
use scratch::Scratch;

pub use client::{Interrupt, Keeper};
pub use command::UserCommand;
pub use company::Limits;
pub use cotenant::Cotenancy;
pub use install::Install;
pub use play::{Expected, Outcome, Play};
pub use pool::JobFailure;
pub use service::{Call, Response, Service};
pub use swap::SwapProgress;
pub use watch::{Watch, Watched};

/// From the runner.
#[derive(Debug, Serialize, Deserialize)]
pub enum Order {
    Play(Box<Play>),
    Sweep(Box<sweep::Sweep>),
    Install(Install),
    /// Comes with two descriptors: the command's standard input and output.
    Watch(Watch),
    /// So does this.
    Cotenant(Cotenancy),
    /// Passes a signal on to the watched command.
    Signal(i32),
    /// Opens a pool, which then takes `Call`s until the runner hangs up.
    Serve(Box<Service>),
    Call(Box<Call>),
}

/// To the runner. `Line`, `Warning` and `Site` may come before the one that ends a job.
#[derive(Debug, Serialize, Deserialize)]
pub enum Answer {
    Line(String),
    Warning(Box<Finding>),
    Played(Box<Outcome>),
    /// A site of a sweep, as soon as it is judged.
    Site(Box<crate::model::Site>),
    Swept(Box<sweep::Swept>),
    Installed,
    Watched(Box<Watched>),
    /// How the command beside a cotenant ended, unless it was interrupted.
    Cohabited(Option<crate::sys::Status>),
    Response(Box<Response>),
    /// A call failed, and the pool goes on.
    Refused(Box<Finding>),
    /// The process that owns a pool failed, which ends it.
    Closed(Box<Finding>),
    /// The job could not be done, for a reason that says nothing of the subject's fork safety.
    Failed(String),
}

/// Why a job ends early.
#[derive(Debug)]
enum JobAbort {
    Finding(Box<Finding>),
    /// An agent reported an error, and can go on.
    Refused(Box<Finding>),
    /// The runner is gone, or wants no more.
    Abandoned,
    Failed(String),
}

impl From<io::Error> for JobAbort {
    fn from(error: io::Error) -> Self {
        JobAbort::Failed(error.to_string())
    }
}

impl From<Finding> for JobAbort {
    fn from(finding: Finding) -> Self {
        JobAbort::Finding(Box::new(finding))
    }
}

/// Serves the runner on standard input until it hangs up. `folder` does not exist yet.
pub fn serve(folder: PathBuf) -> io::Result<()> {
    nix::sys::prctl::set_child_subreaper(true)?;
    let mut lifeline = Lifeline::new()?;
    let mut scratch = Scratch::new(folder);
    let mut libraries = Libraries::default();
    while let Ok(order) = lifeline.next_order() {
        // Out of the runner's session, a signal to its whole group leaves us to clean up.
        if !matches!(order, Order::Watch(_) | Order::Cotenant(_)) {
            let _ = nix::unistd::setsid();
        }
        let answer = match order {
            Order::Play(play) => play::play(&play, &mut lifeline, &mut scratch, &mut libraries),
            Order::Sweep(job) => sweep::sweep(&job, &mut lifeline, &mut scratch, &mut libraries),
            Order::Install(install) => install::install(&install, &mut lifeline),
            Order::Watch(watch) => watch::watch(&watch, &mut lifeline, &mut libraries),
            Order::Cotenant(job) => cotenant::cohabit(&job, &mut lifeline, &mut libraries),
            Order::Serve(service) => {
                service::serve(&service, &mut lifeline, &mut scratch, &mut libraries)
            }
            Order::Signal(_) | Order::Call(_) => continue,
        };
        lifeline.send(&match answer {
            Ok(answer) => answer,
            Err(JobAbort::Abandoned) => break,
            Err(JobAbort::Failed(why)) => Answer::Failed(why),
            Err(JobAbort::Finding(finding) | JobAbort::Refused(finding)) => Answer::Closed(finding),
        })?;
    }
    Ok(())
}
