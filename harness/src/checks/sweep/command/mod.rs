//! The sweep of a command: clean runs, runs that list the sites, and then runs that are aimed at them.

mod aimed;
pub mod job;
mod listing;
mod sites;
mod unaimed;

use super::Means;
use super::locks::ForkingThreads;
use super::options::Sweep;
use super::report::symptom;
use super::site::SweepReport;
use crate::checks::cases::control::deadline;
use crate::checks::cuda::is_refusal;
use crate::model::GapKind;
use crate::protocol::SetupError;
use crate::runner::Slot;
use crate::supervise::ChildEnds;
use crate::targets::{Program, Target};
use aimed::AimedRuns;
use job::{CommandSweepJob, LEAST_PATIENCE};
use listing::Listing;
use sites::SiteTrials;
use unaimed::{broken, run_unaimed, stands_alone};

pub const NO_CLEAN_RUN: GapKind =
    GapKind { name: "no-clean-run", remedy: "mend the fault of the clean runs, and check again" };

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

fn observe(
    program: &Program,
    aim: &Sweep,
    means: &Means,
    slot: &mut Slot,
    report: &mut SweepReport,
) -> Result<(), SetupError> {
    let timeout = slot.settings.timeout;
    let limit = means.first_limit(&Target::Command(program.clone()));
    let job = CommandSweepJob {
        program: program.clone(),
        aims: Vec::new(),
        grace: Default::default(),
        limit,
        usual: None,
    };
    means.progress.status("making a clean run", None);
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

    if control.forkers.is_empty() {
        let refusal = control.gaps.into_iter().find(is_refusal).map(Box::new);
        let why = "none of its processes forks after it has started a thread";
        return Err(refusal.map_or(broken(why, None), SetupError::Gap));
    }
    report.gaps.extend(control.gaps.clone());
    report.usual_time = Some(control.time);

    let job = CommandSweepJob { limit: timeout.unwrap_or(deadline(control.time)), ..job };
    let mut listing = Listing::default();
    for threads in [ForkingThreads::Main, ForkingThreads::Others] {
        means.progress.status("listing the sites", Some(2 * control.time));
        listing.add(&job, &control, threads, slot, report)?;
    }
    if listing.held_forks == 0 {
        let why = "its fork could not be held: Python must fork by `os.fork`, keep forkcheck's \
                   folder in its PYTHONPATH and run without -E, -I and -S, and any other program by the `fork` of a shared glibc";
        return Err(broken(why, None));
    }

    let time = control.child_ends.time.max(listing.child_time);
    let runs = AimedRuns {
        clean: CommandSweepJob { usual: Some(ChildEnds { time, ..control.child_ends }), ..job },
        patience: 2 * listing.time + LEAST_PATIENCE,
        sleep_allowance: 2 * listing.skipped_sleep,
        gaps: Default::default(),
    };
    let mut tasks = listing.tasks;
    tasks.retain(|task| aim.site.as_ref().is_none_or(|id| *id == task.site.id));
    SiteTrials { runs, tasks, aim, means, usual: control.time }.try_all(slot, report)
}
