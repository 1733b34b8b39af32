//! Tells which of the sites that have failed are about one lock: the lock that their children wait for.

use crate::checks::sweep::site::{Site, SweepReport, SweepScope};
use crate::model::{Finding, LockKind, Verdict, is_python};
use crate::sys::glibc::lock_size;
use crate::text::grouped;

pub struct Failure<'a> {
    pub site: &'a Site,
    pub finding: &'a Finding,
    symptom: String,
    /// The site that took the native lock on which the child blocks.
    taker: Option<&'a Site>,
}

/// Equal for the children that fail in the same way.
pub fn symptom(finding: &Finding) -> String {
    let Some(stack) = finding.stacks.first().filter(|_| finding.verdict == Verdict::Deadlock)
    else {
        return format!("{:?}", crate::report::summary::fault(finding));
    };
    let native = Vec::from_iter(stack.native.iter().filter(|frame| !frame.is_glue()));
    let python =
        Vec::from_iter(stack.python.iter().filter(|it| !it.is_importlib() && !it.is_agents()));
    format!("{native:?} {python:?}")
}

fn waits_in_python(finding: &Finding) -> bool {
    let waiter =
        finding.stacks.first().and_then(|it| it.native.iter().find(|frame| !frame.is_runtime()));
    waiter.and_then(|frame| frame.library.as_deref()).is_some_and(is_python)
}

impl Failure<'_> {
    /// Whether a thread holds a lock of `threading` at the site, and the child may wait for one.
    fn is_about_python_lock(&self) -> bool {
        matches!(self.site.kind, LockKind::PythonLock | LockKind::PythonRlock)
            && self.finding.verdict == Verdict::Deadlock
            && waits_in_python(self.finding)
    }
}

impl SweepReport {
    /// The site, no later than `index`, that took the lock on which that one's child blocks.
    fn taker(&self, index: usize, finding: &Finding) -> Option<&Site> {
        // A Python lock may lie in memory that a native one has left.
        let futex = finding.waits_on.filter(|_| !waits_in_python(finding))?;
        let near = |site: &&Site| {
            site.address.is_some_and(|at| (at..at + lock_size(site.kind)).contains(&futex))
        };
        // Of two locks side by side, the futex is in the one that begins last.
        self.sites[..=index].iter().filter(near).max_by_key(|site| site.address)
    }

    /// A name for the lock of one failure. `earlier` has the failures before it, each with such a name.
    fn lock_of(&self, failure: &Failure, earlier: &[(String, Failure)]) -> String {
        // Each site of a command has a run of its own, in which other sites' addresses mean nothing.
        let is_command = self.scope == SweepScope::Command;
        let is_alike = |(_, other): &&(String, Failure)| {
            other.symptom == failure.symptom && (is_command || other.taker.is_none())
        };
        let alike = Vec::from_iter(earlier.iter().filter(is_alike));
        let of_python_lock = || {
            let is_at_fault = |lock: &&String| alike.iter().any(|(name, _)| name == *lock);
            failure
                .site
                .outer_locks
                .iter()
                .find(is_at_fault)
                .or(failure.site.lock.as_ref())
                .cloned()
        };
        let name = match failure.taker {
            Some(Site { variable: Some(variable), .. }) => Some(format!("{variable:?}")),
            Some(taker) if is_command => taker.lock.clone(),
            Some(taker) => Some(format!("{:?}", taker.address)),
            None if failure.is_about_python_lock()
                && alike.first().is_none_or(|(_, first)| first.is_about_python_lock()) =>
            {
                of_python_lock()
            }
            // The site lies within the lock of the last one whose child failed alike.
            None => alike.last().map(|(name, _)| name.clone()),
        };
        name.unwrap_or_else(|| failure.symptom.clone())
    }

    /// The first failure of each group is at a site that takes the lock, if one is.
    pub(super) fn failures_by_lock(&self) -> Vec<Vec<Failure<'_>>> {
        let mut named = Vec::new();
        for (index, site) in self.sites.iter().enumerate() {
            let Some(finding) = &site.finding else { continue };
            let failure = Failure {
                site,
                finding,
                symptom: symptom(finding),
                taker: self.taker(index, finding),
            };
            named.push((self.lock_of(&failure, &named), failure));
        }
        let without_names = |group: Vec<(String, _)>| {
            let mut failures =
                Vec::<Failure>::from_iter(group.into_iter().map(|(_, failure)| failure));
            failures
                .sort_by_key(|it| it.taker.is_none_or(|taker| taker.address != it.site.address));
            failures
        };
        grouped(named, |(name, _)| name.clone()).into_iter().map(without_names).collect()
    }
}
