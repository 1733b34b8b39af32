//! The sweep of a command: clean runs, one run that lists the sites, and then a run for each site.

use std::ffi::OsString;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use super::{Aim, INITIALISERS};
use crate::faults::locks::Forker;
use crate::keeper::jobs::sweep_command::{CommandAim, CommandRun, CommandSweepJob, Usual};
use crate::model::{Finding, Site, SiteProgress, SweepReport, SweepScope, Verdict};
use crate::runner::control::{OWN_LIMIT, deadline};
use crate::runner::schedule::{next, on_threads};
use crate::runner::{ProgressListener, SetupError, Slot};
use crate::text;

/// How often a run with no aim is made until it passes, as its fork may meet a lock by chance.
const UNAIMED_TRIES: usize = 8;
/// How often a failing site is run again, until it fails a second time.
const REPLAYS: usize = 2;
/// The least time that a fork is held for a thread that still runs.
const LEAST_PATIENCE: Duration = Duration::from_millis(500);
/// How many times slower than its control a command may get under breakpoints.
const SLOWDOWN: u32 = 200;

/// After an error, the report holds the sites that were judged before it.
pub fn sweep_command(
    words: &[OsString],
    aim: &Aim,
    slot: &mut Slot,
    progress: &dyn ProgressListener,
) -> (SweepReport, Result<(), SetupError>) {
    let command = format!("forkcheck sweep{}", slot.settings.flags());
    let mut report = SweepReport::new(&text::command_line(words), SweepScope::Command, command);
    let done = observe(words, aim, slot, progress, &mut report);
    // A failure by chance is told only if no site explains it.
    if report.sites.iter().any(|site| site.finding.is_some()) {
        report.unaimed = None;
    }
    report.time = report.began.elapsed();
    (report, done)
}

fn broken(why: &str, finding: Option<&Finding>) -> SetupError {
    let failure = finding.map(|it| format!("\n{}: {}\n{}", it.process, it.detail, it.output));
    SetupError::Broken(format!("{why}{}", failure.unwrap_or_default().trim_end()), None)
}

/// Whether a finding is a fault however the run was timed. An error or a timeout may be the
/// command's own, or come of the delay.
fn stands_alone(finding: &Finding) -> bool {
    matches!(finding.verdict, Verdict::Deadlock | Verdict::Crash)
}

/// Runs a job until it passes. Returns the last run, with the first failure that stands alone in `by_chance`.
fn run_unaimed(
    job: &CommandSweepJob,
    slot: &mut Slot,
    by_chance: &mut Option<Finding>,
) -> Result<CommandRun, SetupError> {
    let mut tries = 0;
    loop {
        let run = slot.run(job, drop)?;
        tries += 1;
        *by_chance = by_chance.take().or(run.finding.clone().filter(stands_alone));
        let is_final = |finding: &Finding| {
            let has_listed = job.aim.is_some() && stands_alone(finding);
            has_listed || run.forkers.is_empty() || finding.verdict == Verdict::Timeout
        };
        if tries == UNAIMED_TRIES || run.finding.as_ref().is_none_or(is_final) {
            return Ok(run);
        }
    }
}

/// The process to sweep. The forks that it leaves out are noted in the report.
fn choose_forker(control: &CommandRun, report: &mut SweepReport) -> Result<Forker, SetupError> {
    let Some(chosen) = control.forkers.iter().find(|forker| forker.forks > 0) else {
        let why = match control.forkers.is_empty() {
            true => "none of its processes forks after it has started a thread",
            false => {
                "it forks only on other threads than the main one, and those forks cannot be aimed"
            }
        };
        return Err(broken(why, None));
    };
    let all: usize = control.forkers.iter().map(|it| it.forks + it.forks_on_other_threads).sum();
    report.unaimed_forks = all - chosen.forks;
    Ok(chosen.clone())
}

