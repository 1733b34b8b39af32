//! The cause of a finding: one line that is the same in every run, on every machine and in any folder.
//!
//! Users store causes in `forkcheck.toml`, so a change to this text turns their known findings into news.

use std::sync::LazyLock;

use regex_lite::{Captures, Regex};

use super::finding::Finding;
use super::stack::{AGENT_FRAMES, PythonFrame, SIGNAL_FRAME, Stack, ThreadState, is_python};
use super::verdict::Verdict;
use crate::text;

/// Comes before the frame, which a run with no stacks cannot give.
const FRAME_MARK: &str = " @ ";
const MESSAGE_LIMIT: usize = 300;

impl Finding {
    /// `process, step: message @ frame`. Which process fails, and in which step, is left out where
    /// that is a matter of timing.
    pub fn cause(&self, is_racy: bool) -> String {
        let step =
            self.step.as_ref().map(|step| step.text.split(" variant ").next().unwrap_or_default());
        // Any worker may get a job, so the number after a space is dropped.
        let process = self.process.rsplit_once(' ').filter(|(_, last)| last.parse::<u32>().is_ok());
        let process = process.map_or(&*self.process, |(name, _)| name);
        let place = Vec::from_iter([process].into_iter().chain(step)).join(", ");
        let message = match stable(&self.essence) {
            message if message.is_empty() => self.verdict.to_string(),
            message => message,
        };
        let what = if is_racy { message } else { format!("{place}: {message}") };
        let frame = self.stacks.first().and_then(|stack| telling_frame(stack, self.verdict));
        let frame = frame.map(|frame| format!("{FRAME_MARK}{frame}")).unwrap_or_default();
        text::printable(&(what.replace(FRAME_MARK, " at ") + &frame))
    }
}

/// Whether two causes are one. Their frames count only if both have one.
pub fn is_same_cause(one: &str, other: &str) -> bool {
    let without_frame = |cause: &str| cause.split(FRAME_MARK).next().map(str::to_owned);
    match one.contains(FRAME_MARK) && other.contains(FRAME_MARK) {
        true => one == other,
        false => without_frame(one) == without_frame(other),
    }
}

/// A message on one line, without the paths, ids and numbers that differ between runs. A number
/// that is said to be an error's code is kept.
fn stable(message: &str) -> String {
    static VARYING: LazyLock<Regex> = LazyLock::new(|| {
        let parts = [
            r"(?P<kept>(?i:errno|error|code|status|signal)[ :=]*-?\d{1,4}\b)",
            r#"(?P<path>'[^'\n]*/[^'\n]*'|"[^"\n]*/[^"\n]*"|[^\s'"`(\[=]*/[^\s'"`,:)\]]*)"#,
            r"\btmp\w{6,}",
            r"\b[[:xdigit:]]{8}(-[[:xdigit:]]{4}){3}-[[:xdigit:]]{12}\b",
            r"\b0x[[:xdigit:]]+|\b[[:xdigit:]]{8,}\b|\w{24,}",
            r"\d+(\.\d+)*(e[-+]?\d+)?",
        ];
        Regex::new(&parts.join("|")).expect("the pattern is valid")
    });
    let masked = VARYING.replace_all(message, |found: &Captures| {
        let is_name = found[0].len() >= 24 && !found[0].contains(|c: char| c.is_ascii_digit());
        match found.name("path") {
            Some(_) => "<path>".to_owned(),
            None if is_name || found.name("kept").is_some() => found[0].to_owned(),
            None => "#".to_owned(),
        }
    });
    text::shorten(&Vec::from_iter(masked.split_whitespace()).join(" "), MESSAGE_LIMIT)
}

/// The innermost function of the subject's own code. A thread that is still running at its deadline
/// is somewhere else each time, and has none.
fn telling_frame(stack: &Stack, verdict: Verdict) -> Option<String> {
    if verdict == Verdict::Timeout && stack.state == ThreadState::Running {
        return Some("running".to_owned());
    }
    let handler = stack.native.iter().rposition(|frame| frame.is_named(SIGNAL_FRAME));
    let below_handler = stack.native[handler.map_or(0, |at| at + 1)..].iter();
    let own = below_handler
        .take_while(|frame| {
            !frame.is_named(AGENT_FRAMES) && !frame.library.as_deref().is_some_and(is_python)
        })
        .filter(|frame| !frame.is_glue() && !frame.is_python_module());
    match own.clone().find(|frame| frame.function.is_some()) {
        Some(frame) => Some(frame.brief()),
        None => own
            .filter_map(|frame| frame.library.as_deref().map(stable))
            .next()
            .or_else(|| in_python(&stack.python)),
    }
}

/// The innermost Python function outside the standard library, and what it called there.
fn in_python(frames: &[PythonFrame]) -> Option<String> {
    let frames = Vec::from_iter(frames.iter().filter(|frame| !frame.is_agents()));
    let own = frames.iter().position(|frame| !frame.is_standard())?;
    let file = frames[own].file.rsplit('/').next().unwrap_or_default();
    let called = frames[..own].last().filter(|frame| !frame.file.starts_with("<frozen"));
    let called = called.map(|frame| format!(", calling {}", frame.function)).unwrap_or_default();
    Some(format!("{} ({}){called}", frames[own].function, stable(file)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_differs_between_runs_is_masked_and_the_rest_is_kept() {
        for (message, expected) in [
            (
                "OSError: [Errno 17] File exists: '/tmp/a b/c'",
                "OSError: [Errno 17] File exists: <path>",
            ),
            ("error 6 in /x/y.pch: pid 4242, 0x7f00ab", "error 6 in <path>: pid #, #"),
            (
                "tmpab_xyzqw and 3fa85f64-5717-4562-b3fc-2c963f66afa6\n took 1.5 s",
                "# and # took # s",
            ),
            (
                "key deadbeefcafe1234: CUDA_ERROR_NOT_INITIALIZED",
                "key #: CUDA_ERROR_NOT_INITIALIZED",
            ),
        ] {
            assert_eq!(stable(message), expected);
        }
    }

    #[test]
    fn a_frame_counts_only_if_both_causes_have_one() {
        assert!(is_same_cause("child, exit: deadlock @ a", "child, exit: deadlock"));
        assert!(!is_same_cause("child, exit: deadlock @ a", "child, exit: deadlock @ b"));
        assert!(!is_same_cause("child, exit: deadlock @ a", "parent, exit: deadlock"));
    }
}
