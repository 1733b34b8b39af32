//! A whole sweep: its control, as many passes as its sites need, and the check of their results.

use std::collections::{HashMap, HashSet};
use std::time::Instant;

use super::control::{self, Control};
use super::{Prepared, Progress, Readiness, Setback, Slot};
use crate::case::{Action, Script};
use crate::diagnosis::Finding;
use crate::keeper::sweep::{self as keeper, Choice, KERNELS, Site, Sweep};
use crate::keeper::{Answer, Order};
use crate::kernel::KernelId;
use crate::report::sweep::Survey;
use crate::subject::Launch;
use crate::verdict::Verdict;
use crate::{result, text};

/// How many one-time initialisers of each kind are tried. If none of them fails, all are.
const INITIALISERS: usize = 12;
const PASS_LIMIT: usize = 100;

pub struct Aim {
    pub all: bool,
    pub cold: bool,
    pub site: Option<String>,
    pub jobs: usize,
}

/// After a setback, the survey holds the sites that were judged before it.
pub fn sweep(
    subject: &Prepared,
    aim: &Aim,
    slot: &mut Slot,
    progress: &dyn Progress,
) -> (Survey, Result<(), Setback>) {
    let (label, cold) = (text::operand(&subject.spec.label), if aim.cold { " --cold" } else { "" });
    let command = format!("forkcheck sweep -s {label}{cold}{}", slot.settings.flags());
    let mut survey = Survey::new(&subject.spec.label, aim.cold, command);
    let done = match subject.prepare(slot, progress) {
        Readiness::Ready(launch) => {
            survey.began = Instant::now();
            observe(launch, aim, slot, progress, &mut survey)
        }
        Readiness::Absent(why) => Err(Setback::Broken(why.clone(), None)),
        Readiness::Failed(setback) => Err(setback.clone()),
    };
    survey.time = survey.began.elapsed();
    (survey, done)
}

fn observe(
    launch: &Launch,
    aim: &Aim,
    slot: &mut Slot,
    progress: &dyn Progress,
    survey: &mut Survey,
) -> Result<(), Setback> {
    let ids = KERNELS.map(|name| KernelId { name: name.to_owned(), variant: 0, tier: None });
    let control = Control::new(Script::of(ids.map(Action::CompileAside)), false);
    let control = control.outcome(launch, slot)?;
    survey.identity = control.identity.clone().unwrap_or_default();
    if let Some(why) = &control.skipped {
        return Err(Setback::Broken(why.clone(), None));
    }
    let mut job = Sweep {
        launch: launch.clone(),
        limits: control::limits(control, slot.settings),
        usual_compile: control.times.compile,
        cold: aim.cold,
        choice: aim.site.clone().map_or(Choice::AllBut(HashSet::new()), Choice::Only),
        is_first: true,
        initialisers: if aim.all { usize::MAX } else { INITIALISERS },
        jobs: aim.jobs,
    };
    // The control ran nothing, and a first run may compile too.
    job.limits.run = job.limits.compile;
    let mut left = usize::MAX;
    for _ in 0..PASS_LIMIT {
        let is_whole = pass(&job, slot, progress, survey)?;
        let failed = |site: &Site| site.kind.is_initialiser() && site.finding.is_some();
        let defers = !aim.all && survey.sites.iter().any(failed);
        job.initialisers = if defers { 0 } else { usize::MAX };
        let (missed, done): (Vec<_>, Vec<_>) = survey.sites.iter().partition(|site| {
            site.progress == keeper::Progress::Missed
                || site.progress == keeper::Progress::Deferred && !defers
        });
        let is_stuck = is_whole && std::mem::replace(&mut left, missed.len()) <= missed.len();
        if survey.unaimed.is_some()
            || is_stuck
            || missed.is_empty() && (is_whole || aim.site.is_some())
        {
            return check_results(launch, slot, &mut survey.sites);
        }
        if let Choice::AllBut(ids) = &mut job.choice {
            ids.extend(done.iter().map(|site| site.id.clone()));
        }
        job.is_first = false;
    }
    Err(Setback::Broken(format!("it was not done after {PASS_LIMIT} parents"), None))
}

/// Returns whether it got to the end of its compiles.
fn pass(
    job: &Sweep,
    slot: &mut Slot,
    progress: &dyn Progress,
    survey: &mut Survey,
) -> Result<bool, Setback> {
    let answer = slot.work(&Order::Sweep(Box::new(job.clone())), |news| {
        if let Answer::Site(site) = news {
            survey.sites.retain(|old| old.id != site.id);
            survey.judged.insert(site.id.clone(), survey.began.elapsed());
            survey.sites.push(*site);
            progress.ran(None);
        }
    })?;
    let Answer::Swept(swept) = answer else {
        unreachable!("a sweep was answered with {answer:?}");
    };
    // Children end in any order. Sites of earlier passes stay in front.
    let order: HashMap<&String, usize> = swept.reached.iter().zip(0..).collect();
    survey.sites.sort_by_key(|site| order.get(&site.id));
    survey.unaimed = swept.unaimed;
    Ok(!swept.is_cut_short)
}

/// A child that finds a lock free may still find half-changed data behind it.
fn check_results(launch: &Launch, slot: &mut Slot, sites: &mut [Site]) -> Result<(), Setback> {
    let ids = Vec::from_iter(sites.iter().filter_map(|site| Some(site.result.as_ref()?.0.clone())));
    if ids.is_empty() {
        return Ok(());
    }
    let actions = ids.into_iter().flat_map(|id| [Action::Compile(id.clone()), Action::Run(id)]);
    let control = Control::new(Script::of(actions), false);
    let right = control.outcome(launch, slot)?;
    for (site, known) in sites.iter_mut().filter(|site| site.result.is_some()).zip(&right.results) {
        let got = site.result.as_ref().map(|(_, result)| result.as_str());
        if got != known.result.as_deref() && site.finding.is_none() {
            control.confirm(launch, slot)?;
            let detail = result::difference(got, known.result.as_deref());
            site.finding = Some(Finding::new(Verdict::WrongResult, "child", detail));
        }
    }
    Ok(())
}
