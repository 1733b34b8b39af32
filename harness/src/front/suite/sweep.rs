//! A sweep as one test.

use libtest_mimic::Failed;

use crate::checks::cases::Controlled;
use crate::checks::sweep::options::Aim;
use crate::checks::sweep::subject::sweep;
use crate::config::Config;
use crate::model::{KnownFinding, Verdict};
use crate::protocol::SetupError;
use crate::report::Style;
use crate::runner::{Notes, Settings, Slot};

/// The name of each sweep as a case, and whether it is cold.
pub const SWEEPS: [(&str, bool); 2] = [("sweep", false), ("sweep-cold", true)];

/// `expected` is the verdict that the program has asserted, and `replay` the command of this test.
pub fn run(
    subject: &Controlled,
    cold: bool,
    expected: Option<Verdict>,
    replay: String,
    config: &Config,
    settings: &Settings,
) -> Result<(), Failed> {
    let aim = Aim { all: false, cold, site: None, jobs: crate::sys::cores() };
    let (mut report, done) = sweep(subject, &aim, &mut Slot::new(settings), &Notes);
    let why = match done {
        Ok(()) => report.want_of_verdict(),
        Err(SetupError::Broken(why, _)) => Some(why),
        Err(SetupError::Interrupted) => Some("interrupted".to_owned()),
    };
    if let Some(why) = why {
        return Err(format!("cannot sweep {}: {why}", report.subject).into());
    }
    report.replay = Some(replay);
    report.known = match expected {
        Some(verdict) => Vec::from_iter(KnownFinding::expected(verdict)),
        None => config.known(&report.as_one_record(true).records[0], Some(&report.identity)),
    };
    let whole = &report.as_one_record(true).records[0];
    match whole.is_news() {
        false => Ok(()),
        true if whole.verdict == Verdict::Pass => {
            Err("a finding was expected, but the sweep has none".into())
        }
        true => Err(report.text(Style::default()).into()),
    }
}
