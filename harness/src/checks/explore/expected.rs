//! What a rank must give: all that the clean runs agree on.

use std::collections::{BTreeMap, BTreeSet};

use super::job::{Answer, RankEnd};
use super::output::ExpectedOutput;
use crate::model::{Finding, StepRef, Verdict, result};
use crate::sys::Status;
use crate::text;

/// The cause of a command's wrong result.
pub const OUTPUT_DIFFERS: &str = "the output differs";

const WARNING_WORDS: [&str; 9] =
    ["warn", "traceback", "error", "exception", "fail", "cannot", "can't", "could not", "corrupt"];

#[derive(Default)]
pub struct Expected {
    answers: BTreeMap<u32, Answer>,
    status: Option<Status>,
    pub output: ExpectedOutput,
    warnings: BTreeSet<String>,
}

fn warnings(end: &RankEnd) -> impl DoubleEndedIterator<Item = &str> {
    let is_warning =
        |line: &&str| WARNING_WORDS.iter().any(|word| line.to_lowercase().contains(word));
    // An indented line is the source that a traceback or a warning quotes.
    end.messages.lines().filter(|line| !line.starts_with(' ')).filter(is_warning)
}

impl Expected {
    /// Each clean run comes with the variants that it compiled. The error says how they differ.
    pub fn learn(runs: &[(&[u32], &RankEnd)], prints_in_order: bool) -> Result<Expected, String> {
        let Some((_, first)) = runs.first() else { return Ok(Expected::default()) };
        let output = ExpectedOutput::new(prints_in_order);
        let mut expected = Expected { status: first.status, output, ..Expected::default() };
        for (variants, end) in runs {
            if let Some((one, other)) =
                first.status.zip(end.status).filter(|(one, other)| one != other)
            {
                let words = text::last_words(&end.messages).or(text::last_words(&first.messages));
                let words = words.map(|words| format!(": {words}")).unwrap_or_default();
                return Err(format!("one {one}, and another {other}{words}"));
            }
            expected.output.learn(&end.stdout);
            expected.warnings.extend(warnings(end).map(text::gist));
            for (variant, answer) in variants.iter().zip(&end.answers) {
                let known = expected.answers.entry(*variant).or_insert_with(|| answer.clone());
                if known.result != answer.result {
                    return Err(result::difference(
                        answer.result.as_deref(),
                        known.result.as_deref(),
                    ));
                }
                known.binary.take_if(|binary| Some(&*binary) != answer.binary.as_ref());
            }
        }
        Ok(expected)
    }

    pub fn has_binaries(&self) -> bool {
        self.answers.values().any(|answer| answer.binary.is_some())
    }

    /// What a reader must know of the checks, if they are weak.
    pub fn weakness(&self) -> Option<String> {
        let has_results = self.answers.values().any(|answer| answer.result.is_some());
        Some(match self.status {
            None if has_results || self.has_binaries() => return None,
            None => "results were not checked: the subject gives no result and no steady binary"
                .to_owned(),
            Some(status @ Status::Exited(1..)) => {
                format!("the command {status} in its clean runs too")
            }
            Some(_) if self.output.is_empty() => {
                "only the exit status was checked: clean runs have no line of output in common"
                    .to_owned()
            }
            Some(_) => return None,
        })
    }

    pub fn is_usual_end(&self, end: &RankEnd) -> bool {
        end.failure.is_none() && end.status == self.status
    }

    /// What is wrong with how a rank ended.
    pub fn judge(&self, end: &RankEnd, variants: &[u32], name: &str) -> Option<Finding> {
        if end.was_killed || end.failure.is_some() {
            return end.failure.clone();
        }
        let finding = |verdict, essence: &str, detail| Finding {
            essence: essence.to_owned(),
            output: end.messages.clone(),
            ..Finding::new(verdict, name, detail)
        };
        if let Some(status) = end.status.filter(|_| end.status != self.status) {
            let words = text::last_words(&end.messages).map(|words| format!(": {words}"));
            let detail = format!("it {status}{}", words.unwrap_or_default());
            return Some(finding(Verdict::Error, &detail, detail.clone()));
        }
        if let Some(detail) = self.output.difference(&end.stdout) {
            return Some(finding(Verdict::WrongResult, OUTPUT_DIFFERS, detail));
        }
        variants.iter().zip(&end.answers).find_map(|(variant, answer)| {
            let known = self.answers.get(variant)?;
            let (essence, detail) = if known.result != answer.result {
                (
                    "the result differs",
                    result::difference(answer.result.as_deref(), known.result.as_deref()),
                )
            } else if known.binary.is_some() && known.binary != answer.binary {
                (
                    "the binary differs",
                    "its binary differs from the one that clean runs agree on".to_owned(),
                )
            } else {
                return None;
            };
            let step = Some(StepRef::implicit(name, "compile"));
            Some(Finding { step, ..finding(Verdict::WrongResult, essence, detail) })
        })
    }

    /// The last warning that no clean run gave.
    pub fn new_warning<'a>(&self, end: &'a RankEnd) -> Option<&'a str> {
        warnings(end).rfind(|line| !self.warnings.contains(&text::gist(line)))
    }
}
