//! What a sweep found, with its sites grouped by the lock that the child blocks on.

#[cfg(feature = "cli")]
mod json;
mod records;
mod text;

use super::site::{Site, SiteProgress, SweepReport, SweepScope};
use crate::model::{Finding, LockKind, Verdict, is_python};
use crate::sys::glibc::lock_size;
use crate::text::grouped;

/// What no sweep sees, and what only one of a subject or of a command does not.
const UNSEEN: [&str; 3] = [
    "locks that are taken by an exchange or an addition, such as TBB's spin locks and ticket locks",
    "locks in code that is generated at run time",
    "a lock that one busy instruction takes only after very many others",
];
const UNSEEN_IN_SUBJECT: [&str; 2] = [
    "locks that Python's C code takes for itself, as for a buffered file",
    "locks on paths that the swept kernels do not take",
];
const UNSEEN_IN_COMMAND: [&str; 2] = [
    "all but one of the Python locks that another thread makes, or the main one past 16 at one line",
    "locks that no other thread comes to while the fork is held",
];

/// The sites at which a child fails in the same way. The first is where the lock is taken.
struct Lock<'a> {
    sites: Vec<&'a Site>,
    finding: &'a Finding,
    /// What a known finding calls the lock.
    cause: String,
}

impl SweepReport {
    pub fn tried(&self) -> usize {
        self.count(|site| why_skipped(site).is_none())
    }

    /// Why a sweep that got to its end has no verdict, if that is so.
    pub fn want_of_verdict(&self) -> Option<String> {
        let sites = crate::text::count(self.sites.len(), "site");
        let why = match (self.sites.is_empty(), self.scope) {
            (false, _) => Some(format!("{sites} found, and none could be judged")),
            (true, SweepScope::Command) => {
                Some("no other thread was seen to take a lock before its last fork".to_owned())
            }
            // A subject's child has compiled beside an idle thread, and that is a verdict.
            (true, SweepScope::WarmCompiles | SweepScope::FirstCompiles) => None,
        };
        why.filter(|_| self.tried() == 0 && self.unaimed.is_none())
    }

    fn unseen(&self) -> Vec<&'static str> {
        match self.scope {
            SweepScope::Command => [&UNSEEN[..], &UNSEEN_IN_COMMAND].concat(),
            SweepScope::WarmCompiles | SweepScope::FirstCompiles => {
                [&UNSEEN[..], &UNSEEN_IN_SUBJECT].concat()
            }
        }
    }

    /// Whether the children that passed had a result to check; `None` if none passed, or for a command.
    fn results_checked(&self) -> Option<bool> {
        let passed = self
            .sites
            .iter()
            .filter(|site| site.progress == SiteProgress::Tried && site.finding.is_none());
        passed.map(|site| site.is_checked).min().filter(|_| self.scope != SweepScope::Command)
    }

    fn count(&self, test: impl Fn(&Site) -> bool) -> usize {
        self.sites.iter().filter(|site| test(site)).count()
    }

    fn replay(&self, site: &Site) -> String {
        self.replay.clone().unwrap_or_else(|| self.command_with(&format!(" --site {}", site.id)))
    }

    /// What repeats the sweep, with further options.
    fn command_with(&self, options: &str) -> String {
        match self.scope {
            SweepScope::Command => format!("{}{options} -- {}", self.command, self.subject),
            SweepScope::WarmCompiles | SweepScope::FirstCompiles => self.command.clone() + options,
        }
    }

    /// The site, no later than `index`, that took the lock on which that one's child blocks.
    fn taker(&self, index: usize) -> Option<&Site> {
        let finding = self.sites[index].finding.as_ref()?;
        // A Python lock may lie in memory that a native one has left.
        let waiter = finding.stacks.first()?.native.iter().find(|frame| !frame.is_runtime());
        let in_python = waiter.and_then(|frame| frame.library.as_deref()).is_some_and(is_python);
        let futex = finding.waits_on.filter(|_| !in_python)?;
        let near = |site: &&Site| {
            site.address.is_some_and(|at| (at..at + lock_size(site.kind)).contains(&futex))
        };
        // Of two locks side by side, the futex is in the one that begins last.
        self.sites[..=index].iter().filter(near).max_by_key(|site| site.address)
    }

    fn locks(&self) -> Vec<Lock<'_>> {
        let failed = self.sites.iter().enumerate();
        let failed =
            Vec::from_iter(failed.filter_map(|(index, site)| {
                Some((site, site.finding.as_ref()?, self.taker(index)))
            }));
        // Each site of a command has a run of its own, so a taker is known only for some of them,
        // and its address means nothing in another run.
        let variable_behind = |finding: &Finding| {
            let mut alike =
                failed.iter().filter(|(_, other, _)| symptom(other) == symptom(finding));
            alike.find_map(|(_, _, taker)| (*taker)?.variable.as_ref())
        };
        let groups = grouped(failed.iter().copied(), |(_, finding, taker)| match taker {
            Some(Site { variable: Some(variable), .. }) => format!("{variable:?}"),
            _ if self.scope == SweepScope::Command => variable_behind(finding)
                .map_or_else(|| symptom(finding), |variable| format!("{variable:?}")),
            Some(taker) => format!("{:?}", taker.address),
            None => symptom(finding),
        });
        let mut namesakes = std::collections::HashMap::<String, usize>::new();
        let locks = groups.into_iter().map(|mut group| {
            group.sort_by_key(|(site, _, taker)| {
                taker.is_none_or(|taker| taker.address != site.address)
            });
            // One function may take several locks, which only their order tells apart.
            let name = crate::text::printable(&describe_with(group[0].0, true));
            let number = namesakes.entry(name.clone()).and_modify(|count| *count += 1).or_insert(1);
            let cause = if *number == 1 { name } else { format!("{name}, number {number}") };
            Lock {
                cause,
                finding: group[0].1,
                sites: group.iter().map(|(site, ..)| *site).collect(),
            }
        });
        locks.collect()
    }
}

