//! Works off the sites of a command, and blames a site only if it fails again.

use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use super::aimed::{AimedRuns, Task, Trial};
use super::unaimed::{UNAIMED_TRIES, broken, stands_alone};
use crate::checks::sweep::Means;
use crate::checks::sweep::options::{INITIALISERS, Sweep};
use crate::checks::sweep::report::{describe, symptom};
use crate::checks::sweep::site::{Site, SiteProgress, SweepReport};
use crate::model::{Finding, Frame, is_python};
use crate::protocol::SetupError;
use crate::runner::{Slot, on_threads};
use crate::text::{self, grouped};

/// How often a failing site is run again, until it fails a second time.
const REPLAYS: usize = 2;
/// How often in a row a site must fail again if the command also fails by itself.
const STRICT_REPLAYS: usize = 8;

/// How long a brief sweep tries sites, if one has failed by then.
const ENOUGH: Duration = Duration::from_secs(30);

pub struct SiteTrials<'a> {
    pub runs: AimedRuns,
    pub tasks: Vec<Task>,
    pub aim: &'a Sweep,
    pub means: &'a Means<'a>,
    /// The time of a clean run.
    pub usual: Duration,
}

/// The tasks go by their numbers.
struct Board<'a> {
    open: Vec<usize>,
    judged: Vec<(usize, Site)>,
    report: &'a mut SweepReport,
    done: Result<(), SetupError>,
    began: Instant,
}

