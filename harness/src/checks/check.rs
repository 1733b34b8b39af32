//! What a check is: something that runs a target many times, and says what that has covered.

use std::time::Duration;

use serde_json::{Map, Value};

use super::cases::control::{OWN_LIMIT, deadline};
use crate::keeper::JobKind;
use crate::model::{Record, Run};
use crate::report::Style;
use crate::runner::{ProgressListener, Settings};
use crate::targets::Target;

/// A check with its options.
pub trait Check {
    /// Each record of the run gets its verdict from an [`Outcome`](crate::model::Outcome).
    fn run(&self, target: &Target, means: &Means) -> Checked;
    /// The records that a run would have, each with no outcome yet.
    fn blank_records(&self, target: &Target, means: &Means) -> Vec<Record>;
}

/// What every check is given to work with.
pub struct Means<'a> {
    pub settings: &'a Settings,
    /// How many runs the user wants at once.
    pub jobs: Option<usize>,
    pub progress: &'a dyn ProgressListener,
    /// What repeats any finding, where the `forkcheck` program cannot.
    pub replay: Option<String>,
    /// How long a run of the target takes, if an earlier check has shown that.
    pub usual_time: Option<Duration>,
    /// Findings are known or are to be recorded, so the first may not be the one that counts.
    pub needs_every_finding: bool,
}

impl<'a> Means<'a> {
    pub fn new(settings: &'a Settings, progress: &'a dyn ProgressListener) -> Means<'a> {
        Means {
            settings,
            jobs: None,
            progress,
            replay: None,
            usual_time: None,
            needs_every_finding: false,
        }
    }

    /// The bound on a check's first run of a command.
    pub fn first_limit(&self, target: &Target) -> Duration {
        let expected = self.usual_time.or(target.stop_after()).unwrap_or_default();
        self.settings.timeout.unwrap_or(OWN_LIMIT.max(deadline(expected)))
    }
}

pub struct Checked {
    /// With nothing marked as known yet.
    pub run: Run,
    /// `None` if the usual reports of a run say all.
    pub presentation: Option<Box<dyn Presentation>>,
}

/// What a check has to tell beyond its records. Each method gets the run with its known findings.
pub trait Presentation {
    /// In place of the table and the findings.
    fn text(&self, run: &Run, style: Style) -> String;
    /// Beside the fields of every JSON report.
    fn fields(&self, run: &Run) -> Map<String, Value>;
    /// The records that JUnit shows as tests.
    fn tests(&self, run: &Run) -> Run;
}

/// A check's row in [`CHECKS`](super::CHECKS).
pub struct CheckKind {
    /// Its subcommand.
    pub name: &'static str,
    pub jobs: &'static [JobKind],
    /// Adds its description and its own options to a subcommand that has those of every check.
    #[cfg(feature = "cli")]
    pub describe: fn(clap::Command) -> clap::Command,
    #[cfg(feature = "cli")]
    pub read: fn(&clap::ArgMatches) -> Result<Box<dyn Check>, clap::Error>,
}

/// The [`CheckKind::read`] of a check whose type holds its options.
#[cfg(feature = "cli")]
pub fn read<C: Check + clap::FromArgMatches + 'static>(
    matches: &clap::ArgMatches,
) -> Result<Box<dyn Check>, clap::Error> {
    Ok(Box::new(C::from_arg_matches(matches)?))
}