/// Equal for the children that fail in the same way.
fn symptom(finding: &Finding) -> String {
    let Some(stack) = finding.stacks.first().filter(|_| finding.verdict == Verdict::Deadlock)
    else {
        return format!("{:?}", crate::report::summary::fault(finding));
    };
    let native = Vec::from_iter(stack.native.iter().filter(|frame| !frame.is_glue()));
    let python = Vec::from_iter(stack.python.iter().filter(|frame| !frame.is_importlib()));
    format!("{native:?} {python:?}")
}

fn verdict(site: &Site) -> Verdict {
    match (&site.finding, site.progress) {
        (Some(finding), _) => finding.verdict,
        (None, SiteProgress::Tried) => Verdict::Pass,
        (None, _) => Verdict::Skipped,
    }
}

fn is_guarded(site: &Site) -> bool {
    site.finding.is_none() && site.guarded && site.progress == SiteProgress::Tried
}

fn why_skipped(site: &Site) -> Option<&'static str> {
    match site.progress {
        _ if site.finding.is_some() => None,
        SiteProgress::Unsure => {
            Some("an at-fork handler took long, and was not seen to wait for the lock")
        }
        SiteProgress::Shielded => Some(
            "it was reached only inside a lock that an at-fork handler waits for, so no fork was made there",
        ),
        SiteProgress::Unconfirmed => Some("its child failed, but no replay could show that again"),
        SiteProgress::Unforked => Some("the command made no fork while the lock was held"),
        SiteProgress::UnderGil => Some("the thread held the GIL, so no other could fork"),
        SiteProgress::Excess => {
            Some("one place takes more than 32 shared locks, and the rest were not tried")
        }
        SiteProgress::Deferred => {
            Some("other one-time initialisers fail already; `--all` tries these too")
        }
        SiteProgress::Missed => Some("it was reached only while another site was being tried"),
        SiteProgress::Tried => None,
    }
}

/// A site's lock, and the code that takes it.
fn describe(site: &Site) -> String {
    describe_with(site, false)
}

/// A cause names the subject's own function and no line, which any edit would move.
fn describe_with(site: &Site, is_cause: bool) -> String {
    let kind = match site.kind {
        LockKind::Mutex => "a mutex",
        LockKind::ReadLock => "a read lock",
        LockKind::WriteLock => "a write lock",
        LockKind::SpinLock => "a spin lock",
        LockKind::Semaphore => "a semaphore",
        LockKind::Once => "a one-time initialiser",
        LockKind::StaticGuard => "the guard of a static",
        LockKind::Atomic => "an atomic lock",
        LockKind::PythonLock => "a Python Lock",
        LockKind::PythonRlock => "a Python RLock",
        LockKind::ImportLock => "Python's global import lock",
        LockKind::ModuleLock => "the import lock of",
        LockKind::PythonBuffer => "the lock of a buffered file",
    };
    let name = |frame: &crate::model::Frame| match (&frame.function, &frame.library) {
        (None, Some(library)) => format!("{library}+{:#x}", frame.address),
        _ => crate::text::shorten(&frame.brief(), 80),
    };
    let which = site.variable.as_ref().map(|variable| format!(" ({})", name(variable)));
    let which = which.or(site.module.as_ref().map(|module| format!(" `{module}`")));
    let own = site.python.iter().find(|frame| is_cause && !frame.is_standard());
    let outside_threading = site.python.iter().find(|frame| !frame.file.ends_with("/threading.py"));
    let in_python = own.or(outside_threading).or(site.python.first()).map(|frame| {
        let file = frame.file.rsplit('/').next().unwrap_or_default();
        let line = if !is_cause { format!(":{}", frame.line.unwrap_or(0)) } else { String::new() };
        format!("{} ({file}{line})", frame.function)
    });
    let taker = site.caller.as_ref().map(name).or(in_python).map(|by| format!(", taken in {by}"));
    format!("{kind}{}{}", which.unwrap_or_default(), taker.unwrap_or_default())
}
