//! The runner: hands cases to keepers and sums their outcomes up. It never loads or forks a subject.

mod control;
mod install;
mod prepare;
mod require;
#[cfg(feature = "cli")]
mod schedule;
#[cfg(feature = "cli")]
pub mod sweep;
mod turns;
mod unit;

use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use crate::config::Defaults;
use crate::keeper::{Answer, Interrupt, Keeper, Order, Outcome, Play};
use crate::model::Finding;
#[cfg(feature = "cli")]
use crate::model::Record;

pub use prepare::{Prepared, Readiness};
pub use require::Required;
#[cfg(feature = "cli")]
pub use schedule::run_all;
pub use unit::Unit;

#[derive(Clone, Debug)]
pub struct Settings {
    /// By default a racy case repeats by itself, and any other runs once.
    pub repeat: Option<usize>,
    /// Multiplies the runs and the time that a racy case gets.
    pub effort: u32,
    pub seed: u64,
    /// The bound on each step. By default it comes from the control.
    pub timeout: Option<Duration>,
    pub trace: bool,
}

fn seed_from_variable() -> Option<u64> {
    std::env::var("FORKCHECK_SEED").ok()?.trim().parse().ok()
}

impl Default for Settings {
    fn default() -> Self {
        let off = std::env::var_os("FORKCHECK_NO_TRACE").is_some_and(|v| !v.is_empty() && v != "0");
        // Short, as people type it.
        let seed =
            seed_from_variable().unwrap_or_else(|| RandomState::new().hash_one(()) % 1_000_000);
        Settings { repeat: None, effort: 1, seed, timeout: None, trace: !off }
    }
}

impl From<&Defaults> for Settings {
    fn from(defaults: &Defaults) -> Settings {
        let own = Settings::default();
        Settings {
            repeat: defaults.repeat,
            seed: seed_from_variable().or(defaults.seed).unwrap_or(own.seed),
            timeout: defaults.timeout,
            ..own
        }
    }
}

impl Settings {
    /// For a second look at racy cases: three times the runs, at other moments.
    pub fn harder(&self) -> Settings {
        Settings { effort: 3, seed: self.seed.wrapping_add(1), ..self.clone() }
    }

    /// The options that a replay needs in order to judge alike.
    fn flags(&self) -> String {
        let timeout = self.timeout.map(|time| humantime::format_duration(time).to_string());
        let timeout = timeout.map(|time| format!(" --timeout {}", time.replace(' ', "")));
        timeout.unwrap_or_default() + if self.trace { "" } else { " --no-trace" }
    }
}

/// What the runner has to tell while it works. Any thread may call.
pub trait Progress: Sync {
    /// The beginning or the end of an install.
    fn note(&self, message: &str);
    /// A line from an installer.
    fn detail(&self, _line: &str) {}
    /// One more run is over, or was not needed; with its record, if it was the last for that.
    #[cfg(feature = "cli")]
    fn ran(&self, _record: Option<&Record>) {}
}

/// Progress for a library's user, whose standard output is not ours.
pub struct Notes;

impl Progress for Notes {
    fn note(&self, message: &str) {
        eprintln!("{message}");
    }
}

/// Why a run gave no outcome.
#[derive(Clone, Debug)]
pub enum SetupError {
    Interrupted,
    /// The set-up is at fault. The finding is the control's, where that failed.
    Broken(String, Option<Box<Finding>>),
}

impl From<std::io::Error> for SetupError {
    fn from(error: std::io::Error) -> Self {
        SetupError::Broken(error.to_string(), None)
    }
}

/// One place for a job to run. Its keeper is started on first use, and serves job after job.
pub struct Slot<'a> {
    keeper: Option<Keeper>,
    settings: &'a Settings,
    interrupt: &'a Interrupt,
}

impl<'a> Slot<'a> {
    pub fn new(settings: &'a Settings, interrupt: &'a Interrupt) -> Self {
        Slot { keeper: None, settings, interrupt }
    }

    /// Has the keeper do a job, and returns its last answer.
    fn work(
        &mut self,
        order: &Order,
        mut on_news: impl FnMut(Answer),
    ) -> Result<Answer, SetupError> {
        if self.interrupt.is_raised() {
            return Err(SetupError::Interrupted);
        }
        // Every early return drops the keeper, which ends the job.
        let mut keeper = self.keeper.take().map_or_else(Keeper::start, Ok)?;
        keeper.send(order, Vec::new())?;
        loop {
            match keeper.receive(self.interrupt)?.ok_or(SetupError::Interrupted)? {
                news @ (Answer::Line(_) | Answer::Site(_)) => on_news(news),
                Answer::Failed(why) => return Err(SetupError::Broken(why, None)),
                answer => {
                    self.keeper = Some(keeper);
                    return Ok(answer);
                }
            }
        }
    }

    fn play(&mut self, play: Play) -> Result<Outcome, SetupError> {
        match self.work(&Order::Play(Box::new(play)), |_| {})? {
            Answer::Played(outcome) => Ok(*outcome),
            other => unreachable!("a play was answered with {other:?}"),
        }
    }
}
