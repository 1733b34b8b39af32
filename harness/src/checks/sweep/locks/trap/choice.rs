//! Decides which of the sites that a thread comes to are tried.

use std::time::Instant;

use nix::unistd::Pid;

use super::{LockTrap, TrapState};
use crate::checks::sweep::site::{Site, SiteProgress};
use crate::model::LockKind;

const STATICS_OF_A_CALLER: usize = 3;

impl LockTrap {
    pub(super) fn is_open(&self, site: usize) -> bool {
        let Site { progress, id, is_reached, .. } = &self.index.sites[site];
        let is_listed =
            self.state == TrapState::Listing && *is_reached && *progress == SiteProgress::Missed;
        !is_listed
            && !matches!(
                progress,
                SiteProgress::Tried | SiteProgress::Unsure | SiteProgress::Excess
            )
            && self.choice.covers(id)
    }

    pub(super) fn note_visit(&mut self, tid: Pid, site: usize) {
        if self.state == TrapState::Listing {
            self.visits.insert((site, tid), Instant::now());
        }
    }

    /// A lock was taken at this site. Returns whether to try it now.
    pub(super) fn claims(&mut self, tid: Pid, site: usize) -> bool {
        if !self.is_open(site) {
            return false;
        }
        let (sites, kind) = (&self.index.sites, self.index.sites[site].kind);
        let tried = sites
            .iter()
            .filter(|other| other.kind == kind && other.progress == SiteProgress::Tried);
        // One function that takes many static locks by a swap is most likely a `call_once`.
        let is_static = |it: &&Site| it.variable.is_some() && it.caller == sites[site].caller;
        let is_one_of_many = kind == LockKind::Atomic
            && self.initialisers != usize::MAX
            && is_static(&&sites[site])
            && tried.clone().filter(is_static).count() >= STATICS_OF_A_CALLER;
        let progress = match self.state {
            _ if is_one_of_many => SiteProgress::Deferred,
            _ if kind.is_initialiser() && tried.count() >= self.initialisers => {
                SiteProgress::Deferred
            }
            TrapState::Yielding(holder, _) if holder == tid && self.is_leader_blocked() => {
                self.note(site, SiteProgress::Shielded);
                return false;
            }
            _ => SiteProgress::Missed,
        };
        (self.index.sites[site].progress, self.index.sites[site].is_reached) = (progress, true);
        progress == SiteProgress::Missed && self.state == TrapState::Armed
    }

    /// Records why a site was let pass, unless it was also passed when it could have been tried.
    pub(super) fn note(&mut self, site: usize, why: SiteProgress) {
        let site = &mut self.index.sites[site];
        if !std::mem::replace(&mut site.is_reached, true) {
            site.progress = why;
        }
    }
}
