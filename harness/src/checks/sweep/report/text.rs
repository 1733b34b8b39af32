//! A sweep as text.

use anstyle::Effects;

use super::{Lock, describe, is_guarded, verdict, why_skipped};
use crate::checks::sweep::site::{Site, SweepReport, SweepScope};
use crate::model::{CONTROL, Finding, LockKind, Record, Stack, Verdict};
use crate::report::Style;
use crate::report::style::{abridged, indented};
use crate::text::{self, grouped, printable};

/// A first compile may have hundreds of locks. Past this many of a kind, each gets two lines.
const IN_FULL: usize = 8;
const HELD: &str = "the parent forked while its second thread held the lock";
const DRAINED: &str = "\
an at-fork handler waits for the lock but frees it before the fork, so a thread may take it again
the child was given the lock as that would leave it";

impl SweepReport {
    pub fn text(&self, style: Style) -> String {
        let version = self.identity.version.as_deref().unwrap_or_default();
        let which = match self.scope {
            SweepScope::WarmCompiles => "warm compiles",
            SweepScope::FirstCompiles => "first compiles",
            SweepScope::Command => "its own forks",
        };
        let subject = style.paint(Effects::BOLD.into(), printable(&self.subject));
        let version = if self.scope == SweepScope::Command {
            String::new()
        } else {
            printable(version) + "  "
        };
        let mut parts = vec![format!("{subject}  {version}{which}\n")];
        let (locks, mut brief) = (self.locks(), String::new());
        let mut is_told = |finding: &Finding, cause: String| {
            let known = self.known_as(finding, &cause);
            let line =
                known.map(|known| format!("known {}: {cause}: {}", known.verdict, known.reason));
            brief.extend(line.map(|line| printable(&line) + "\n"));
            known.is_none() || style.verbose
        };
        let unaimed = self.unaimed.as_ref().filter(|finding| is_told(finding, finding.cause()));
        parts.extend(unaimed.map(|finding| self.unaimed_text(finding, style)));
        let told =
            Vec::from_iter(locks.iter().filter(|lock| is_told(lock.finding, lock.cause.clone())));
        parts.extend(Some(std::mem::take(&mut brief)).filter(|known| !known.is_empty()));
        for kin in grouped(told, |lock| lock.sites[0].kind) {
            let (full, rest) =
                kin.split_at(if style.verbose { kin.len() } else { kin.len().min(IN_FULL) });
            parts.extend(
                full.iter().map(|lock| self.lock_text(lock, self.evidence(lock, style), style)),
            );
            brief.extend(rest.iter().map(|lock| self.lock_text(lock, Vec::new(), style)));
        }
        parts
            .extend((!brief.is_empty()).then(|| brief + "(-v, or a replay, shows their stacks)\n"));
        let guarded = Vec::from_iter(self.sites.iter().filter(|site| is_guarded(site)).map(line));
        if !guarded.is_empty() {
            let heading = match self.scope {
                SweepScope::Command => "the fork waits for these",
                SweepScope::WarmCompiles | SweepScope::FirstCompiles => {
                    "an at-fork handler makes the fork wait for these"
                }
            };
            parts.push(format!(
                "{}  {heading}\n{}",
                style.verdict(Verdict::Pass, "safe"),
                indented(&guarded)
            ));
        }
        if style.verbose {
            let all = self.sites.iter().map(|site| format!("{:12}  {}", verdict(site), line(site)));
            parts.push(format!("sites\n{}", indented(&Vec::from_iter(all))));
        }
        parts.push(self.totals(locks.len()));
        parts.join("\n")
    }

    fn unaimed_text(&self, finding: &Finding, style: Style) -> String {
        let heading = match self.sites.is_empty() {
            _ if finding.process == CONTROL => "in the control, with no fork",
            true => "with no lock aimed at, so no site was tried",
            false if self.scope == SweepScope::Command => "in one run, and by none of the sites",
            false => "after the sites below, which ended the sweep",
        };
        let mut lines = style.evidence(&Record::of(finding));
        lines.push(format!("replay: {}", self.command_with("")));
        format!(
            "{}  {heading}\n{}",
            style.verdict(finding.verdict, finding.verdict),
            indented(&lines)
        )
    }

