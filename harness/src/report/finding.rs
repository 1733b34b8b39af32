//! One finding as text: what happened, the evidence, and what to do.

use crate::model::SweptLock;
use anstyle::Effects;

use super::frames::{self, Merged};
use super::record::headline;
use super::style::{Style, WIDTH, abridged, indented};
use super::{advice, cuda};
use crate::model::{Damage, FailedRuns, Finding, PythonFrame, Record, Stack, Verdict};
use crate::text::{self, printable};

const OUTPUT_LINES: usize = 8;
const DETAIL_LINES: usize = 12;

impl Style {
    /// Each part of a record that has more to say than a pass.
    pub fn every_part(self, record: &Record, row: &[Record]) -> String {
        let parts = record.parts().into_iter().map(|part| self.finding(&part, row, &[]));
        Vec::from_iter(parts).join("\n")
    }

    /// A record that did not pass, or that should not have. `row` has the same case's other starts; `also` its twins.
    pub fn finding(self, record: &Record, row: &[Record], also: &[&Record]) -> String {
        let mut heading = format!("{}  {}", record.subject, record.title());
        if record.verdict() == Verdict::Inconclusive {
            heading += &format!("  after {}", text::count(record.outcome.runs, "run"));
        } else if record.outcome.runs > 1 {
            heading += &format!("  {} of {} runs", record.outcome.failures, record.outcome.runs);
        } else if record.outcome.runs == 1 {
            heading += &format!("  {}", text::duration(record.time));
        }
        let heading = self.paint(Effects::BOLD.into(), printable(&heading));
        let word = if record.verdict() == Verdict::Pass {
            self.verdict(Verdict::Error, "unexpected pass")
        } else {
            self.verdict(record.verdict(), record.verdict())
        };
        format!("{word}  {heading}\n{}", indented(&self.finding_lines(record, row, also)))
    }

    /// The lines under a finding's heading.
    pub fn finding_lines(self, record: &Record, row: &[Record], also: &[&Record]) -> Vec<String> {
        let lock = record.outcome.finding.iter().filter_map(|finding| finding.lock.as_ref());
        let mut lines = Vec::from_iter(lock.map(|lock| format!("at {}", lock.about)));
        lines.extend(self.evidence(record));
        let is_pass = record.verdict() == Verdict::Pass;
        let has_rate = !matches!(record.verdict(), Verdict::Broken | Verdict::Inconclusive);
        lines.extend(record.confidence().filter(|_| has_rate));
        lines.extend(self.other_failures(record));
        for gap in record.outcome.gaps() {
            lines.push(format!("gap `{}`: {}", gap.kind, gap.detail));
            lines.push(format!("  remedy: {}", gap.remedy));
        }
        lines.extend(record.known_lines());
        if record.verdict() == Verdict::Broken {
            lines.push(
                "the set-up is at fault, and nothing is claimed about fork safety".to_owned(),
            );
        } else if !is_pass {
            lines.extend(advice::comparison(record, row));
        }
        if let Some(fake) = &record.fake_gpu {
            lines.push(cuda::FAKED.to_owned());
            lines.extend(cuda::caveats(fake));
            lines.extend(fake.blame().filter(|_| record.may_need_real_gpu()));
        }
        lines.extend(record.remedy.iter().map(|remedy| format!("remedy: {remedy}")));
        if !also.is_empty() {
            lines.push(format!("also in: {}", abridged(also.iter().map(|twin| twin.title()), 6)));
        }
        lines.extend(
            record.replay.iter().map(|replay| format!("replay: {}", text::runnable(replay))),
        );
        lines
    }

    fn other_failures(self, record: &Record) -> Vec<String> {
        const SHOWN: usize = 8;
        if record.outcome.other_failures.is_empty() && !record.outcome.other_verdicts.is_empty() {
            return vec![format!(
                "other runs gave {}",
                text::list(&record.outcome.other_verdicts, "and")
            )];
        }
        let mut lines = Vec::new();
        for (index, FailedRuns { cause, runs, finding }) in
            record.outcome.other_failures.iter().enumerate()
        {
            lines.push(format!(
                "{} gave {} with another cause:",
                text::count(*runs, "run"),
                finding.verdict
            ));
            let evidence = match self.verbose || index < SHOWN {
                true => self.evidence(&Record::of(finding)),
                false => vec![cause.clone()],
            };
            lines.extend(evidence.iter().map(|line| format!("  {line}")));
        }
        lines
    }

