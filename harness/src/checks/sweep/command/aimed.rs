//! The runs of a command that are aimed at sites.

use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use super::job::{CommandAim, CommandRun, CommandSweepJob, MissedFork, Purpose};
use super::unaimed::stands_alone;
use crate::checks::sweep::locks::{Forker, ForkingThreads};
use crate::checks::sweep::site::{Site, SiteProgress};
use crate::model::{Finding, Gap};
use crate::protocol::SetupError;
use crate::runner::Slot;

/// How many more runs a site gets for the forks that its thread came too early for.
const LATE_RUNS: usize = 8;

/// A site as it was listed, and the classes of processes in which it is to be tried.
pub struct Task {
    pub site: Site,
    /// All have the same forking threads.
    pub forkers: Vec<Forker>,
}

/// What one run or several have made of a task.
pub struct Trial {
    pub site: Site,
    /// A failure that cannot be put down to the site.
    pub by_chance: Option<Finding>,
    missed_fork: Option<MissedFork>,
}

pub struct AimedRuns {
    /// The command with no aim.
    pub clean: CommandSweepJob,
    pub patience: Duration,
    pub sleep_allowance: Duration,
    /// What the runs so far have missed.
    pub gaps: Mutex<Vec<Gap>>,
}

impl Task {
    pub fn threads(&self) -> ForkingThreads {
        self.forkers[0].threads
    }

    /// Whether one run can try both. Two sites of one process cannot share a fork: the thread at one
    /// may hold what the other's needs, or undo what the child would have met.
    pub fn fits_with(&self, other: &Task) -> bool {
        self.threads() == other.threads()
            && self.forkers.iter().all(|it| !other.forkers.contains(it))
    }

    /// `run` has no finding, or no other task.
    fn trial(&self, run: &CommandRun) -> Trial {
        let own = || run.processes.iter().filter(|it| self.forkers.contains(&it.forker));
        let telling = |site: &&Site| {
            (site.holder.is_some(), site.progress == SiteProgress::Tried, !site.guarded)
        };
        let unreached = Site { progress: SiteProgress::Unreached, ..self.site.clone() };
        let site = own().flat_map(|it| &it.sites).max_by_key(telling).cloned().unwrap_or(unreached);
        // Only the run that listed the sites has seen them all, and so which share a lock.
        let Site { lock, outer_locks, .. } = self.site.clone();
        let (site, finding) = (Site { lock, outer_locks, ..site }, run.finding.clone());
        // Only a fork that was aimed at the site has the holder's stack.
        let (site, by_chance) = match site.holder {
            Some(_) => (Site { finding, ..site }, None),
            None if finding.is_none() => (site, None),
            None => {
                let unforked = Site { progress: SiteProgress::Unforked, guarded: false, ..site };
                (unforked, finding.filter(stands_alone))
            }
        };
        let missed_fork = own().filter_map(|it| it.missed_fork).min_by_key(|it| it.index);
        Trial { site, by_chance, missed_fork }
    }
}

impl AimedRuns {
    fn run(
        &self,
        tasks: &[&Task],
        held_back_until: Option<MissedFork>,
        slot: &mut Slot,
    ) -> Result<CommandRun, SetupError> {
        let (mut aims, patience, sleep_allowance) =
            (Vec::new(), self.patience, self.sleep_allowance);
        for Task { site, forkers } in tasks {
            let purpose = Purpose::Try {
                site: Box::new(site.clone()),
                patience,
                sleep_allowance,
                held_back_until,
            };
            aims.extend(
                forkers.iter().map(|&forker| CommandAim { forker, purpose: purpose.clone() }),
            );
        }
        let grace = 4 * patience * aims.len() as u32;
        let mut run = slot.run(&CommandSweepJob { aims, grace, ..self.clean.clone() }, drop)?;
        self.gaps.lock().unwrap_or_else(PoisonError::into_inner).append(&mut run.gaps);
        Ok(run)
    }

    /// Tries tasks that fit with each other in one run. If that fails, each is tried alone.
    pub fn try_together(&self, tasks: &[&Task], slot: &mut Slot) -> Result<Vec<Trial>, SetupError> {
        let run = self.run(tasks, None, slot)?;
        if tasks.len() == 1 || run.finding.is_none() {
            return tasks.iter().map(|task| self.follow_up(task, task.trial(&run), slot)).collect();
        }
        let alone = tasks.iter().map(|task| self.try_alone(task, slot));
        let mut trials = alone.collect::<Result<Vec<Trial>, SetupError>>()?;
        trials[0].by_chance = trials[0].by_chance.take().or(run.finding.filter(stands_alone));
        Ok(trials)
    }

    pub fn try_alone(&self, task: &Task, slot: &mut Slot) -> Result<Trial, SetupError> {
        let first = task.trial(&self.run(&[task], None, slot)?);
        self.follow_up(task, first, slot)
    }

    /// A thread that is parked early is let go if the forking thread needs its lock before a fork. It
    /// might as well have come later, so further runs hold it back until the fork that it missed.
    fn follow_up(
        &self,
        task: &Task,
        mut trial: Trial,
        slot: &mut Slot,
    ) -> Result<Trial, SetupError> {
        // Timing decides whether a thread comes to some of its locks.
        if trial.site.progress == SiteProgress::Unreached {
            trial = task.trial(&self.run(&[task], None, slot)?);
        }
        for _ in 0..LATE_RUNS {
            let Some(fork) = trial.missed_fork.filter(|_| trial.site.finding.is_none()) else {
                break;
            };
            let late = task.trial(&self.run(&[task], Some(fork), slot)?);
            let was_unguarded = trial.site.holder.is_some() && !trial.site.guarded;
            if late.site.finding.is_some() || late.site.holder.is_some() && !was_unguarded {
                trial.site = late.site;
            }
            trial.by_chance = trial.by_chance.or(late.by_chance);
            trial.missed_fork = late.missed_fork.filter(|next| next.index > fork.index);
        }
        Ok(trial)
    }
}
