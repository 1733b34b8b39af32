//! What a faked GPU has refused or made up, after which a program's failure proves nothing.

use std::collections::HashSet;

use nix::unistd::Pid;

use crate::model::{Gap, GapKind, PythonFrame, Stack};
use crate::report::Style;

const REFUSED: GapKind =
    GapKind { name: "refused-call", remedy: "check this part of the program on a real GPU" };
const MADE_UP: GapKind = GapKind {
    name: "made-up-value",
    remedy: "leave out what depends on computed values, or check this part on a real GPU",
};

#[derive(Default)]
pub struct Doubts {
    /// The first refusal that may have sent the program down another path, even if it then succeeds.
    refusal: Option<Gap>,
    /// The latest refusal or made-up value.
    latest: Option<Gap>,
    /// How many there have been, and the processes that have had any.
    pub count: usize,
    pub processes: HashSet<Pid>,
    pub has_made_up: bool,
}

fn place(stack: &Stack) -> String {
    Style::default().whereabouts(None, Some(stack))
}

impl Doubts {
    pub(super) fn note_refusal(&mut self, pid: Pid, what: &str, stack: Option<&Stack>) {
        let is_in =
            |library| stack.is_some_and(|it| it.native.iter().any(|frame| frame.is_in(library)));
        // NVIDIA's compilers only do without their cache.
        if is_in("libnvrtc") || is_in("libnvJitLink") {
            return;
        }
        let what = match what {
            "cuGetExportTable" => {
                "cuGetExportTable, which a library with its own copy of the runtime needs,"
            }
            other => other,
        };
        let gap = REFUSED
            .gap(format!("the faked GPU refused {what}{}", stack.map(place).unwrap_or_default()));
        // Many real devices refuse some of NVML's questions.
        if !what.starts_with("nvml") {
            self.refusal.get_or_insert(gap.clone());
        }
        self.note(pid, gap);
    }

    pub(super) fn note_made_up(&mut self, pid: Pid, stack: Option<&Stack>) {
        // A tuner only picks one of several kernels by the times that it reads.
        let is_tuner = |frame: &PythonFrame| {
            ["/triton/runtime/autotuner.py", "/torch/_inductor/runtime/benchmarking.py"]
                .iter()
                .any(|it| frame.file.ends_with(it))
        };
        if !stack.is_some_and(|it| it.python.iter().any(is_tuner)) {
            let place = stack.map(place).unwrap_or_default();
            self.note(
                pid,
                MADE_UP.gap(format!(
                    "it failed after it read a value that the faked GPU made up{place}"
                )),
            );
            self.has_made_up = true;
        }
    }

    fn note(&mut self, pid: Pid, gap: Gap) {
        self.latest = Some(gap);
        self.count += 1;
        self.processes.insert(pid);
    }

    /// The gap of a run that has ended so. A refusal comes first, as what follows it may be its effect.
    pub fn gap(&self, has_failed: bool) -> Option<Gap> {
        self.refusal.clone().or(self.latest.clone().filter(|_| has_failed))
    }
}

/// After a refusal, a program may have left out the very part that a check is for.
pub fn is_refusal(gap: &Gap) -> bool {
    gap.kind == REFUSED.name
}