fn observe(
    words: &[OsString],
    aim: &Aim,
    slot: &mut Slot,
    progress: &dyn ProgressListener,
    report: &mut SweepReport,
) -> Result<(), SetupError> {
    let timeout = slot.settings.timeout;
    let limit = timeout.unwrap_or(OWN_LIMIT);
    let mut job = CommandSweepJob { words: words.to_vec(), aim: None, limit };
    let control = run_unaimed(&job, slot, &mut report.unaimed)?;
    match &control.finding {
        Some(finding) if control.forkers.is_empty() || !stands_alone(finding) => {
            report.unaimed = None;
            return Err(broken("it fails by itself", Some(finding)));
        }
        Some(finding) => {
            report.unaimed = Some(finding.clone());
            return Ok(());
        }
        None => {}
    }

    let patience = control.time.max(LEAST_PATIENCE);
    job.limit = timeout.unwrap_or(deadline(control.time));
    let mut command_aim = CommandAim {
        forker: choose_forker(&control, report)?,
        site: None,
        patience,
        sleep_limit: job.limit,
        grace: patience * SLOWDOWN,
        usual: Usual { child_statuses: control.child_statuses, time: control.time },
    };
    job.aim = Some(command_aim.clone());
    let mut listing = slot.run(&job, drop)?;
    if listing.finding.as_ref().is_some_and(|it| it.verdict == Verdict::Deadlock) {
        report.unaimed = report.unaimed.take().or(listing.finding.clone());
    } else if listing.finding.is_some() {
        // The thread that was waited for may be a watchdog.
        job.aim =
            Some(CommandAim { sleep_limit: patience + LEAST_PATIENCE, ..command_aim.clone() });
        listing = run_unaimed(&job, slot, &mut report.unaimed)?;
    }
    if let Some(finding) = listing.finding.as_ref().filter(|finding| !stands_alone(finding)) {
        let why = "it passes alone, and fails under breakpoints or when its fork is delayed; \
                   if it has a time limit of its own, raise that";
        return Err(broken(why, Some(finding)));
    } else if !listing.has_held_fork {
        let why = "its fork could not be held: Python must fork by `os.fork` and run without -E, -I \
                   and -S, and any other program by the `fork` of a shared glibc";
        return Err(broken(why, None));
    }

    report.sleepers = listing.sleepers;
    command_aim.patience = 2 * listing.time + LEAST_PATIENCE;
    command_aim.grace = 3 * command_aim.patience;
    job.aim = Some(command_aim);
    let mut sites = listing.sites;
    sites.retain(|site| aim.site.as_ref().is_none_or(|id| *id == site.id));
    try_sites(&job, sites, aim, slot, progress, report)
}

/// Tries each site that can be, and adds all of them to the report in their order.
fn try_sites(
    job: &CommandSweepJob,
    sites: Vec<Site>,
    aim: &Aim,
    slot: &Slot,
    progress: &dyn ProgressListener,
    report: &mut SweepReport,
) -> Result<(), SetupError> {
    let order = Vec::from_iter(sites.iter().map(|site| site.id.clone()));
    let (queue, shared) = (Mutex::new(sites.into_iter()), Mutex::new((&mut *report, Ok(()))));
    let (lock, settings) =
        (|| shared.lock().unwrap_or_else(PoisonError::into_inner), slot.settings);
    on_threads(aim.jobs, || {
        let slot = &mut Slot::new(settings);
        while let Some(site) = next(&queue).filter(|_| lock().1.is_ok()) {
            let is_deferred = !aim.all && is_needless(&site, &lock().0.sites);
            let tried = match site.progress {
                SiteProgress::Missed if is_deferred => {
                    Ok((Site { progress: SiteProgress::Deferred, ..site }, None))
                }
                SiteProgress::Missed => try_site(job, site, aim.site.is_none(), slot),
                _ => Ok((site, None)),
            };
            let (report, done) = &mut *lock();
            match tried {
                Ok((site, by_chance)) => {
                    report.judged.insert(site.id.clone(), report.began.elapsed());
                    report.unaimed = report.unaimed.take().or(by_chance);
                    report.sites.push(site);
                    progress.ran(None);
                }
                Err(error) => *done = Err(error),
            }
        }
    });
    let (_, done) = shared.into_inner().unwrap_or_else(PoisonError::into_inner);
    report.sites.sort_by_key(|site| order.iter().position(|id| *id == site.id));
    done
}

/// Whether a site is a one-time initialiser past the first few of its kind, of which one has failed.
fn is_needless(site: &Site, judged: &[Site]) -> bool {
    let kin = || judged.iter().filter(|other| other.kind == site.kind);
    site.kind.is_initialiser()
        && kin().count() >= INITIALISERS
        && kin().any(|other| other.finding.is_some())
}

/// Returns the judged site, and a failure that cannot be put down to it.
fn try_site(
    job: &CommandSweepJob,
    listed: Site,
    confirms: bool,
    slot: &mut Slot,
) -> Result<(Site, Option<Finding>), SetupError> {
    let mut job = job.clone();
    job.aim.iter_mut().for_each(|aim| aim.site = Some(listed.clone()));
    let mut run_once = || {
        let mut run = slot.run(&job, drop)?;
        let site = run.sites.pop().expect("an aimed run gives its site");
        // Only a fork that was aimed at the site has the holder's stack.
        Ok::<_, SetupError>(match site.holder {
            Some(_) => (Site { finding: run.finding, ..site }, None),
            None if run.finding.is_none() => (site, None),
            None => {
                let unforked = Site { progress: SiteProgress::Unforked, guarded: false, ..site };
                (unforked, run.finding.filter(stands_alone))
            }
        })
    };
    let (site, by_chance) = run_once()?;
    let Some(finding) = site.finding.as_ref().filter(|_| confirms) else {
        return Ok((site, by_chance));
    };
    for _ in 0..REPLAYS {
        if run_once()?.0.finding.is_some_and(|again| again.verdict == finding.verdict) {
            return Ok((site, None));
        }
    }
    let by_chance = Some(finding.clone()).filter(stands_alone);
    Ok((Site { progress: SiteProgress::Unconfirmed, finding: None, ..site }, by_chance))
}
