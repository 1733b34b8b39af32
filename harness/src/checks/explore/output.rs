//! What a command must print: the lines on which its clean runs agree.

use std::collections::HashMap;
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

use regex_lite::Regex;

use crate::text;

/// A number with a unit of time, a clock's time, or a number after a word for time. A rank that is
/// held takes longer than in any clean run, however well those agree.
static TIME: LazyLock<Regex> = LazyLock::new(|| {
    let number = r"\d+(\.\d+)?(e[-+]?\d+)?";
    let unit = r"[nuµm]?s|secs?|seconds?|min|minutes?|\w*/s|s/it";
    let word = r"time|elapsed|took|duration|latency";
    let pattern =
        format!(r"(?i)\b{number} ?({unit})\b|\b\d+(:\d\d)+(\.\d+)?|({word})\W{{1,3}}{number}");
    Regex::new(&pattern).expect("the pattern is valid")
});

/// The lines of some output, with `…` for each time.
pub fn lines(stdout: &str) -> impl Iterator<Item = String> {
    stdout.lines().map(|line| TIME.replace_all(line, "…").into_owned())
}

fn counts(lines: &[String]) -> HashMap<&str, usize> {
    let mut counts = HashMap::new();
    lines.iter().for_each(|line| *counts.entry(line.as_str()).or_default() += 1);
    counts
}

#[derive(Default)]
struct Agreed {
    /// `None` before the first clean run.
    lines: Option<Vec<String>>,
    /// Clean runs have printed other lines too.
    allows_more: bool,
    is_in_order: bool,
}

/// It learns from every clean run, also from those that are made after a difference was seen.
#[derive(Default)]
pub struct ExpectedOutput {
    agreed: Mutex<Agreed>,
    /// Several threads or processes print, so lines may come in any order, and even in the middle of each other.
    has_several_writers: bool,
}

impl ExpectedOutput {
    pub fn new(is_in_order: bool) -> ExpectedOutput {
        let agreed = Mutex::new(Agreed { is_in_order, ..Agreed::default() });
        ExpectedOutput { agreed, has_several_writers: !is_in_order }
    }

    fn agreed(&self) -> MutexGuard<'_, Agreed> {
        self.agreed.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn learn(&self, stdout: &str) {
        let (printed, agreed) = (Vec::from_iter(lines(stdout)), &mut *self.agreed());
        let known = agreed.lines.take().unwrap_or_else(|| printed.clone());
        let (old, new) = (counts(&known), counts(&printed));
        agreed.allows_more |= old != new;
        agreed.is_in_order &= known == printed;
        let is_steady = |line: &&String| old.get(line.as_str()) == new.get(line.as_str());
        agreed.lines = Some(known.iter().filter(is_steady).cloned().collect());
    }

    pub fn is_empty(&self) -> bool {
        self.agreed().lines.as_ref().is_none_or(Vec::is_empty)
    }

    /// How some output differs, as a sentence.
    pub fn difference(&self, stdout: &str) -> Option<String> {
        let (printed, agreed) = (Vec::from_iter(lines(stdout)), self.agreed());
        let right = agreed.lines.as_deref().unwrap_or_default();
        let (got, due) = (counts(&printed), counts(right));
        let (got, right) = if agreed.is_in_order {
            let pair = |index: usize| (printed.get(index), right.get(index));
            (0..printed.len().max(right.len())).map(pair).find(|(got, right)| got != right)?
        } else if self.is_only_mixed(&printed, right, agreed.allows_more) {
            return None;
        } else {
            let missing = right.iter().find(|it| got.get(it.as_str()) < due.get(it.as_str()));
            if agreed.allows_more {
                let missing = missing.filter(|it| !got.contains_key(it.as_str()))?;
                return Some(format!("it did not print {}, as clean runs do", show(Some(missing))));
            }
            let extra = printed.iter().find(|it| got.get(it.as_str()) > due.get(it.as_str()));
            Some((extra, missing)).filter(|pair| *pair != (None, None))?
        };
        Some(format!("it printed {}, where clean runs print {}", show(got), show(right)))
    }

    /// Whether the right lines were printed, but not each on a line of its own.
    fn is_only_mixed(&self, printed: &[String], right: &[String], allows_more: bool) -> bool {
        let (all, blank) =
            (printed.concat(), |lines: &[String]| lines.iter().filter(|it| it.is_empty()).count());
        // Python writes a line's end apart from its text, so two mixed lines leave an empty one.
        self.has_several_writers
            && blank(printed) > blank(right)
            && (allows_more || all.len() == right.concat().len())
            && right.iter().all(|line| all.contains(line.as_str()))
    }
}

fn show(line: Option<&String>) -> String {
    line.map_or("nothing".to_owned(), |line| format!("`{}`", text::shorten(line, 120)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn differs(clean: &[&str], is_in_order: bool, stdout: &str) -> bool {
        let expected = ExpectedOutput::new(is_in_order);
        clean.iter().for_each(|stdout| expected.learn(stdout));
        expected.difference(stdout).is_some()
    }

    #[test]
    fn times_are_no_results() {
        for (clean, held) in [
            ("42 in 0.1 s", "42 in 12.5 s"),
            ("took 0.0", "took 3.2"),
            ("[00:00<00:00, 90.1it/s] 42", "[00:07<00:00, 2.5it/s] 42"),
            ("step_time=1e-3 sum=42", "step_time=0.25 sum=42"),
        ] {
            assert!(!differs(&[clean, clean], true, held), "{held}");
        }
        assert!(differs(&["42 in 0.1 s"], true, "41 in 0.1 s"));
        assert!(differs(&["4 sums"], true, "3 sums"));
    }

    #[test]
    fn only_the_lines_of_every_clean_run_are_due() {
        let clean = ["loss 0.31\n42\nhit\n", "loss 0.29\n42\nhit\nhit\n"];
        assert!(!differs(&clean, true, "loss 0.5\n42\n"));
        assert!(differs(&clean, true, "loss 0.31\n\nhit\n"));
    }

    #[test]
    fn several_writers_may_mix_their_lines() {
        assert!(differs(&["a\nb\n"], true, "b\na\n"));
        assert!(!differs(&["a\nb\n"], false, "b\na\n"));
        assert!(!differs(&["42\n42\n"], false, "4242\n\n"));
        assert!(differs(&["42\n42\n"], false, "\n42\n"));
    }
}
