//! `--repro`: a plain script for each finding, which needs no forkcheck. `docs/repro.md` has the rules.

mod draft;
mod folder;
mod job;
mod python;
mod sources;
mod steps;

use std::path::PathBuf;
use std::time::Duration;

use serde::Serialize;

use crate::keeper::JobKind;
use crate::model::{Record, Run, Standing};
use crate::report::summary::distinct_parts;
use crate::runner::{ProgressListener, Settings, Slot};
use crate::sys::Status;
use crate::text;
use draft::Drafts;
pub use draft::Origin;
pub use folder::ReproFolder;
use job::ReproJob;

pub const JOBS: &[JobKind] = &[JobKind::of::<ReproJob>()];

/// How often in a row a script must show its fault before it is offered.
const PROOFS: usize = 2;

/// What has come of one finding.
#[derive(Serialize)]
pub struct Reproducer {
    pub subject: String,
    pub case: String,
    pub cause: String,
    pub script: Option<PathBuf>,
    pub why_none: Option<String>,
}

/// The first draft that shows its fault every time.
fn prove(drafts: &Drafts, run: &Run, slot: &mut Slot) -> Result<String, String> {
    let mut last_words = String::new();
    for script in &drafts.scripts {
        let job = ReproJob {
            python: drafts.python.clone(),
            script: script.clone(),
            changed: run.private_changes.iter().map(PathBuf::from).collect(),
            limit: drafts.limit,
        };
        let mut shown = 0;
        while shown < PROOFS {
            let (status, output) = slot.run(&job, drop).map_err(|error| error.why().to_owned())?;
            // Python exits with 1 for a fault of the script too.
            if status != Some(Status::Exited(1)) || !output.ends_with("The fault shows.\n") {
                let lines = output.lines().rev().filter(|line| !line.trim().is_empty());
                last_words =
                    Vec::from_iter(Vec::from_iter(lines.take(3)).into_iter().rev()).join("; ");
                break;
            }
            shown += 1;
        }
        if shown == PROOFS {
            return Ok(script.clone());
        }
    }
    Err(format!("a script was tried, and ended with: {}", text::shorten(&last_words, 300)))
}

impl ReproFolder {
    /// Writes a script for each distinct finding that can have one. `origin_of` gives what a record was made on.
    pub fn fill<'a>(
        &self,
        run: &Run,
        origin_of: impl Fn(&Record) -> Option<Origin<'a>>,
        (settings, progress): (&Settings, &dyn ProgressListener),
    ) -> Vec<Reproducer> {
        let slot = &mut Slot::new(settings);
        let mut all = Vec::new();
        for twins in distinct_parts(run).into_iter().filter(|_| !run.interrupted) {
            let record = &twins[0].record;
            let is_told = matches!(record.standing(), Standing::Failed | Standing::Known);
            let finding = record.outcome.finding.as_ref().filter(|_| is_told);
            let Some((finding, origin)) = finding.zip(origin_of(record)) else { continue };
            progress.status(
                &format!("trying a script for the {} of {}", finding.verdict, record.title()),
                None,
            );
            let usual = record.usual_time.unwrap_or(Duration::ZERO);
            let written = Drafts::of(record, finding, &origin, usual).and_then(|drafts| {
                let script = prove(&drafts, run, slot)?;
                self.write(run, record, &script, &drafts.files)
                    .map_err(|error| format!("it could not be written: {error}"))
            });
            all.push(Reproducer {
                subject: record.subject.clone(),
                case: record.title(),
                cause: record.outcome.cause.clone().unwrap_or_else(|| finding.cause()),
                script: written.as_ref().ok().cloned(),
                why_none: written.err(),
            });
        }
        all
    }
}

impl Reproducer {
    pub fn line(&self) -> String {
        text::printable(&match (&self.script, &self.why_none) {
            (Some(script), _) => format!("reproducer for {}: {}", self.case, script.display()),
            (None, why) => {
                format!("no reproducer for {}: {}", self.case, why.as_deref().unwrap_or_default())
            }
        })
    }
}
