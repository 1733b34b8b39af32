//! The short phrases that every form of report uses for a record.

use super::frames;
use crate::model::{ClueKind, Finding, KnownFinding, Observation, Record, Standing, Verdict};

impl Record {
    /// The finding on one line.
    pub fn gist(&self) -> String {
        let detail = self.outcome.detail.lines().next().unwrap_or_default();
        let Some(finding) = self.outcome.finding.as_ref().filter(|_| self.verdict().is_finding())
        else {
            return detail.to_owned();
        };
        let frames = finding
            .stacks
            .first()
            .map(|stack| frames::native(stack, self.verdict() == Verdict::Crash));
        let own =
            frames.into_iter().flatten().find(|frame| !frame.is_glue() && frame.function.is_some());
        match own.filter(|_| self.verdict() == Verdict::Deadlock) {
            Some(frame) => format!("{}, in {}", headline(finding), frame.brief()),
            None => format!("{}: {detail}", headline(finding)),
        }
    }

    /// `case (start)`.
    pub fn title(&self) -> String {
        match self.start {
            Some(start) => format!("{} ({start})", self.case),
            None => self.case.clone(),
        }
    }

    /// The record's verdict, and how that stands against what was known.
    pub fn cell(&self) -> String {
        match self.standing() {
            Standing::Known => format!("{} (known)", self.verdict()),
            Standing::UnexpectedPass => "unexpected pass".to_owned(),
            Standing::Inconclusive => Verdict::Inconclusive.to_string(),
            _ => self.verdict().to_string(),
        }
    }

    pub(super) fn known_lines(&self) -> Vec<String> {
        let failures = self.outcome.entries();
        // The reason of an entry for another cause would be taken for that of this finding.
        let is_for_another_cause = |known: &&KnownFinding| {
            !self.shows(known) && failures.iter().any(|(verdict, _)| *verdict == known.verdict)
        };
        let entries = self.known.iter().filter(|known| !is_for_another_cause(known));
        let describe =
            |known: &KnownFinding| format!("known as {}: {}", known.verdict, known.reason);
        let mut lines = Vec::from_iter(entries.map(describe));
        let is_news = |failure: &(Verdict, Option<&str>)| {
            self.known.iter().any(|known| known.verdict == failure.0)
                && !self.known.iter().any(|known| known.covers(*failure))
        };
        for (verdict, cause) in failures.into_iter().filter(is_news) {
            lines.push(format!(
                "not the known {verdict}, as its cause is new: {}",
                cause.unwrap_or_default()
            ));
        }
        if self.standing() == Standing::UnexpectedPass {
            lines.push(
                "if the fault is fixed, remove its entry; `forkcheck run --accept` does".to_owned(),
            );
        }
        lines
    }
}

pub fn headline(finding: &Finding) -> String {
    let what = match finding.verdict {
        Verdict::Deadlock => "stopped for good",
        _ if matches!(finding.observation, Some(Observation::NoProgress)) => "makes no progress",
        _ if matches!(finding.observation, Some(Observation::Interrupted)) => "was interrupted",
        Verdict::Timeout if finding.goes_on => "seems to hang",
        Verdict::Timeout => "ran out of time",
        Verdict::Crash => "crashed",
        Verdict::WrongResult => "got a wrong result",
        Verdict::CacheMiss => "missed the cache",
        Verdict::Leak if matches!(finding.observation, Some(Observation::Grows)) => "kept growing",
        Verdict::Leak if finding.step.is_some() => "left behind what it started",
        Verdict::Leak => "was left behind",
        _ if finding.cuda_clue().is_some_and(|clue| clue.kind == ClueKind::CudaInit) => {
            "initialised CUDA"
        }
        _ => "failed",
    };
    let process = &finding.process;
    match &finding.step {
        Some(place) if place.process == *process => format!("{process} {what} in {place}"),
        Some(place) => format!("{process} {what} during {}'s {place}", place.process),
        None => format!("{process} {what}"),
    }
}
