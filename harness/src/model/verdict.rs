//! The two words that every result carries: how the child started, and how the case ended.

use std::fmt;

use serde::{Deserialize, Serialize};

/// How a child comes to be.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Start {
    /// A copy of its parent, with the parent's memory and only one of its threads.
    Fork,
    /// A new program.
    Spawn,
    /// A copy of a process that has compiled nothing. In a case, that process has imported a Python
    /// subject, as Python's own forkserver has. In a [`Pool`](crate::Pool), it has loaded no subject.
    Forkserver,
}

impl Start {
    pub(crate) const ALL: [Start; 3] = [Start::Fork, Start::Spawn, Start::Forkserver];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Start::Fork => "fork",
            Start::Spawn => "spawn",
            Start::Forkserver => "forkserver",
        }
    }

    /// Reads a start's name in any letter case. The error is a hint for the user.
    pub(crate) fn parse(text: &str) -> Result<Start, String> {
        let text = text.trim().to_lowercase();
        let found = Start::ALL.into_iter().find(|start| start.name() == text);
        found.ok_or_else(|| crate::text::suggest(&text, Start::ALL.map(Start::name)))
    }
}

impl fmt::Display for Start {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// How one case ended, for one subject and one start.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Verdict {
    /// Every step reported success, and every process ended as told.
    Pass,
    /// A process was proved unable to wake without an outside signal.
    Deadlock,
    /// A step passed its deadline.
    Timeout,
    /// A process was ended by a signal.
    Crash,
    /// A step failed, or a process left early, even with status 0.
    Error,
    /// A result differs from the reference.
    WrongResult,
    /// A process that the subject started outlived its owner by 2 s.
    Leak,
    /// Something that the case needs is absent. This is not a pass.
    Skipped,
    /// The control failed, so nothing is claimed about fork safety.
    Broken,
    /// A cache that should have had a kernel did not, and does not recover.
    CacheMiss,
    /// Nothing failed, but the check could not see, or did not try, something that it must.
    Inconclusive,
}

impl Verdict {
    /// Reads the verdict of a known finding or gap, in any letter case. The error is a hint for the user.
    pub(crate) fn parse_known(text: &str) -> Result<Verdict, String> {
        use Verdict::*;
        let all = [Deadlock, Timeout, Crash, Error, WrongResult, Leak, CacheMiss, Inconclusive];
        let text = text.trim().to_lowercase();
        let found = all.into_iter().find(|verdict| verdict.to_string() == text);
        found.ok_or_else(|| crate::text::suggest(&text, all.map(|verdict| verdict.to_string())))
    }

    /// Orders findings by the harm that they do. A wrong result is the worst, as no one is told.
    pub(crate) fn gravity(self) -> u8 {
        match self {
            Verdict::Pass | Verdict::Skipped | Verdict::Broken | Verdict::Inconclusive => 0,
            Verdict::Leak | Verdict::CacheMiss => 1,
            Verdict::Error => 2,
            Verdict::Timeout => 3,
            Verdict::Deadlock => 4,
            Verdict::Crash => 5,
            Verdict::WrongResult => 6,
        }
    }

    /// Whether this is a fault of the subject, as opposed to a pass or the want of an answer.
    pub(crate) fn is_finding(self) -> bool {
        !matches!(self, Verdict::Pass | Verdict::Skipped | Verdict::Broken | Verdict::Inconclusive)
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Verdict::Pass => "pass",
            Verdict::Deadlock => "deadlock",
            Verdict::Timeout => "timeout",
            Verdict::Crash => "crash",
            Verdict::Error => "error",
            Verdict::WrongResult => "wrong-result",
            Verdict::Leak => "leak",
            Verdict::CacheMiss => "cache-miss",
            Verdict::Skipped => "skipped",
            Verdict::Broken => "broken",
            Verdict::Inconclusive => "inconclusive",
        })
    }
}
