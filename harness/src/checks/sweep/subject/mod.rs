//! A whole sweep: its control, as many passes as its sites need, and the check of their results and findings.

mod confirm;
pub mod job;
mod pass;
pub mod sweeper;

use crate::checks::sweep::Means;
use std::collections::HashSet;
use std::time::Instant;

use super::locks::Choice;
use super::options::{INITIALISERS, Sweep};
use super::site::{Site, SiteProgress, SweepReport};
use crate::case::{Action, Script};
use crate::checks::cases::Controlled;
use crate::checks::cases::control::{self, Control};
use crate::model::KernelId;
use crate::protocol::SetupError;
use crate::runner::Slot;
use job::SweepJob;
use pass::{KERNELS, check_results, pass};

const PASS_LIMIT: usize = 100;

/// After an error, the report holds the sites that were judged before it.
pub fn sweep(
    subject: &Controlled,
    aim: &Sweep,
    means: &Means,
    slot: &mut Slot,
    report: &mut SweepReport,
) -> Result<(), SetupError> {
    let progress = means.progress;
    let launch = subject.launch(slot, progress)?;
    report.began = Instant::now();
    let kernels = slot.settings.kernels(&KERNELS);
    let ids = kernels.iter().map(|it| KernelId { name: it.name.clone(), variant: 0, tier: None });
    let control = Control::new(Script::on(&kernels, ids.map(Action::CompileInBackground)), false);
    let baseline = subject.baseline(&control, launch, slot)?;
    let control = &baseline.measured;
    report.gaps.extend(control.gaps.clone());
    report.usual_time = Some(control.times.load + control.times.compile);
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
        jobs: means.jobs.unwrap_or_else(crate::sys::cores),
    };
    // The control ran nothing, and a first run may compile too.
    job.limits.run = job.limits.compile;
    let (mut left, mut replays) = (usize::MAX, confirm::Replays::default());
    for _ in 0..PASS_LIMIT {
        let judged_before =
            report.sites.iter().filter(|site| site.progress == SiteProgress::Tried).count();
        let tell = |report: &SweepReport| {
            let judged = crate::text::count(report.sites.len(), "site");
            progress.status(&format!("{judged} judged so far"), None);
        };
        let mut is_whole = pass(&job, slot, tell, report)?;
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
