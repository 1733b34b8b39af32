//! A whole sweep: its control, as many passes as its sites need, and the check of their results and findings.

mod confirm;
pub mod job;
mod pass;
pub mod sweeper;

use std::collections::HashSet;
use std::time::Instant;

use super::locks::Choice;
use super::options::{Aim, INITIALISERS};
use super::site::{Site, SiteProgress, SweepReport, SweepScope};
use crate::case::{Action, Script};
use crate::checks::cases::Controlled;
use crate::checks::cases::control::{self, Control};
use crate::model::KernelId;
use crate::protocol::SetupError;
use crate::runner::{ProgressListener, Slot};
use crate::subject::Launch;
use crate::targets::Readiness;
use crate::text;
use job::SweepJob;
use pass::{KERNELS, check_results, pass};

const PASS_LIMIT: usize = 100;

/// After an error, the report holds the sites that were judged before it.
pub fn sweep(
    subject: &Controlled,
    aim: &Aim,
    slot: &mut Slot,
    progress: &dyn ProgressListener,
) -> (SweepReport, Result<(), SetupError>) {
    let (label, cold) = (text::operand(&subject.spec.label), if aim.cold { " --cold" } else { "" });
    let command = format!("forkcheck sweep -s {label}{cold}{}", slot.settings.flags());
    let mut report =
        SweepReport::new(&subject.spec.label, SweepScope::of_subject(aim.cold), command);
    let done = match subject.prepare(slot, progress) {
        Readiness::Ready(launch) => {
            report.began = Instant::now();
            observe(subject, launch, aim, slot, progress, &mut report)
        }
        Readiness::Absent(why) => Err(SetupError::Broken(why.clone(), None)),
        Readiness::Failed(setup_error) => Err(setup_error.clone()),
    };
    report.time = report.began.elapsed();
    (report, done)
}

fn observe(
    subject: &Controlled,
    launch: &Launch,
    aim: &Aim,
    slot: &mut Slot,
    progress: &dyn ProgressListener,
    report: &mut SweepReport,
) -> Result<(), SetupError> {
    let kernels = slot.settings.kernels(&KERNELS);
    let ids = kernels.iter().map(|it| KernelId { name: it.name.clone(), variant: 0, tier: None });
    let control = Control::new(Script::on(&kernels, ids.map(Action::CompileInBackground)), false);
    let baseline = subject.baseline(&control, launch, slot)?;
    let control = &baseline.outcome;
    report.identity = control.identity.clone().unwrap_or_default();
    if let Some(why) = &baseline.lack {
        return Err(SetupError::Broken(why.clone(), None));
    }
    let mut job = SweepJob {
        launch: launch.clone(),
        kernels,
        limits: control::limits(control, slot.settings),
        usual_compile: control.times.compile,
        cold: aim.cold,
        choice: aim
            .site
            .clone()
            .map_or(Choice::AllBut(HashSet::new()), |id| Choice::Only(id, None)),
        is_first: true,
        initialisers: if aim.all { usize::MAX } else { INITIALISERS },
        jobs: aim.jobs,
    };
    // The control ran nothing, and a first run may compile too.
    job.limits.run = job.limits.compile;
    let (mut left, mut replays) = (usize::MAX, confirm::Replays::default());
    for _ in 0..PASS_LIMIT {
        let judged_before =
            report.sites.iter().filter(|site| site.progress == SiteProgress::Tried).count();
        let mut is_whole = pass(&job, slot, progress, report)?;
        check_results(launch, slot, &mut report.sites)?;
        if aim.site.is_none() {
            replays.confirm(&job, &mut report.sites, slot.settings, progress)?;
            // A wedged child may have kept a lock that it shares with the parent, so a new parent goes on.
            let tried = report.sites.iter().filter(|site| site.progress == SiteProgress::Tried);
            if tried.count() > judged_before
                && report.sites.iter().any(|site| site.finding.is_some())
            {
                is_whole &= report.unaimed.take().is_none();
            }
        }
        let failed = |site: &Site| site.kind.is_initialiser() && site.finding.is_some();
        let defers = !aim.all && report.sites.iter().any(failed);
        job.initialisers = if defers { 0 } else { usize::MAX };
        let (missed, done): (Vec<_>, Vec<_>) = report.sites.iter().partition(|site| {
            site.progress == SiteProgress::Missed
                || site.progress == SiteProgress::Deferred && !defers
        });
        let is_stuck = is_whole && std::mem::replace(&mut left, missed.len()) <= missed.len();
        if report.unaimed.is_some()
            || is_stuck
            || missed.is_empty() && (is_whole || aim.site.is_some())
        {
            report.unaimed = report.unaimed.take().or(baseline.fault.clone());
            return Ok(());
        }
        if let Choice::AllBut(ids) = &mut job.choice {
            ids.extend(done.iter().map(|site| site.id.clone()));
        }
        job.is_first = false;
    }
    Err(SetupError::Broken(format!("it was not done after {PASS_LIMIT} parents"), None))
}
