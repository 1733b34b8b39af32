//! Replays each failing site alone. The children of one parent share its files and semaphores, so one
//! that is wedged can make the others fail.

use std::collections::HashSet;
use std::sync::{Mutex, PoisonError};

use super::job::SweepJob;
use super::pass::{check_results, pass};
use crate::checks::sweep::locks::Choice;
use crate::checks::sweep::site::{Site, SiteProgress, SweepReport};
use crate::model::Verdict;
use crate::protocol::SetupError;
use crate::runner::{ProgressListener, Settings, Slot, next, on_threads};

#[derive(Default)]
pub struct Replays {
    /// The sites that have been replayed.
    done: HashSet<String>,
    /// The locks on which a child was stuck again when its site was replayed.
    confirmed_locks: HashSet<u64>,
}

/// The lock that a site's child was proved to be stuck on. It lies in that child's own memory.
fn private_lock(site: &Site) -> Option<u64> {
    site.finding.as_ref().filter(|finding| finding.verdict == Verdict::Deadlock)?.waits_on
}

impl Replays {
    /// Leaves only the findings that a replay repeats. One replay serves all the children that are
    /// stuck on one private lock.
    pub fn confirm(
        &mut self,
        job: &SweepJob,
        sites: &mut [Site],
        settings: &Settings,
        progress: &dyn ProgressListener,
    ) -> Result<(), SetupError> {
        loop {
            let mut locks = self.confirmed_locks.clone();
            let is_due = |site: &&mut Site| {
                site.finding.is_some()
                    && !self.done.contains(&site.id)
                    && private_lock(site).is_none_or(|lock| locks.insert(lock))
            };
            let due = Vec::from_iter(sites.iter_mut().filter(is_due));
            if due.is_empty() {
                return Ok(());
            }
            progress.status(&format!("replaying {}", crate::text::count(due.len(), "site")), None);
            let (threads, due, replayed) =
                (job.jobs.min(due.len()), Mutex::new(due.into_iter()), Mutex::new(Vec::new()));
            on_threads(threads, || {
                let slot = &mut Slot::new(settings);
                while let Some(site) = next(&due) {
                    let alone = replay(job, site, slot);
                    replayed.lock().unwrap_or_else(PoisonError::into_inner).push((site, alone));
                }
            });
            for (site, alone) in replayed.into_inner().unwrap_or_else(PoisonError::into_inner) {
                self.judge(site, alone?);
            }
        }
    }

    fn judge(&mut self, site: &mut Site, alone: Site) {
        let verdict = |site: &Site| site.finding.as_ref().map(|finding| finding.verdict);
        self.done.insert(site.id.clone());
        // Findings are grouped by addresses, which hold only in the first parent, so its finding is kept.
        match verdict(site) == verdict(&alone) {
            true => self.confirmed_locks.extend(private_lock(site)),
            false => *site = Site { failed_beside_others: alone.finding.is_none(), ..alone },
        }
    }
}

/// Tries one site in a new parent, as `--site` does.
fn replay(job: &SweepJob, site: &Site, slot: &mut Slot) -> Result<Site, SetupError> {
    let job = SweepJob {
        choice: Choice::Only(site.id.clone(), Some(site.kind)),
        is_first: false,
        initialisers: usize::MAX,
        ..job.clone()
    };
    let mut report = SweepReport::empty();
    pass(&job, slot, |_| {}, &mut report)?;
    check_results(&job.launch, slot, &mut report.sites)?;
    let tried = report
        .sites
        .pop()
        .filter(|alone| alone.progress == SiteProgress::Tried || alone.finding.is_some());
    let mut alone = tried.unwrap_or(Site {
        progress: SiteProgress::Unconfirmed,
        finding: None,
        ..site.clone()
    });
    // The parent may fail after the fork, while its child does not.
    alone.finding = alone.finding.or(report.unaimed);
    Ok(alone)
}
