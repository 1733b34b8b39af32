//! The sweep of a command: clean runs, one run that lists the sites, and then a run for each site.

pub mod job;
mod sites;

use crate::checks::cuda::is_refusal;
use crate::checks::sweep::Means;
use crate::model::GapKind;
use crate::targets::Program;
use std::time::Duration;

use super::locks::Forker;
use super::options::Sweep;
use super::report::symptom;
use super::site::SweepReport;
use crate::checks::cases::control::{OWN_LIMIT, deadline};
use crate::model::{Finding, Verdict};
use crate::protocol::SetupError;
use crate::runner::Slot;
use crate::supervise::ChildEnds;
use job::{CommandAim, CommandRun, CommandSweepJob, Purpose};
use sites::{SiteTrials, UNAIMED_TRIES, broken, stands_alone};

/// The least time that a fork is held for a thread that still runs.
const LEAST_PATIENCE: Duration = Duration::from_millis(500);
/// How many times slower than its control a command may get under breakpoints.
const SLOWDOWN: u32 = 200;

const NO_CLEAN_RUN: GapKind =
    GapKind { name: "no-clean-run", remedy: "mend the fault of the clean runs, and sweep again" };

/// After an error, the report holds the sites that were judged before it.
pub fn sweep(
    program: &Program,
    aim: &Sweep,
    means: &Means,
    slot: &mut Slot,
    report: &mut SweepReport,
) -> Result<(), SetupError> {
    let done = observe(program, aim, means, slot, report);
    // A fork that has met one of the swept locks by chance is no finding of its own.
    let of_sites =
        Vec::from_iter(report.sites.iter().filter_map(|site| site.finding.as_ref()).map(symptom));
    report.unaimed.take_if(|finding| of_sites.contains(&symptom(finding)));
    done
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
    program: &Program,
    aim: &Sweep,
    means: &Means,
    slot: &mut Slot,
    report: &mut SweepReport,
) -> Result<(), SetupError> {
    let timeout = slot.settings.timeout;
    let limit = timeout.unwrap_or(OWN_LIMIT);
    let job = CommandSweepJob { program: program.clone(), aim: None, limit, usual: None };
    let control = run_unaimed(&job, slot, &mut report.unaimed)?;
    match &control.finding {
        Some(finding) if control.forkers.is_empty() || !stands_alone(finding) => {
            report.unaimed = None;
            let excuse = control.excuse.map(|gap| SetupError::Gap(Box::new(gap)));
            return Err(excuse.unwrap_or(broken("it fails by itself", Some(finding))));
        }
        Some(finding) => {
            report
                .gaps
                .push(NO_CLEAN_RUN.gap("every clean run failed, so no site was listed or tried"));
            report.unaimed = Some(finding.clone());
            return Ok(());
        }
        None => {}
    }

    let (quiet, limit) =
        (control.time.max(LEAST_PATIENCE), timeout.unwrap_or(deadline(control.time)));
    let refusal = control.gaps.iter().find(|gap| is_refusal(gap));
    let or_refusal = |error| refusal.map_or(error, |gap| SetupError::Gap(Box::new(gap.clone())));
    let forker = choose_forker(&control, report).map_err(or_refusal)?;
    report.gaps.extend(control.gaps.clone());
    let list = |sleep_limit| CommandSweepJob {
        program: program.clone(),
        aim: Some(CommandAim {
            forker: forker.clone(),
            purpose: Purpose::List { quiet, sleep_limit },
            grace: quiet * SLOWDOWN,
        }),
        limit,
        // How long the children take under breakpoints is not known yet.
        usual: Some(ChildEnds { time: control.time, ..control.child_ends.clone() }),
    };
    let mut listing = slot.run(&list(limit), drop)?;
    if listing.finding.as_ref().is_some_and(|it| it.verdict == Verdict::Deadlock) {
        report.unaimed = report.unaimed.take().or(listing.finding.clone());
    } else if listing.finding.is_some() {
        // The thread that was waited for may be a watchdog.
        listing = run_unaimed(&list(quiet + LEAST_PATIENCE), slot, &mut report.unaimed)?;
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

    report.sleeping_threads = listing.sleepers;
    report.gaps.extend(listing.gaps);
    let time = control.child_ends.time.max(listing.child_ends.time);
    let usual = Some(ChildEnds { time, ..control.child_ends });
    let trials = SiteTrials {
        clean: CommandSweepJob { limit, usual, ..job },
        forker,
        patience: 2 * listing.time + LEAST_PATIENCE,
        gaps: Default::default(),
    };
    let mut sites = listing.sites;
    sites.retain(|site| aim.site.as_ref().is_none_or(|id| *id == site.id));
    trials.try_all(&sites, aim, means, report)?;
    match aim.site {
        Some(_) => Ok(()),
        None => trials.rule_out_chance(&sites, slot, report),
    }
}