impl SiteTrials<'_> {
    /// Tries each site that can be, and adds all of them to the report in their order.
    pub fn try_all(&self, slot: &mut Slot, report: &mut SweepReport) -> Result<(), SetupError> {
        let (mut open, began) = (Vec::from_iter(0..self.tasks.len()), Instant::now());
        open.sort_by_key(|&number| turn_of(&self.tasks[number].site));
        let board = Mutex::new(Board { open, judged: Vec::new(), report, done: Ok(()), began });
        // Runs of a command may share a port or a file.
        on_threads(self.means.jobs.unwrap_or(1), || self.work(&board));
        let Board { mut judged, report, mut done, .. } =
            board.into_inner().unwrap_or_else(PoisonError::into_inner);
        judged.sort_by_key(|(number, _)| *number);
        if done.is_ok() && self.aim.site.is_none() {
            done = self.rule_out_chance(&mut judged, report.unaimed.is_some(), slot);
        }
        report.gaps.append(&mut self.runs.gaps.lock().unwrap_or_else(PoisonError::into_inner));
        // A site may have met the forks of the main thread, and those of others.
        let worse =
            |site: &Site| (site.finding.is_some(), site.is_untried(), site.holder.is_some());
        let sites = grouped(judged.into_iter().map(|(_, site)| site), |site| site.id.clone());
        report.sites.extend(sites.into_iter().filter_map(|it| it.into_iter().max_by_key(worse)));
        done
    }

    fn work(&self, board: &Mutex<Board>) {
        let lock = || board.lock().unwrap_or_else(PoisonError::into_inner);
        let slot = &mut Slot::new(self.means.settings);
        loop {
            let batch = self.next_batch(&mut lock());
            if batch.is_empty() {
                return;
            }
            let tried = self.try_and_confirm(&batch, slot);
            let Board { judged, report, done, .. } = &mut *lock();
            match tried {
                Ok(trials) => {
                    for (number, Trial { site, by_chance, .. }) in batch.into_iter().zip(trials) {
                        report.judged.insert(site.id.clone(), report.began.elapsed());
                        report.unaimed = report.unaimed.take().or(by_chance);
                        self.announce(&site, judged, report.began.elapsed());
                        judged.push((number, site));
                    }
                }
                Err(error) => *done = Err(error),
            }
        }
    }

    fn has_enough(&self, judged: &[(usize, Site)], began: Instant) -> bool {
        self.aim.is_brief
            && began.elapsed() > ENOUGH
            && judged.iter().any(|(_, site)| site.finding.as_ref().is_some_and(stands_alone))
    }

    /// Tells of a failing site at once, unless a child has failed in that way before.
    fn announce(&self, site: &Site, earlier: &[(usize, Site)], time: Duration) {
        let Some(finding) = &site.finding else { return };
        let mut others = earlier.iter().filter_map(|(_, other)| other.finding.as_ref());
        if others.all(|other| symptom(other) != symptom(finding)) {
            self.means.progress.found(time, &format!("{} at {}", finding.verdict, describe(site)));
        }
    }

    /// The first open task, with all that fit into its run. Those that need no run are judged on the way.
    fn next_batch(&self, board: &mut Board) -> Vec<usize> {
        let mut batch = Vec::<usize>::new();
        let Board { open, judged, done, began, report } = board;
        open.retain(|&number| {
            let task = &self.tasks[number];
            let progress = match task.site.progress {
                _ if done.is_err() => return true,
                SiteProgress::Missed if !self.aim.all && is_needless(&task.site, judged) => {
                    SiteProgress::Deferred
                }
                SiteProgress::Missed if self.has_enough(judged, *began) => {
                    SiteProgress::AfterFinding
                }
                SiteProgress::Missed
                    if self.aim.budget.is_some_and(|it| report.began.elapsed() > it) =>
                {
                    SiteProgress::OutOfTime
                }
                SiteProgress::Missed => {
                    let fits = batch.iter().all(|&other| self.tasks[other].fits_with(task));
                    batch.extend(fits.then_some(number));
                    return !fits;
                }
                other => other,
            };
            judged.push((number, Site { progress, ..task.site.clone() }));
            false
        });
        let tried =
            judged.iter().filter(|(it, _)| self.tasks[*it].site.progress == SiteProgress::Missed);
        let (tried, left) = (tried.count() as u32, (open.len() + batch.len()) as u32);
        let each = began.elapsed().checked_div(tried).unwrap_or(self.usual);
        let all = text::count(self.tasks.len(), "site");
        self.means.progress.status(&format!("{} of {all} judged", judged.len()), Some(each * left));
        batch
    }

    fn try_and_confirm(&self, batch: &[usize], slot: &mut Slot) -> Result<Vec<Trial>, SetupError> {
        let tasks = Vec::from_iter(batch.iter().map(|&number| &self.tasks[number]));
        let mut trials = self.runs.try_together(&tasks, slot)?;
        for (task, trial) in tasks.into_iter().zip(&mut trials).filter(|_| self.aim.site.is_none())
        {
            let Some(finding) = &trial.site.finding else { continue };
            if !self.fails_again(task, finding, REPLAYS, slot)? {
                trial.site.progress = SiteProgress::Unconfirmed;
                trial.by_chance = trial.site.finding.take().filter(stands_alone);
            }
        }
        Ok(trials)
    }

    /// Whether a task fails as at first in any of so many `tries`.
    fn fails_again(
        &self,
        task: &Task,
        first: &Finding,
        tries: usize,
        slot: &mut Slot,
    ) -> Result<bool, SetupError> {
        for _ in 0..tries {
            let again = self.runs.try_alone(task, slot)?.site.finding;
            if again.is_some_and(|again| again.verdict == first.verdict) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// An error or a timeout may be the command's own. If further clean runs have one too, only the
    /// sites that fail every time keep theirs, and with no other finding the sweep has no verdict.
    fn rule_out_chance(
        &self,
        judged: &mut [(usize, Site)],
        has_other_finding: bool,
        slot: &mut Slot,
    ) -> Result<(), SetupError> {
        let is_in_doubt = |(_, site): &(usize, Site)| match &site.finding {
            Some(finding) => !stands_alone(finding),
            None => site.progress == SiteProgress::Unconfirmed,
        };
        if !judged.iter().any(is_in_doubt) {
            return Ok(());
        }
        let runs = judged.len().max(UNAIMED_TRIES);
        let status = "every site is judged; looking for failures of the command's own";
        self.means.progress.status(status, Some(self.usual * runs as u32));
        let Some(own) = self.own_failure(runs, slot)? else { return Ok(()) };
        for (number, site) in judged.iter_mut() {
            let Some(finding) = site.finding.as_ref().filter(|it| !stands_alone(it)) else {
                continue;
            };
            for _ in 0..STRICT_REPLAYS {
                if !self.fails_again(&self.tasks[*number], finding, 1, slot)? {
                    (site.progress, site.finding) = (SiteProgress::Unconfirmed, None);
                    break;
                }
            }
        }
        match has_other_finding || judged.iter().any(|(_, site)| site.finding.is_some()) {
            true => Ok(()),
            false => Err(broken("it fails by itself in some runs", Some(&own))),
        }
    }

    /// The first error or timeout in so many clean runs.
    fn own_failure(&self, runs: usize, slot: &mut Slot) -> Result<Option<Finding>, SetupError> {
        for _ in 0..runs {
            let failure = slot.run(&self.runs.clean, drop)?.finding.filter(|it| !stands_alone(it));
            if failure.is_some() {
                return Ok(failure);
            }
        }
        Ok(None)
    }
}

/// Whether a site is a one-time initialiser past the first few of its kind, of which one has failed.
fn is_needless(site: &Site, judged: &[(usize, Site)]) -> bool {
    let kin = || judged.iter().map(|(_, other)| other).filter(|other| other.kind == site.kind);
    site.kind.is_initialiser()
        && kin().count() >= INITIALISERS
        && kin().any(|other| other.finding.is_some())
}

/// When a site is tried. The user's own code is the likeliest to leave a lock unguarded, and then
/// that of a package. Python's standard library and the C runtime guard most of theirs.
fn turn_of(site: &Site) -> u8 {
    let is_runtime = |it: &Frame| it.is_runtime() || it.library.as_deref().is_some_and(is_python);
    match (site.python.first(), &site.caller) {
        (Some(frame), _) if frame.is_users() => 0,
        (Some(frame), _) if frame.is_standard() => 2,
        (None, Some(caller)) if is_runtime(caller) => 2,
        _ => 1,
    }
}