    fn lock_text(&self, lock: &Lock, mut lines: Vec<String>, style: Style) -> String {
        let (site, verdict) = (lock.sites[0], lock.finding.verdict);
        lines.push(format!("replay: {}", self.replay(site)));
        let heading = style.paint(Effects::BOLD.into(), printable(&line(site)));
        format!("{}  {heading}\n{}", style.verdict(verdict, verdict), indented(&lines))
    }

    fn evidence(&self, lock: &Lock, style: Style) -> Vec<String> {
        let site = lock.sites[0];
        let opening = if site.is_drained { DRAINED } else { HELD };
        let mut lines = Vec::from_iter(opening.lines().map(str::to_owned));
        lines.extend(holder(site).iter().flat_map(|stack| style.frames(stack, false)));
        let finding =
            Finding { lost_threads: Vec::new(), lock_owner: None, ..lock.finding.clone() };
        lines.extend(style.evidence(&Record::of(&finding)));
        if lock.sites.len() > 1 {
            lines.push(format!(
                "also at: {}",
                abridged(lock.sites[1..].iter().map(|site| site.id.clone()), 6)
            ));
        }
        let remedy = match site.kind {
            _ if site.is_drained => {
                "keep the lock until after the fork, and release it on both sides"
            }
            _ if site.guarded => {
                "check the at-fork handlers: the fork waited for this thread, and still failed"
            }
            LockKind::Atomic
                if site.variable.as_ref().is_some_and(|it| it.is_in_runtime_library()) =>
            {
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
        };
        lines.push(format!("remedy: {remedy}; or start children with spawn or forkserver"));
        lines
    }

    fn totals(&self, locks: usize) -> String {
        let skipped = Vec::from_iter(self.sites.iter().filter_map(why_skipped));
        let is_command = self.scope == SweepScope::Command;
        let other_way = if is_command { "" } else { "; the case `fork-mid-compile` may" };
        let mut lines = vec![format!("a sweep cannot see these{other_way}")];
        lines.extend(self.unseen().iter().map(|kind| format!("  {kind}")));
        lines.extend(
            (self.scope == SweepScope::WarmCompiles)
                .then(|| "  what only a first compile locks, unless `--cold` is given".to_owned()),
        );
        lines.push(String::new());
        for twins in grouped(skipped.iter(), |why| **why) {
            lines.push(format!("skipped {}: {}", text::count(twins.len(), "site"), twins[0]));
        }
        if self.unaimed_forks > 0 {
            let forks = text::count(self.unaimed_forks, "fork");
            lines.push(format!(
                "not aimed: {forks} of another thread or process than the first that forks"
            ));
        }
        if self.sleepers > 0 {
            let threads = text::count(self.sleepers, "thread");
            lines.push(format!("not swept: {threads} slept for as long as the fork was held"));
        }
        if is_command && self.unaimed.is_some() {
            lines.push(
                "the failure above is not counted below, as no site is to blame for it".to_owned(),
            );
        }
        let cleared = self.count(|site| site.failed_beside_others);
        if cleared > 0 {
            lines.push(format!("not blamed: {} whose child failed beside the others, and not when it was replayed alone", text::count(cleared, "site")));
        }
        if self.results_checked() == Some(false) {
            lines.push(
                "results were not checked: the children did not run what they compiled".to_owned(),
            );
        }
        if self.tried() == 0 && self.unaimed.is_none() {
            let passing = if is_command { "an unaimed fork" } else { "a fork between compiles" };
            lines.push(format!("no site could be tried, so this shows only that {passing} passes"));
        }
        let (failed, guarded) = (self.count(|site| site.finding.is_some()), self.count(is_guarded));
        lines.push(format!(
            "{} tried, {} skipped: {failed} failed on {}, {guarded} guarded, in {}",
            text::count(self.tried(), "site"),
            skipped.len(),
            text::count(locks, "lock"),
            text::duration(self.time)
        ));
        lines.join("\n") + "\n"
    }
}

fn line(site: &Site) -> String {
    format!("{}  {}", site.id, describe(site))
}

/// For a Python lock, the native frames are only those of the parking.
pub(super) fn holder(site: &Site) -> Option<Stack> {
    let stack = site.holder.clone()?;
    Some(match site.kind.is_python() {
        true => Stack { native: Vec::new(), python: site.python.clone(), ..stack },
        false => stack,
    })
}
