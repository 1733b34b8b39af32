//! A `Suite` fails when it should. Each test starts this program again as a suite of its own.

#[path = "../src/front/suite/arguments.rs"]
mod arguments;
use std::process::{Command, ExitCode};

use forkcheck::{Failure, Kernel, Options, Start, Subject, Suite, Value, Verdict};
use libtest_mimic::Trial;

const SCENE: &str = "FORKCHECK_TEST_SCENE";
const CASE: &str = "compile-after-parent";

/// A planted fault that shows only in a forked process.
struct Planted(u32, String);

impl Subject for Planted {
    type Artifact = bool;

    fn new(options: &Options) -> Result<Self, Failure> {
        Ok(Planted(std::process::id(), options.get("fault").unwrap_or_default().to_owned()))
    }

    fn compile(&self, _: &Kernel) -> Result<bool, Failure> {
        let forked = self.0 != std::process::id();
        match self.1.as_str() {
            "panic" if forked => panic!("planted"),
            "thread" => {
                drop(std::thread::spawn(|| std::thread::sleep(std::time::Duration::from_secs(120))))
            }
            _ => {}
        }
        Ok(forked && self.1 == "wrong")
    }

    fn run(&self, wrong: &bool) -> Result<Option<Value>, Failure> {
        Ok(Some((*wrong).into()))
    }
}

fn suite(scene: &str) -> Suite {
    let suite = Suite::new().register::<Planted>("p").case(CASE);
    let known = |suite: Suite, subject, verdict| {
        suite.subject(subject).expect(subject, CASE, Start::Fork, verdict)
    };
    match scene {
        "a_finding_fails" => suite.subject("p,fault=wrong"),
        "a_known_finding_passes" => known(suite, "p,fault=panic", Verdict::Error),
        "another_verdict_fails" => known(suite, "p,fault=panic", Verdict::Deadlock),
        "an_unexpected_pass_fails" => known(suite, "p", Verdict::Deadlock),
        "an_expectation_of_no_test_is_refused" => {
            suite.expect("q", CASE, Start::Fork, Verdict::Error)
        }
        "denied_hazards_fail" => suite.subject("p,fault=thread").deny_hazards(),
        "an_adapter_is_asked_what_it_can_do" => Suite::new()
            .case("hot-swap")
            .case("writer-killed")
            .subject("tests/fixtures/indirect.py")
            .subject("tests/fixtures/faulty.py"),
        "several_filters_select" => suite,
        "a_projects_commands_are_tests" => Suite::new().register::<Planted>("p"),
        "cases_that_need_dump_are_ignored" => suite.case("hot-swap"),
        _ => suite.subject("triton,python=/bin/false"),
    }
}

fn main() -> ExitCode {
    if let Ok(scene) = std::env::var(SCENE) {
        return suite(&scene).main();
    }
    let scenes = [
        ("a_finding_fails", "", 101, "expected pass, got wrong-result"),
        ("a_known_finding_passes", "", 0, "3 passed"),
        ("another_verdict_fails", "", 101, "panicked: planted"),
        ("an_unexpected_pass_fails", "", 101, "but the case passed"),
        (
            "an_expectation_of_no_test_is_refused",
            "",
            2,
            "did you mean `p::compile-after-parent::fork`?",
        ),
        ("denied_hazards_fail", "", 101, "parent forked with 1 thread"),
        ("an_absent_compiler_is_ignored", "", 0, "3 passed; 0 failed; 3 ignored"),
        ("cases_that_need_dump_are_ignored", "", 0, "3 passed; 0 failed; 3 ignored"),
        ("an_adapter_is_asked_what_it_can_do", "", 0, "faulty.py::writer-killed::spawn: test\n"),
        ("several_filters_select", "", 0, "2 passed; 0 failed"),
        ("a_projects_commands_are_tests", "", 101, "1 passed; 1 failed"),
        ("a_required_compiler_fails", "triton", 101, "3 passed; 3 failed"),
    ];
    let trials = scenes.map(|(scene, required, code, text)| {
        Trial::test(scene, move || {
            let mut command = Command::new(std::env::current_exe()?);
            command.args(match scene {
                "an_adapter_is_asked_what_it_can_do" => &["--list", "--ignored"][..],
                "several_filters_select" => {
                    &["--no-capture", "--test-threads", "1", "::spawn", "::forkserver"]
                }
                "a_projects_commands_are_tests" => &["check::"],
                _ => &[],
            });
            let project = tempfile::tempdir()?;
            if scene == "a_projects_commands_are_tests" {
                let commands =
                    "[[command]]\nrun = 'true'\n[[command]]\nrun = \"sh -c 'kill -SEGV $$'\"";
                std::fs::write(project.path().join("forkcheck.toml"), commands)?;
                command.current_dir(&project);
            }
            let ran = command.env(SCENE, scene).env("FORKCHECK_REQUIRE", required).output()?;
            let said = String::from_utf8([ran.stdout, ran.stderr].concat())?;
            assert!(
                ran.status.code() == Some(code)
                    && said.contains(text)
                    && !said.contains("indirect.py"),
                "{}: {said}",
                ran.status
            );
            Ok(())
        })
    });
    arguments::TestArguments::read().run(trials.into())
}
