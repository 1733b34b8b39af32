//! The runs of a command that are aimed at a site, and those that confirm a failure there.

use crate::checks::sweep::Means;
use crate::model::Gap;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use super::job::{CommandAim, CommandSweepJob, Purpose};
use crate::checks::sweep::locks::Forker;
use crate::checks::sweep::options::{INITIALISERS, Sweep};
use crate::checks::sweep::site::{Site, SiteProgress, SweepReport};
use crate::model::{Finding, Verdict};
use crate::protocol::SetupError;
use crate::runner::{Slot, next, on_threads};

/// How many more runs a site gets for the forks that its thread came too early for.
const LATE_RUNS: usize = 8;
/// How often a failing site is run again, until it fails a second time.
const REPLAYS: usize = 2;
/// How often in a row a site must fail again if the command also fails by itself.
const STRICT_REPLAYS: usize = 8;

/// A judged site, and a failure that cannot be put down to it.
type Trial = (Site, Option<Finding>);

pub struct SiteTrials {
    /// The command with no aim.
    pub clean: CommandSweepJob,
    pub forker: Forker,
    pub patience: Duration,
    /// What the runs so far have missed.
    pub gaps: Mutex<Vec<Gap>>,
}

impl SiteTrials {
    /// Tries each site that can be, and adds all of them to the report in their order.
    pub fn try_all(
        &self,
        sites: &[Site],
        aim: &Sweep,
        means: &Means,
        report: &mut SweepReport,
    ) -> Result<(), SetupError> {
        let (queue, shared) =
            (Mutex::new(sites.iter().cloned()), Mutex::new((&mut *report, Ok(()))));
        let (lock, settings) =
            (|| shared.lock().unwrap_or_else(PoisonError::into_inner), means.settings);
        // Runs of a command may share a port or a file.
        on_threads(means.jobs.unwrap_or(1), || {
            let slot = &mut Slot::new(settings);
            while let Some(site) = next(&queue).filter(|_| lock().1.is_ok()) {
                let is_deferred = !aim.all && is_needless(&site, &lock().0.sites);
                let tried = match site.progress {
                    SiteProgress::Missed if is_deferred => {
                        Ok((Site { progress: SiteProgress::Deferred, ..site }, None))
                    }
                    SiteProgress::Missed => self.try_and_confirm(&site, aim.site.is_none(), slot),
                    _ => Ok((site, None)),
                };
                let (report, done) = &mut *lock();
                match tried {
                    Ok((site, by_chance)) => {
                        report.judged.insert(site.id.clone(), report.began.elapsed());
                        report.unaimed = report.unaimed.take().or(by_chance);
                        report.sites.push(site);
                        means.progress.ran(None);
                    }
                    Err(error) => *done = Err(error),
                }
            }
        });
        let (_, done) = shared.into_inner().unwrap_or_else(PoisonError::into_inner);
        report.gaps.append(&mut self.gaps.lock().unwrap_or_else(PoisonError::into_inner));
        report.sites.sort_by_key(|site| sites.iter().position(|listed| listed.id == site.id));
        done
    }

    fn try_and_confirm(
        &self,
        listed: &Site,
        confirms: bool,
        slot: &mut Slot,
    ) -> Result<Trial, SetupError> {
        let (site, by_chance) = self.try_site(listed, slot)?;
        let Some(finding) = site.finding.as_ref().filter(|_| confirms) else {
            return Ok((site, by_chance));
        };
        for _ in 0..REPLAYS {
            if self.fails_again(listed, finding, slot)? {
                return Ok((site, None));
            }
        }
        let by_chance = Some(finding.clone()).filter(stands_alone);
        Ok((Site { progress: SiteProgress::Unconfirmed, finding: None, ..site }, by_chance))
    }

    fn fails_again(
        &self,
        listed: &Site,
        first: &Finding,
        slot: &mut Slot,
    ) -> Result<bool, SetupError> {
        let (site, _) = self.try_site(listed, slot)?;
        Ok(site.finding.is_some_and(|again| again.verdict == first.verdict))
    }

    /// A thread that is parked early is let go if the main thread needs its lock before a fork. It
    /// might as well have come later, so further runs hold it back until the fork that it missed.
    fn try_site(&self, listed: &Site, slot: &mut Slot) -> Result<Trial, SetupError> {
        let (mut trial, mut missed_fork) = self.run_once(listed, None, slot)?;
        // Timing decides whether a thread comes to some of its locks.
        if trial.0.progress == SiteProgress::Unreached {
            (trial, missed_fork) = self.run_once(listed, None, slot)?;
        }
        for _ in 0..LATE_RUNS {
            let Some(fork) = missed_fork.filter(|_| trial.0.finding.is_none()) else { break };
            let ((late, by_chance), next_missed) = self.run_once(listed, Some(fork), slot)?;
            let was_unguarded = trial.0.holder.is_some() && !trial.0.guarded;
            if late.finding.is_some() || late.holder.is_some() && !was_unguarded {
                trial.0 = late;
            }
            trial.1 = trial.1.or(by_chance);
            missed_fork = next_missed.filter(|&next| next > fork);
        }
        Ok(trial)
    }

