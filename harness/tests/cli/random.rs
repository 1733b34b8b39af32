//! Random valid cases: none fails on a sound subject, and none passes over a planted fault.

use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;

use crate::project::{Project, fixture};

crate::tests! {
    twenty_cases_on_a_sound_subject: "python3", "speed";
    sixty_cases_with_a_planted_fault: "python3", "speed";
    ten_thousand_cases: "python3", "time";
}

const BATCH: usize = 20;
const VERBS: [&str; 30] = [
    "compile",
    "compile",
    "run",
    "check",
    "start",
    "start",
    "start",
    "fork",
    "release",
    "collector-on",
    "delete-cache",
    "exit",
    "exit-now",
    "kill",
    "keep-compiling",
    "stop-compiling",
    "race",
    "kill-while-writing",
    "delete-while-writing",
    "damage-cache",
    "start-pool",
    "submit",
    "kill-worker",
    "collect",
    "hot-swap",
    "call",
    "await-swap",
    "save",
    "load",
    "rebuild",
];
/// The verbs that compile in the step's own process, and those that have a new process compile.
const COMPILES: [&str; 7] = [
    "compile",
    "keep-compiling",
    "race",
    "kill-while-writing",
    "delete-while-writing",
    "hot-swap",
    "rebuild",
];
const DELEGATES: [&str; 3] = ["submit", "hot-swap", "damage-cache"];

#[derive(Clone, Debug, Default)]
struct Process {
    name: String,
    held: Vec<String>,
    swaps: Vec<String>,
    has_pool: bool,
    has_jobs: bool,
    has_thread: bool,
}

/// A case that is being written. It takes only the steps that the manual allows.
#[derive(Debug, Default)]
struct Draft {
    living: Vec<Process>,
    saved: Vec<String>,
    steps: Vec<String>,
    /// Under the start `fork`, a forked process compiles `dot`.
    meets_fault: bool,
}

impl Draft {
    /// `choice` picks the operand. Returns `None` if the step is not allowed here.
    fn add(&mut self, verb: &str, process: usize, choice: usize) -> Option<()> {
        let index = process.checked_rem(self.living.len())?;
        let (child, process) = (format!("child{}", self.steps.len()), &mut self.living[index]);
        let pick = |all: &[String]| all.get(choice.checked_rem(all.len())?).cloned();
        let new = format!("{} variant {}", ["sub", "dot"][choice % 2], choice / 2 % 2);
        let operand = match verb {
            "run" | "check" | "save" => pick(&process.held)?,
            "load" | "rebuild" => pick(&self.saved)?,
            "submit" | "hot-swap" | "await-swap" if !process.has_pool => return None,
            "start-pool" if process.has_pool => return None,
            "kill-worker" | "collect" if !process.has_jobs => return None,
            "keep-compiling" | "release" | "exit" if process.has_thread => return None,
            "stop-compiling" if !process.has_thread => return None,
            "call" | "await-swap" => pick(&process.swaps)?,
            "start" | "fork" => child.clone(),
            "start-pool" => (1 + choice % 2).to_string(),
            _ if COMPILES.contains(&verb) || DELEGATES.contains(&verb) => new,
            _ => String::new(),
        };
        let is_forked =
            DELEGATES.contains(&verb) || COMPILES.contains(&verb) && process.name != "parent";
        self.meets_fault |= is_forked && operand.starts_with("dot");
        self.steps.push(format!("{}: {verb} {operand}", process.name));
        match verb {
            "compile" | "race" | "delete-while-writing" | "load" | "rebuild" => {
                process.held.push(operand)
            }
            "hot-swap" => process.swaps.push(operand),
            "save" => self.saved.push(operand),
            "release" => (process.held, process.swaps) = Default::default(),
            "start-pool" => process.has_pool = true,
            "submit" | "collect" => process.has_jobs = verb == "submit",
            "keep-compiling" | "stop-compiling" => process.has_thread = verb == "keep-compiling",
            "exit" | "exit-now" | "kill" | "kill-while-writing" => _ = self.living.remove(index),
            "start" | "fork" => {
                let Process { held, swaps, .. } = process.clone();
                self.living.push(Process { name: child, held, swaps, ..Process::default() });
            }
            _ => {}
        }
        Some(())
    }
}

fn drafts() -> impl Strategy<Value = Draft> {
    let step = (prop::sample::select(&VERBS[..]), 0..60usize, 0..60usize);
    let write = |steps: Vec<_>| {
        let parent = Process { name: "parent".to_owned(), ..Process::default() };
        let mut draft = Draft { living: vec![parent], ..Draft::default() };
        // Half of the cases have a pool from the start, or few would get as far as its verbs.
        let pool = Some(("start-pool", 0, steps.len() / 2)).filter(|_| steps.len() % 2 == 0);
        for (verb, process, choice) in pool.into_iter().chain(steps) {
            draft.add(verb, process, choice);
        }
        for process in 0..draft.living.len() {
            draft.add("collect", process, 0);
            draft.add("stop-compiling", process, 0);
        }
        draft
    };
    prop::collection::vec(step, 4..24)
        .prop_map(write)
        .prop_filter("no step", |draft| !draft.steps.is_empty())
}

/// Runs batches of cases, each batch with the next of `faults` and the next start.
fn run_batches(cases: usize, faults: &[&str]) {
    let mut runner = TestRunner::deterministic();
    let (mut wrong, mut telling) = (Vec::new(), 0);
    for batch in 0..cases / BATCH {
        let (project, fault) = (Project::new(), faults[batch % faults.len()]);
        let drafts =
            Vec::from_iter((0..BATCH).map(|_| drafts().new_tree(&mut runner).unwrap().current()));
        for (number, draft) in drafts.iter().enumerate() {
            project.case(&format!("cases/{number:03}"), &draft.steps.join("; "));
        }
        let start =
            if fault == "none" { ["fork", "spawn", "forkserver"][batch % 3] } else { "fork" };
        let subject = format!("{},fault={fault}", fixture("sound.py"));
        let ran =
            project.run(&format!("cases -s {subject} --start {start} --repeat 1 --seed {batch}"));
        let results =
            ran.omits("panicked").json["results"].as_array().unwrap_or_else(|| panic!("{ran:?}"));
        assert_eq!(results.len(), BATCH);
        for (draft, result) in drafts.iter().zip(results) {
            let expected: &[&str] = match fault {
                _ if fault == "none" || !draft.meets_fault => &["pass"],
                "raise" => &["error"],
                "abort" => &["crash"],
                _ => &["deadlock", "timeout"],
            };
            match result["verdict"].as_str().unwrap() {
                "skipped" => {}
                verdict if expected.contains(&verdict) => telling += 1,
                verdict => wrong.push(format!(
                    "{verdict} under {start}, fault={fault}: {}\n  {:?}",
                    result["detail"], draft.steps
                )),
            }
        }
    }
    assert!(wrong.is_empty(), "{} of {cases} cases:\n{}", wrong.len(), wrong.join("\n"));
    assert!(telling > cases / 2, "only {telling} of {cases} cases were not skipped");
    println!("{cases} cases: {telling} as expected, and the rest skipped");
}

fn twenty_cases_on_a_sound_subject() {
    run_batches(20, &["none"]);
}

fn sixty_cases_with_a_planted_fault() {
    run_batches(60, &["raise", "abort", "park"]);
}

fn ten_thousand_cases() {
    run_batches(10_000, &["none", "raise", "none", "abort", "none", "none", "park"]);
}
