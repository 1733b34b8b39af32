//! What a report says of one site.

use crate::checks::sweep::site::{Site, SiteProgress};
use crate::model::{LockKind, Stack, Verdict};

pub fn verdict(site: &Site) -> Verdict {
    match (&site.finding, site.progress) {
        (Some(finding), _) => finding.verdict,
        (None, SiteProgress::Tried) => Verdict::Pass,
        (None, _) => Verdict::Skipped,
    }
}

pub fn is_guarded(site: &Site) -> bool {
    site.finding.is_none() && site.guarded && site.progress == SiteProgress::Tried
}

pub fn why_skipped(site: &Site) -> Option<&'static str> {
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
        SiteProgress::Unreached => Some("no thread came to it in the runs that were aimed at it"),
        SiteProgress::OutOfTime => Some("the budget had run out"),
        SiteProgress::AfterFinding => {
            Some("a fault had been found by then; `forkcheck sweep` tries these too")
        }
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
pub fn describe(site: &Site) -> String {
    describe_with(site, false)
}

/// A cause names the subject's own function and no line, which any edit would move.
pub fn describe_with(site: &Site, is_cause: bool) -> String {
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

/// For a Python lock, the native frames are only those of the parking.
pub fn holder(site: &Site) -> Option<Stack> {
    let stack = site.holder.clone()?;
    Some(match site.kind.is_python() {
        true => Stack { native: Vec::new(), python: site.python.clone(), ..stack },
        false => stack,
    })
}

pub fn remedy(site: &Site) -> &'static str {
    match site.kind {
        _ if site.is_drained => "keep the lock until after the fork, and release it on both sides",
        _ if site.guarded => {
            "check the at-fork handlers: the fork waited for this thread, and still failed"
        }
        LockKind::Atomic if site.variable.as_ref().is_some_and(|it| it.is_in_runtime_library()) => {
            "the C library does not free this lock in a child, so let no other thread make that call during a fork"
        }
        LockKind::PythonBuffer => {
            "use the file only under a lock that `os.register_at_fork` takes, or without a buffer"
        }
        LockKind::ModuleLock => "import the module before any thread compiles",
        kind if kind.is_initialiser() => "compile once before any thread or fork",
        kind if kind.is_python() => {
            "take the lock in `os.register_at_fork`, and release it on both sides"
        }
        _ => "take the lock in a `pthread_atfork` handler, and release it on both sides",
    }
}