    /// A finding outside any case.
    pub fn diagnosis(self, record: &Record) -> String {
        let lines = self.evidence(record);
        lines.iter().map(|line| printable(line)).collect::<Vec<_>>().join("\n")
    }

    pub fn evidence(self, record: &Record) -> Vec<String> {
        let mut lines: Vec<String> = Vec::new();
        let finding = record.outcome.finding.as_ref();
        let lock = finding.and_then(|finding| finding.lock.as_ref());
        lines.extend(lock.into_iter().flat_map(|lock| self.held_lock(lock)));
        lines.extend(finding.filter(|_| record.verdict().is_finding()).map(headline));
        // The detail of an inconclusive record is that of its first gap, which has a line of its own.
        let detail =
            if record.verdict() == Verdict::Inconclusive { "" } else { &record.outcome.detail };
        let detail = detail.lines().filter(|line| !line.trim().is_empty());
        let detail = detail.take(if self.verbose { usize::MAX } else { DETAIL_LINES });
        lines.extend(detail.map(|line| text::shorten(line, 3 * WIDTH)));
        let Some(finding) = finding else {
            return lines;
        };
        let gpu_hazards = record.hazards.iter().filter(|hazard| hazard.is_gpus());
        let gpu_hazards = gpu_hazards.flat_map(|hazard| self.describe(hazard));
        if let Some((clue, stack)) = finding.cuda_clue().zip(finding.stacks.first())
            && finding.verdict == Verdict::Error
        {
            lines.extend(gpu_hazards);
            lines.extend(self.cuda_call(clue, stack));
            return lines;
        }
        if let Some(schedule) = &finding.schedule {
            lines.extend(schedule.table());
            lines.extend(schedule.conditions());
        }
        lines.extend(self.positions(&finding.positions));
        lines.extend(self.circle(finding));
        lines.extend(finding.clues.iter().map(|clue| clue.detail.clone()));
        lines.extend(self.stacks(finding));
        if let Some(owner) = &finding.lock_owner {
            lines.push(format!(
                "the lock is held by {} (thread {}), which the fork lost",
                owner.name, owner.tid
            ));
        }
        lines.extend(self.lost_threads(&finding.lost_threads));
        lines.extend(gpu_hazards);
        let output: Vec<&str> =
            finding.output.lines().filter(|line| !line.trim().is_empty()).collect();
        let hidden = if self.verbose { 0 } else { output.len().saturating_sub(OUTPUT_LINES) };
        if finding.verdict == Verdict::Error {
            lines.extend(self.hidden_origin(&finding.output, &output[hidden..]));
        }
        if !output.is_empty() {
            lines.push("the end of its output:".to_owned());
            let show = |line: &&str| format!("  | {}", text::shorten(&printable(line), WIDTH));
            lines.extend(output[hidden..].iter().map(show));
        }
        if let [_, others @ ..] = &finding.damage[..]
            && !others.is_empty()
        {
            lines.push("other damage that it fails on:".to_owned());
            lines.extend(others.iter().map(|Damage { file, damage, verdict, detail }| {
                let detail = text::shorten(detail.lines().next().unwrap_or_default(), WIDTH / 2);
                format!(
                    "  {verdict:12}  `{}` {damage}: {detail}",
                    if self.verbose { file } else { file.rsplit('/').next().unwrap_or(file) }
                )
            }));
        }
        if let Some([_, others @ ..]) = lock.map(|lock| &lock.sites[..])
            && !others.is_empty()
        {
            lines.push(format!("also at: {}", abridged(others.iter().cloned(), 6)));
        }
        lines
    }

