//! A whole sweep: its control, as many passes as its sites need, and the check of their results and findings.

mod command;
mod confirm;

use std::collections::{HashMap, HashSet};
use std::time::Instant;

use super::control::{self, Control};
use super::{Prepared, ProgressListener, Readiness, SetupError, Slot};
use crate::case::{Action, Script};
use crate::faults::locks::Choice;
use crate::keeper::jobs::sweep::SweepJob;
use crate::model::{
    Finding, KernelId, Site, SiteProgress, SweepReport, SweepScope, Verdict, result,
};
use crate::subject::Launch;
use crate::text;

pub use command::sweep_command;

/// How many one-time initialisers of each kind are tried. If none of them fails, all are.
const INITIALISERS: usize = 12;
/// The kernels that are swept, one after the other.
const KERNELS: [&str; 2] = ["sub", "dot"];
const PASS_LIMIT: usize = 100;

pub struct Aim {
    pub all: bool,
    pub cold: bool,
    pub site: Option<String>,
    pub jobs: usize,
}

/// After an error, the report holds the sites that were judged before it.
pub fn sweep(
    subject: &Prepared,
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
    subject: &Prepared,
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

/// Runs one pass. Returns whether the parent got to the end of its compiles.
fn pass(
    job: &SweepJob,
    slot: &mut Slot,
    progress: &dyn ProgressListener,
    report: &mut SweepReport,
) -> Result<bool, SetupError> {
    let swept = slot.run(job, |site| {
        report.sites.retain(|old| old.id != site.id);
        report.judged.insert(site.id.clone(), report.began.elapsed());
        report.sites.push(site);
        progress.ran(None);
    })?;
    // Children end in any order. Sites of earlier passes stay in front.
    let order: HashMap<&String, usize> = swept.reached.iter().zip(0..).collect();
    report.sites.sort_by_key(|site| order.get(&site.id));
    report.unaimed = swept.unaimed;
    Ok(!swept.is_cut_short)
}

/// A child that finds a lock free may still find half-changed data behind it.
fn check_results(launch: &Launch, slot: &mut Slot, sites: &mut [Site]) -> Result<(), SetupError> {
    let mut unchecked =
        Vec::from_iter(sites.iter_mut().filter_map(|site| Some((site.result.take()?, site))));
    if unchecked.is_empty() {
        return Ok(());
    }
    let ids = unchecked.iter().map(|((id, _), _)| id);
    let actions = ids.flat_map(|id| [Action::Compile(id.clone()), Action::Run(id.clone())]);
    let control = Control::new(Script::on(&slot.settings.kernels(&KERNELS), actions), false);
    let right = &control.baseline(launch, slot)?.outcome;
    for (((_, got), site), known) in unchecked.iter_mut().zip(&right.results) {
        site.is_checked = true;
        if Some(&*got) != known.result.as_ref() && site.finding.is_none() {
            control.confirm(launch, slot)?;
            let detail = result::difference(Some(got), known.result.as_deref());
            site.finding = Some(Finding::new(Verdict::WrongResult, "child", detail));
        }
    }
    Ok(())
}
