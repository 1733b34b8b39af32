//! A sweep as one test.

use libtest_mimic::Failed;

use super::expected::known;
use crate::checks::cases::Controlled;
use crate::checks::check::{Check, Checked, Means};
use crate::checks::sweep::Sweep;
use crate::config::Config;
use crate::model::{Standing, Verdict};
use crate::protocol::UserFiles;
use crate::report::Style;
use crate::runner::{Notes, Settings};
use crate::targets::Target;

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
    let target = Target::Subject(subject.subject.clone());
    let settings = &Settings { user_files: UserFiles::private(), ..settings.clone() };
    let means = Means { replay: Some(replay), ..Means::new(settings, &Notes) };
    let Checked { mut run, presentation } = Sweep { cold, ..Sweep::default() }.run(&target, &means);
    if let Some(why) = run.why_incomplete() {
        return Err(format!("cannot sweep {}: {why}", target.label()).into());
    }
    config.mark_known(&mut run);
    let whole = &mut run.records[0];
    whole.known = known(expected, std::mem::take(&mut whole.known));
    match whole.standing() {
        Standing::Passed | Standing::Known => Ok(()),
        Standing::UnexpectedPass => Err("a finding was expected, but the sweep has none".into()),
        _ => Err(presentation.map(|it| it.text(&run, Style::default())).unwrap_or_default().into()),
    }
}