    /// Also returns the first fork for which the site's thread came too early.
    fn run_once(
        &self,
        listed: &Site,
        held_back_until: Option<usize>,
        slot: &mut Slot,
    ) -> Result<(Trial, Option<usize>), SetupError> {
        let (site, patience) = (Box::new(listed.clone()), self.patience);
        let purpose = Purpose::Try { site, patience, held_back_until };
        let aim = CommandAim { forker: self.forker.clone(), purpose, grace: 4 * patience };
        let mut run = slot.run(&CommandSweepJob { aim: Some(aim), ..self.clean.clone() }, drop)?;
        self.gaps.lock().unwrap_or_else(PoisonError::into_inner).append(&mut run.gaps);
        let site = run.sites.pop().expect("an aimed run gives its site");
        // Only the run that listed the sites has seen them all, and so which share a lock.
        let site =
            Site { lock: listed.lock.clone(), outer_locks: listed.outer_locks.clone(), ..site };
        // Only a fork that was aimed at the site has the holder's stack.
        let trial = match site.holder {
            Some(_) => (Site { finding: run.finding, ..site }, None),
            None if run.finding.is_none() => (site, None),
            None => {
                let unforked = Site { progress: SiteProgress::Unforked, guarded: false, ..site };
                (unforked, run.finding.filter(stands_alone))
            }
        };
        Ok((trial, run.missed_fork))
    }

    /// An error or a timeout may be the command's own. If further clean runs have one too, only the
    /// sites that fail every time keep theirs, and with no such site the sweep has no verdict.
    pub fn rule_out_chance(
        &self,
        listed: &[Site],
        slot: &mut Slot,
        report: &mut SweepReport,
    ) -> Result<(), SetupError> {
        let is_in_doubt = |site: &Site| match &site.finding {
            Some(finding) => !stands_alone(finding),
            None => site.progress == SiteProgress::Unconfirmed,
        };
        if !report.sites.iter().any(is_in_doubt) {
            return Ok(());
        }
        let Some(own) = self.own_failure(listed.len().max(UNAIMED_TRIES), slot)? else {
            return Ok(());
        };
        for (site, listed) in report.sites.iter_mut().zip(listed) {
            let Some(finding) = site.finding.as_ref().filter(|it| !stands_alone(it)) else {
                continue;
            };
            for _ in 0..STRICT_REPLAYS {
                if !self.fails_again(listed, finding, slot)? {
                    (site.progress, site.finding) = (SiteProgress::Unconfirmed, None);
                    break;
                }
            }
        }
        match report.unaimed.is_some() || report.sites.iter().any(|site| site.finding.is_some()) {
            true => Ok(()),
            false => Err(broken("it fails by itself in some runs", Some(&own))),
        }
    }

    /// The first error or timeout in so many clean runs.
    fn own_failure(&self, runs: usize, slot: &mut Slot) -> Result<Option<Finding>, SetupError> {
        for _ in 0..runs {
            let failure = slot.run(&self.clean, drop)?.finding.filter(|it| !stands_alone(it));
            if failure.is_some() {
                return Ok(failure);
            }
        }
        Ok(None)
    }
}

/// Whether a site is a one-time initialiser past the first few of its kind, of which one has failed.
fn is_needless(site: &Site, judged: &[Site]) -> bool {
    let kin = || judged.iter().filter(|other| other.kind == site.kind);
    site.kind.is_initialiser()
        && kin().count() >= INITIALISERS
        && kin().any(|other| other.finding.is_some())
}

/// How often a run with no aim is made until it passes, as its fork may meet a lock by chance.
pub const UNAIMED_TRIES: usize = 8;

pub fn broken(why: &str, finding: Option<&Finding>) -> SetupError {
    let failure = finding.map(|it| format!("\n{}: {}\n{}", it.process, it.detail, it.output));
    SetupError::Broken(format!("{why}{}", failure.unwrap_or_default().trim_end()), None)
}

/// Whether a finding is a fault however the run was timed. An error or a timeout may be the
/// command's own, or come of the delay.
pub fn stands_alone(finding: &Finding) -> bool {
    matches!(finding.verdict, Verdict::Deadlock | Verdict::Crash)
}
