//! What a sweep found, with its sites grouped by the lock that the child blocks on.

mod json;
mod text;

use std::collections::HashMap;
use std::time::{Duration, Instant};

use super::finding::brief;
use super::summary::grouped;
use crate::diagnosis::Finding;
use crate::diagnosis::stack::is_python;
use crate::keeper::sweep::{Kind, LOCK_SIZE, Progress, Site};
use crate::protocol::Identity;
use crate::verdict::Verdict;

const UNSEEN: [&str; 5] = [
    "locks built on atomics and futexes, such as Rust's, Abseil's, TBB's and OpenMP's",
    "glibc's inner locks, such as stdio's",
    "static-initialiser guards in a stripped library with its own C++ runtime",
    "locks that Python's C code takes for itself, as for a buffered file or a log",
    "locks on paths that the kernels `sub` and `dot` do not take",
];

pub struct Survey {
    pub subject: String,
    pub identity: Identity,
    pub cold: bool,
    /// What repeats the whole sweep.
    command: String,
    pub sites: Vec<Site>,
    /// A fault that no site is to blame for.
    pub unaimed: Option<Finding>,
    pub began: Instant,
    pub time: Duration,
    /// When each site was judged, by its id.
    pub judged: HashMap<String, Duration>,
}

/// The sites at which a child fails in the same way. The first is where the lock is taken.
struct Lock<'a> {
    sites: Vec<&'a Site>,
    finding: &'a Finding,
}

impl Survey {
    pub fn new(subject: &str, cold: bool, command: String) -> Survey {
        let (identity, sites, unaimed, time, judged) = Default::default();
        Survey {
            subject: subject.to_owned(),
            identity,
            cold,
            command,
            sites,
            unaimed,
            began: Instant::now(),
            time,
            judged,
        }
    }

    pub fn has_findings(&self) -> bool {
        self.unaimed.is_some() || self.sites.iter().any(|site| site.finding.is_some())
    }

    pub fn tried(&self) -> usize {
        self.count(|site| why_skipped(site).is_none())
    }

    /// Whether the children that passed had a result to check; `None` if none passed.
    fn results_checked(&self) -> Option<bool> {
        let passed = self
            .sites
            .iter()
            .filter(|site| site.progress == Progress::Tried && site.finding.is_none());
        passed.map(|site| site.result.is_some()).min()
    }

    fn count(&self, test: impl Fn(&Site) -> bool) -> usize {
        self.sites.iter().filter(|site| test(site)).count()
    }

    fn replay(&self, site: &Site) -> String {
        format!("{} --site {}", self.command, site.id)
    }

    /// The site, no later than `index`, that took the lock on which that one's child blocks.
    fn taker(&self, index: usize) -> Option<&Site> {
        let finding = self.sites[index].finding.as_ref()?;
        // A Python lock may lie in memory that a native one has left.
        let waiter = finding.stacks.first()?.native.iter().find(|frame| !frame.is_runtime());
        let in_python = waiter.and_then(|frame| frame.library.as_deref()).is_some_and(is_python);
        let futex = finding.waits_on.filter(|_| !in_python)?;
        let near =
            |site: &&Site| site.address.is_some_and(|at| (at..at + LOCK_SIZE).contains(&futex));
        // Of two locks side by side, the futex is in the one that begins last.
        self.sites[..=index].iter().filter(near).max_by_key(|site| site.address)
    }

    fn locks(&self) -> Vec<Lock<'_>> {
        let failed = self.sites.iter().enumerate();
        let failed = failed
            .filter_map(|(index, site)| Some((site, site.finding.as_ref()?, self.taker(index))));
        let groups = grouped(failed, |(_, finding, taker)| match (taker, finding.stacks.first()) {
            (Some(Site { variable: Some(variable), .. }), _) => format!("{variable:?}"),
            (Some(taker), _) => format!("{:?}", taker.address),
            (None, Some(stack)) if finding.verdict == Verdict::Deadlock => {
                let own = stack.native.iter().filter(|frame| !super::frames::is_glue(frame));
                format!(
                    "{:?} {:?}",
                    Vec::from_iter(own),
                    Vec::from_iter(
                        stack
                            .python
                            .iter()
                            .filter(|frame| !frame.file.starts_with("<frozen importlib"))
                    )
                )
            }
            (None, _) => format!("{:?}", super::summary::fault(finding)),
        });
        let locks = groups.into_iter().map(|mut group| {
            group.sort_by_key(|(site, _, taker)| {
                taker.is_none_or(|taker| taker.address != site.address)
            });
            Lock { finding: group[0].1, sites: group.iter().map(|(site, ..)| *site).collect() }
        });
        locks.collect()
    }
}

fn verdict(site: &Site) -> Verdict {
    match (&site.finding, site.progress) {
        (Some(finding), _) => finding.verdict,
        (None, Progress::Tried | Progress::Shielded) => Verdict::Pass,
        (None, _) => Verdict::Skipped,
    }
}

fn is_guarded(site: &Site) -> bool {
    site.finding.is_none() && (site.guarded || site.progress == Progress::Shielded)
}

fn why_skipped(site: &Site) -> Option<&'static str> {
    match site.progress {
        _ if site.finding.is_some() => None,
        Progress::Unsure => {
            Some("an at-fork handler took long, and was not seen to wait for the lock")
        }
        Progress::Drained => Some(
            "an at-fork handler waits for the lock but frees it before the fork, so a thread may take it again",
        ),
        Progress::UnderGil => Some("the thread held the GIL, so no other could fork"),
        Progress::Excess => {
            Some("one place takes more than 32 shared locks, and the rest were not tried")
        }
        Progress::Deferred => {
            Some("other one-time initialisers fail already; `--all` tries these too")
        }
        Progress::Missed => Some("it was reached only while another site was being tried"),
        Progress::Tried | Progress::Shielded => None,
    }
}

/// A site's lock, and the code that takes it.
fn describe(site: &Site) -> String {
    let kind = match site.kind {
        Kind::Mutex => "a mutex",
        Kind::ReadLock => "a read lock",
        Kind::WriteLock => "a write lock",
        Kind::SpinLock => "a spin lock",
        Kind::Semaphore => "a semaphore",
        Kind::Once => "a one-time initialiser",
        Kind::StaticGuard => "the guard of a static",
        Kind::PythonLock => "a Python Lock",
        Kind::PythonRlock => "a Python RLock",
        Kind::ImportLock => "Python's global import lock",
        Kind::ModuleLock => "the import lock of",
    };
    let name = |frame: &crate::diagnosis::Frame| match (&frame.function, &frame.library) {
        (None, Some(library)) => format!("{library}+{:#x}", frame.address),
        _ => crate::text::shorten(&brief(frame), 80),
    };
    let which = site.variable.as_ref().map(|variable| format!(" ({})", name(variable)));
    let which = which.or(site.module.as_ref().map(|module| format!(" `{module}`")));
    let in_python = site.python.first().map(|frame| {
        let file = frame.file.rsplit('/').next().unwrap_or_default();
        format!("{} ({file}:{})", frame.function, frame.line.unwrap_or(0))
    });
    let taker = site.caller.as_ref().map(name).or(in_python).map(|by| format!(", taken in {by}"));
    format!("{kind}{}{}", which.unwrap_or_default(), taker.unwrap_or_default())
}
