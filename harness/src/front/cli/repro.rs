//! `--repro`, for every command that makes findings of its own.

use std::path::PathBuf;

use clap::Args;

use super::console::say_on_stderr;
use super::progress::ProgressMeter;
use crate::checks::repro::{Origin, ReproFolder, Reproducer};
use crate::input::InputError;
use crate::model::{Record, Run};
use crate::runner::Settings;

#[derive(Args)]
#[group(skip)]
pub struct Options {
    /// Write a plain script for each finding, for maintainers who have no forkcheck
    #[arg(long, value_name = "DIR")]
    repro: Option<PathBuf>,
}

/// The reproducers that are to be made, and those that have been.
pub struct Reproducers(Option<ReproFolder>, Vec<Reproducer>);

impl Reproducers {
    pub fn new(options: &Options) -> Result<Reproducers, InputError> {
        Ok(Reproducers(options.repro.as_deref().map(ReproFolder::new).transpose()?, Vec::new()))
    }

    /// Makes them, and adds them to the run's JSON.
    pub fn make<'a>(
        &mut self,
        run: &mut Run,
        settings: &Settings,
        origin_of: impl Fn(&Record) -> Option<Origin<'a>>,
    ) {
        let Some(folder) = &self.0 else { return };
        self.1 = folder.fill(run, origin_of, (settings, &ProgressMeter::of_check()));
        run.own_fields.insert("reproducers".to_owned(), serde_json::json!(self.1));
    }

    pub fn tell(&self) {
        self.1.iter().for_each(|reproducer| say_on_stderr(&format!("{}\n", reproducer.line())));
    }
}
