//! Lists the sites of a command, each with the classes of processes in which it can meet a fork.

use std::time::Duration;

use super::aimed::Task;
use super::job::{CommandAim, CommandRun, CommandSweepJob, LEAST_PATIENCE, Purpose};
use super::unaimed::{broken, run_unaimed, stands_alone};
use crate::checks::sweep::locks::{Forker, ForkingThreads};
use crate::checks::sweep::site::{Site, SiteProgress, SweepReport};
use crate::model::Verdict;
use crate::protocol::SetupError;
use crate::runner::Slot;
use crate::supervise::ChildEnds;

/// How many times slower than its control a command may get under breakpoints.
const SLOWDOWN: u32 = 200;

#[derive(Default)]
pub struct Listing {
    pub tasks: Vec<Task>,
    pub held_forks: usize,
    /// The longest time of a run under breakpoints, and of a child in it.
    pub time: Duration,
    pub child_time: Duration,
    pub skipped_sleep: Duration,
}

impl Listing {
    /// Lists the sites beside the forks that these `threads` made in the `control`, if they made any.
    pub fn add(
        &mut self,
        clean: &CommandSweepJob,
        control: &CommandRun,
        threads: ForkingThreads,
        slot: &mut Slot,
        report: &mut SweepReport,
    ) -> Result<(), SetupError> {
        let forkers = Vec::from_iter(control.forkers.iter().filter(|it| it.threads == threads));
        if forkers.is_empty() {
            return Ok(());
        }
        let quiet = control.time.max(LEAST_PATIENCE);
        let list = |sleep_limit| {
            let aim =
                |&&forker| CommandAim { forker, purpose: Purpose::List { quiet, sleep_limit } };
            CommandSweepJob {
                aims: forkers.iter().map(aim).collect(),
                grace: quiet * SLOWDOWN,
                // How long the children take under breakpoints is not known yet.
                usual: Some(ChildEnds { time: control.time, ..control.child_ends.clone() }),
                ..clean.clone()
            }
        };
        let mut run = slot.run(&list(clean.limit), drop)?;
        if run.finding.as_ref().is_some_and(|it| it.verdict == Verdict::Deadlock) {
            report.unaimed = report.unaimed.take().or(run.finding.clone());
        } else if run.finding.is_some() {
            // The thread that was waited for may be a watchdog.
            run = run_unaimed(&list(quiet + LEAST_PATIENCE), slot, &mut report.unaimed)?;
        }
        if let Some(finding) = run.finding.as_ref().filter(|finding| !stands_alone(finding)) {
            let why = "it passes alone, and fails under breakpoints or when its fork is delayed; \
                       if it has a time limit of its own, raise that";
            return Err(broken(why, Some(finding)));
        }

        let is_absent = |it: &&Forker| run.processes.iter().all(|own| own.forker != **it);
        let absent = forkers.into_iter().filter(is_absent).map(|it| it.forks);
        report.unaimed_forks += run.unheld_forks + absent.sum::<usize>();
        report.gaps.extend(run.gaps);
        self.held_forks += run.held_forks;
        self.time = self.time.max(run.time);
        self.child_time = self.child_time.max(run.child_ends.time);
        self.skipped_sleep = self.skipped_sleep.max(run.skipped_sleep);
        for process in run.processes {
            report.sleeping_threads += process.sleepers;
            process.sites.into_iter().for_each(|site| self.add_site(site, process.forker));
        }
        Ok(())
    }

    fn add_site(&mut self, site: Site, forker: Forker) {
        let is_same =
            |task: &&mut Task| task.site.id == site.id && task.threads() == forker.threads;
        match self.tasks.iter_mut().find(is_same) {
            None => self.tasks.push(Task { site, forkers: vec![forker] }),
            Some(_) if site.progress != SiteProgress::Missed => {}
            Some(task) if task.site.progress != SiteProgress::Missed => {
                *task = Task { site, forkers: vec![forker] }
            }
            Some(task) if task.forkers.contains(&forker) => {}
            Some(task) => task.forkers.push(forker),
        }
    }
}
