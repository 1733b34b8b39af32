//! A sweep as text.

use crate::model::Run;
use crate::model::Standing;
use anstyle::Effects;

use super::Lock;
use super::sites::{describe, is_guarded, verdict, why_skipped};
use crate::checks::sweep::site::{Site, SweepReport, SweepScope};
use crate::model::{CONTROL, Finding, Record, Verdict};
use crate::report::Style;
use crate::report::style::indented;
use crate::text::{self, grouped, printable};

/// A first compile may have hundreds of locks. Past this many of a kind, each gets two lines.
const IN_FULL: usize = 8;

impl SweepReport {
    pub(super) fn as_text(&self, run: &Run, style: Style) -> String {
        let whole = &run.records[0];
        if run.why_incomplete().is_some() && self.sites.is_empty() {
            let said = "the sweep was interrupted before it had tried a site\n";
            return if run.interrupted { said } else { "" }.to_owned();
        }
        let versions = printable(&run.versions(&self.subject).join(", "));
        let which = match self.scope {
            SweepScope::WarmCompiles => "warm compiles",
            SweepScope::FirstCompiles => "first compiles",
            SweepScope::Command => "its own forks",
        };
        let subject = style.paint(Effects::BOLD.into(), printable(&self.subject));
        let mut parts = vec![format!("{subject}  {versions}  {which}\n")];
        let (locks, mut brief) = (self.locks(), String::new());
        let mut is_told = |finding: &Finding, cause: String| {
            let known = whole.known_as(finding.verdict, &cause);
            let line =
                known.map(|known| format!("known {}: {cause}: {}", known.verdict, known.reason));
            brief.extend(line.map(|line| printable(&line) + "\n"));
            known.is_none() || style.verbose
        };
        let unaimed = self.unaimed.as_ref().filter(|finding| is_told(finding, finding.cause()));
        parts.extend(unaimed.map(|finding| self.unaimed_text(finding, style)));
        let told =
            Vec::from_iter(locks.iter().filter(|lock| is_told(&lock.finding, lock.cause.clone())));
        parts.extend(Some(std::mem::take(&mut brief)).filter(|known| !known.is_empty()));
        // Locks that one line takes have one remedy, and are told as one.
        let place = |lock: &&Lock| match &lock.sites[0].variable {
            _ if style.verbose => lock.cause.clone(),
            Some(variable) => format!("{} {variable:?}", lock.finding.verdict),
            None => format!("{} {}", lock.finding.verdict, describe(lock.sites[0])),
        };
        for kin in grouped(grouped(told, place), |locks| locks[0].sites[0].kind) {
            let (full, rest) =
                kin.split_at(if style.verbose { kin.len() } else { kin.len().min(IN_FULL) });
            parts.extend(
                full.iter().map(|it| self.lock_text(it, self.evidence(it[0], style), style)),
            );
            brief.extend(rest.iter().map(|it| self.lock_text(it, Vec::new(), style)));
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
        let gaps = whole.parts().into_iter().filter(|part| part.verdict() == Verdict::Inconclusive);
        parts.extend(gaps.map(|gaps| style.finding(&gaps, &[], &[])));
        parts.push(self.totals(run, locks.len()));
        if whole.standing() == Standing::UnexpectedPass {
            let word = style.verdict(Verdict::Error, "unexpected pass");
            parts.push(format!(
                "{word}  a finding is known that this sweep lacks; if the fault is fixed, `--accept` removes its entry\n"
            ));
        }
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
        lines.push(format!("replay: {}", text::runnable(&self.command_with(""))));
        format!(
            "{}  {heading}\n{}",
            style.verdict(finding.verdict, finding.verdict),
            indented(&lines)
        )
    }

    fn lock_text(&self, locks: &[&Lock], mut lines: Vec<String>, style: Style) -> String {
        let (site, verdict) = (locks[0].sites[0], locks[0].finding.verdict);
        let others = Vec::from_iter(locks[1..].iter().map(|lock| &*lock.sites[0].id));
        if !others.is_empty() {
            let more = match site.variable {
                Some(_) => "this lock also fails".to_owned(),
                None => {
                    format!("this line takes {} that fail alike", text::count(locks.len(), "lock"))
                }
            };
            lines.push(format!("{more}; see {}", text::shorten(&others.join(", "), 120)));
        }
        lines.push(format!("replay: {}", text::runnable(&self.replay(site))));
        let heading = style.paint(Effects::BOLD.into(), printable(&line(site)));
        format!("{}  {heading}\n{}", style.verdict(verdict, verdict), indented(&lines))
    }

    fn evidence(&self, lock: &Lock, style: Style) -> Vec<String> {
        let record = Record::of(&lock.finding).advised(&[]);
        let mut lines = style.evidence(&record);
        lines.extend(record.remedy.map(|remedy| format!("remedy: {remedy}")));
        lines
    }

    fn totals(&self, run: &Run, locks: usize) -> String {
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
        if let Some(why) = run.why_incomplete().filter(|_| self.tried() > 0) {
            lines.push(format!(
                "the sweep did not get to its end ({}), so more sites may fail",
                printable(why.lines().next().unwrap_or_default())
            ));
        }
        lines.extend(crate::report::summary::private_changes(run).as_deref().map(printable));
        lines.extend(self.has_fake_gpu.then(|| crate::report::cuda::FAKED.to_owned()));
        if self.tried() == 0 && self.unaimed.is_none() {
            let shown = match (is_command, self.sites.is_empty()) {
                (true, true) => "no other thread was seen to take a lock while a fork could come",
                (true, false) => {
                    "no site could be tried, so this shows only that an unaimed fork passes"
                }
                (false, _) => {
                    "no site could be tried, so this shows only that a fork between compiles passes"
                }
            };
            lines.push(shown.to_owned());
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
