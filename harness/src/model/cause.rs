//! The cause of a finding: one line that is the same in every run, on every machine and in any folder.
//!
//! Users store causes in `forkcheck.toml`, so a change to this text turns their known findings into news.

use std::sync::LazyLock;

use regex_lite::{Captures, Regex};
use sha2::{Digest, Sha256};

use super::finding::Finding;
use super::stack::{AGENT_FRAMES, PythonFrame, SIGNAL_FRAME, Stack, ThreadState, is_python};
use super::verdict::Verdict;
use crate::text;

/// Comes before the frame, which a run with no stacks cannot give.
const FRAME_MARK: &str = " @ ";
/// The verb of the steps that race.
const RACE: &str = "race";
const MESSAGE_LIMIT: usize = 300;

impl Finding {
    /// `process, step: message @ frame`.
    pub fn cause(&self) -> String {
        // Timing decides which variant is under way, and which process loses a race.
        let step = self.step.as_ref().map(|step| match &step.kernel {
            Some(kernel) => format!("{} {kernel}", step.verb),
            None => step.text.clone(),
        });
        let process = match &self.step {
            Some(step) if step.verb == RACE => "a racer",
            _ => self.role.as_ref().unwrap_or(&self.process),
        };
        let place = Vec::from_iter([process].into_iter().chain(step.as_deref())).join(", ");
        let message = match stable(
            &[&*self.essence].into_iter().chain(self.last_words()).collect::<Vec<_>>().join(": "),
        ) {
            message if message.is_empty() => self.verdict.to_string(),
            message => message,
        };
        // The first thread may only be waiting for the agent's second one.
        let mut threads =
            self.stacks.iter().enumerate().filter(|(index, stack)| *index == 0 || is_agents(stack));
        let frame = threads.find_map(|(_, stack)| telling_frame(stack, self.verdict));
        let frame = frame.map(|frame| format!("{FRAME_MARK}{frame}")).unwrap_or_default();
        text::printable(&(format!("{place}: {message}").replace(FRAME_MARK, " at ") + &frame))
    }

    /// The reason that a crashed process gave at the end of its output.
    fn last_words(&self) -> Option<&str> {
        const REASONS: [&str; 6] =
            ["ERROR:", "Assertion", "what():", "free()", "corrupt", "malloc()"];
        let lines = self.output.lines().rev().take(3);
        lines
            .filter(|_| self.verdict == Verdict::Crash)
            .find(|line| REASONS.iter().any(|reason| line.contains(reason)))
    }
}

fn is_agents(stack: &Stack) -> bool {
    stack.python.iter().any(PythonFrame::is_agents)
        || stack.native.iter().any(|frame| frame.is_named(AGENT_FRAMES))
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
            r"(?P<kept>(?i:errno|error|code|status|signal|failed with|returned)[ :=]*-?\d{1,4}\b)",
            r#"(?P<path>\B'[^'\n]*/[^'\n]*'|"[^"\n]*/[^"\n]*"|[^\s'"`(\[=]*/[^\s'"`,:)\]]*)"#,
            r"\b[[:xdigit:]]{8}(-[[:xdigit:]]{4}){3}-[[:xdigit:]]{12}\b",
            // Temporary names, as Python's `tempfile` makes them, and addresses.
            r"\btmp\w{6,}|\b\w{9,}\.[a-z]{1,5}\b|\b0x[[:xdigit:]]+",
            r"(?P<word>\w{8,})",
            r"\d+(\.\d+)*(e[-+]?\d+)?",
        ];
        Regex::new(&parts.join("|")).expect("the pattern is valid")
    });
    let masked = VARYING.replace_all(message, |found: &Captures| {
        let is_word =
            found.name("word").is_some() && !found[0].contains(|c: char| c.is_ascii_digit());
        match found.name("path") {
            Some(_) => "<path>".to_owned(),
            None if is_word || found.name("kept").is_some() => found[0].to_owned(),
            None => "#".to_owned(),
        }
    });
    let whole = Vec::from_iter(masked.split_whitespace()).join(" ");
    match text::shorten(&whole, MESSAGE_LIMIT) {
        short if short == whole => whole,
        short => format!("{short} {:.8}", format!("{:x}", Sha256::digest(&whole))),
    }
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
            .filter_map(|frame| frame.library.as_deref().map(stem))
            .next()
            .or_else(|| in_python(&stack.python)),
    }
}

/// A file's name without its version, its build's hash or its ending. A generated name is masked.
fn stem(file: &str) -> String {
    stable(file.split(['.', '-']).next().unwrap_or(file))
}

/// The innermost Python function outside the standard library, and what it called there.
fn in_python(frames: &[PythonFrame]) -> Option<String> {
    let frames = Vec::from_iter(frames.iter().filter(|frame| !frame.is_agents()));
    let own = frames.iter().position(|frame| !frame.is_standard())?;
    let file = frames[own].file.rsplit('/').next().unwrap_or_default();
    let called = frames[..own].last().filter(|frame| !frame.file.starts_with("<frozen"));
    let called = called.map(|frame| format!(", calling {}", frame.function)).unwrap_or_default();
    Some(format!("{} ({}){called}", frames[own].function, stem(file)))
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
            ("can't open /x/y: it isn't there", "can't open <path>: it isn't there"),
            ("kernel_jiqryspb.cu, jit_0d3fe2ab", "#, #"),
            (
                "key deadbeefcafe1234: CUDA_ERROR_NOT_INITIALIZED",
                "key #: CUDA_ERROR_NOT_INITIALIZED",
            ),
        ] {
            assert_eq!(stable(message), expected);
        }
    }

    #[test]
    fn long_messages_still_differ_at_their_ends() {
        let long = |end: &str| stable(&format!("{}{end}", "a word ".repeat(100)));
        assert_ne!(long("one"), long("other"));
    }

    #[test]
    fn a_frame_counts_only_if_both_causes_have_one() {
        assert!(is_same_cause("child, exit: deadlock @ a", "child, exit: deadlock"));
        assert!(!is_same_cause("child, exit: deadlock @ a", "child, exit: deadlock @ b"));
        assert!(!is_same_cause("child, exit: deadlock @ a", "parent, exit: deadlock"));
    }
}