    /// Where a Python error was raised, unless the lines of its output that are `shown` say so.
    fn hidden_origin(self, output: &str, shown: &[&str]) -> Vec<String> {
        const INNERMOST: usize = 3;
        let frames = super::traceback::origin(output);
        if frames.first().is_none_or(|(_, line)| shown.contains(line)) {
            return Vec::new();
        }
        let users = frames.iter().position(|(frame, _)| frame.is_users());
        let told =
            frames.iter().enumerate().filter(|(at, _)| *at < INNERMOST || Some(*at) == users);
        let told =
            told.map(|(_, (frame, _))| format!("  {}  {}", frame.function, self.place(frame)));
        ["its traceback leads to:".to_owned()].into_iter().chain(told).collect()
    }

    /// How a swept lock stood at the fork, and the stack of its holder.
    fn held_lock(self, lock: &SweptLock) -> Vec<String> {
        let mut lines = match lock.is_drained {
            true => vec![
                "an at-fork handler waits for the lock but frees it before the fork, so a thread may take it again".to_owned(),
                "the child was given the lock as that would leave it".to_owned(),
            ],
            false => vec!["the parent forked while another of its threads held the lock".to_owned()],
        };
        lines.extend(lock.holder.iter().flat_map(|stack| self.frames(stack, false)));
        lines
    }

    pub fn shown_stacks(self, all: &[Stack]) -> Vec<&Stack> {
        if self.verbose { all.iter().collect() } else { frames::threads(all) }
    }

    fn stacks(self, finding: &Finding) -> Vec<String> {
        let all = &finding.stacks;
        let shown = self.shown_stacks(all);
        let mut lines = Vec::new();
        for (index, stack) in shown.iter().enumerate() {
            if index > 0 || stack.tid != stack.pid {
                let whose = if stack.tid == stack.pid { "process" } else { "thread" };
                lines.push(format!("{whose} {} ({}) {}", stack.tid, stack.thread, stack.state));
            }
            lines.extend(self.frames(stack, finding.verdict == Verdict::Crash));
        }
        if shown.len() < all.len() {
            lines.push(format!(
                "(-v shows {})",
                text::count(all.len() - shown.len(), "more thread")
            ));
        }
        lines
    }

    pub fn frames(self, stack: &Stack, crashed: bool) -> Vec<String> {
        let shown =
            if self.verbose { frames::every(stack) } else { frames::telling(stack, crashed) };
        let rows = Vec::from_iter(shown.into_iter().map(|frame| self.name_and_place(frame)));
        let width = rows.iter().map(|(name, _)| name.chars().count()).max().unwrap_or(0).min(75);
        let gil = stack.holds_gil.then(|| "  (it holds the GIL)".to_owned());
        rows.iter()
            .map(|(name, place)| format!("  {name:width$}  {place}").trim_end().to_owned())
            .chain(gil)
            .collect()
    }

    fn name_and_place(self, frame: Merged) -> (String, String) {
        match frame {
            Merged::Native(frame) => {
                let name =
                    if self.verbose { frame.name() } else { text::shorten(&frame.brief(), 72) };
                (name, frame.library.clone().unwrap_or_default())
            }
            Merged::Python(frame) => {
                let source = frame.source.as_deref().unwrap_or_default();
                (frame.function.clone(), format!("{}  {source}", self.place(frame)))
            }
        }
    }

    /// A frame's file and line. The folders of installed packages and of Python's own are left out.
    pub(super) fn place(self, frame: &PythonFrame) -> String {
        let in_package = frame.file.rsplit_once("-packages/");
        let in_python = || frame.file.rsplit_once("/lib/python3")?.1.split_once('/');
        let file = in_package.or_else(in_python).filter(|_| !self.verbose);
        let line = frame.line.map_or_else(String::new, |line| format!(":{line}"));
        format!("{}{line}", file.map_or(&*frame.file, |(_, file)| file))
    }

    /// What is missing without ptrace.
    pub fn untraced(self, records: &[Record]) -> Option<String> {
        let why = records.iter().find_map(|record| record.untraced.as_ref())?;
        let (note, missing) =
            (self.warning("note"), "no stacks, and no word of which library started a thread");
        let has_passed_case = records.iter().any(|record| {
            record.start.is_some() && record.untraced.is_some() && record.verdict() == Verdict::Pass
        });
        let caches =
            format!("{note}: without ptrace, a cache outside forkcheck's directory is not seen\n");
        Some(format!("{note}: {missing}: {why}\n{}", if has_passed_case { &caches } else { "" }))
    }
}
