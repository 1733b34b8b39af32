//! Cases as the tests of `cargo test` and `cargo nextest run`.

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use libtest_mimic::{Arguments, Failed, Trial};

use crate::case::{self, Case};
use crate::input::Mistake;
use crate::keeper::Interrupt;
use crate::report::{Record, Style};
use crate::runner::{Notes, Prepared, Required, Settings, Slot, Unit};
use crate::subject::{Registry, Spec, Subject};
use crate::verdict::{Start, Verdict};
use crate::{config, text};

/// The whole of a test program: one test, `SUBJECT::CASE::START`, for each subject, case and start.
///
/// Give the test target `harness = false` in `Cargo.toml`.
///
/// ```no_run
/// use forkcheck::{Failure, Kernel, Options, Start, Subject, Suite, Verdict};
///
/// struct Mine;
///
/// impl Subject for Mine {
///     type Artifact = String;
///
///     fn new(_: &Options) -> Result<Self, Failure> {
///         Ok(Mine)
///     }
///
///     fn compile(&self, kernel: &Kernel) -> Result<String, Failure> {
///         Ok(format!("{} {}", kernel.name(), kernel.variant()))
///     }
/// }
///
/// fn main() -> std::process::ExitCode {
///     Suite::new()
///         .register::<Mine>("mine")
///         .subject("triton@3.1.0")
///         .expect("triton@3.1.0", "release-inherited", Start::Fork, Verdict::Deadlock)
///         .main()
/// }
/// ```
///
/// The tests of an absent compiler are ignored, unless `FORKCHECK_REQUIRE` names it. A release
/// that is not installed yet counts as absent, and is installed if it is required.
#[derive(Debug, Default)]
#[must_use = "a suite does nothing until `main` is called"]
pub struct Suite {
    registry: Registry,
    subjects: Vec<String>,
    cases: Vec<PathBuf>,
    expected: Vec<(String, Verdict)>,
    settings: Settings,
    deny_hazards: bool,
}

fn test_name(subject: &str, case: &str, start: Start) -> String {
    text::printable(&format!("{}::{case}::{start}", subject.trim()))
}

impl Suite {
    /// A suite of the built-in cases, on the subjects of `./forkcheck.toml`, else on `wasmtime`.
    pub fn new() -> Suite {
        Suite::default()
    }

    /// Adds a Rust compiler under a name. To give it options, also pass `"NAME,key=value"` to
    /// [`subject`](Self::subject).
    pub fn register<S: Subject>(mut self, name: &str) -> Suite {
        self.registry.add::<S>(name);
        self
    }

    /// Adds a subject, written as for `forkcheck run -s`.
    pub fn subject(mut self, subject: impl Into<String>) -> Suite {
        self.subjects.push(subject.into());
        self
    }

    /// Adds a built-in case, a case file or a folder of them. Only the cases added then run.
    pub fn case(mut self, case: impl Into<PathBuf>) -> Suite {
        self.cases.push(case.into());
        self
    }

    /// Adds every built-in case, for a suite that has cases of its own as well.
    pub fn builtin_cases(mut self) -> Suite {
        self.cases.extend(forkcheck_cases::ALL.iter().map(|(name, _)| name.into()));
        self
    }

    /// Asserts a known fault. The test then fails on any other verdict, and on a pass.
    pub fn expect(mut self, subject: &str, case: &str, start: Start, verdict: Verdict) -> Suite {
        self.expected.push((test_name(subject, case, start), verdict));
        self
    }

    /// Bounds each step. The default is 20 times the control's time, and at least 10 s.
    pub fn timeout(mut self, timeout: Duration) -> Suite {
        self.settings.timeout = Some(timeout);
        self
    }

    /// Fails a test that passed with a hazard, such as threads that were alive at a fork.
    pub fn deny_hazards(mut self) -> Suite {
        self.deny_hazards = true;
        self
    }

    /// Runs the tests that the command line selects. Return the result from `main`.
    ///
    /// forkcheck starts this same program for each process of a case, and takes it over here. So
    /// call this first: whatever `main` does before it is done in those processes too.
    #[must_use = "the tests' failure is lost unless `main` returns this"]
    pub fn main(self) -> ExitCode {
        crate::helper::serve_if_asked(&self.registry);
        let arguments = Arguments::from_args();
        match self.trials() {
            Ok(trials) => libtest_mimic::run(&arguments, trials).exit_code(),
            Err(mistake) => {
                eprintln!("{mistake}");
                ExitCode::from(2)
            }
        }
    }

    fn specs(&self) -> Result<Vec<Spec>, Mistake> {
        let named = |name: &&str| {
            self.subjects.iter().any(|s| s.split(',').next().map(str::trim) == Some(name))
        };
        let bare = self.registry.names().filter(|name| !named(name)).map(str::to_owned);
        config::subjects(&Vec::from_iter(bare.chain(self.subjects.clone())), &self.registry)
    }

    fn trials(&self) -> Result<Vec<Trial>, Mistake> {
        let cases: Vec<Arc<Case>> = case::find(&self.cases)?.into_iter().map(Arc::new).collect();
        let specs = self.specs()?;
        let required = Required::new(&[], &specs)?;
        let mut trials = Vec::new();
        for subject in specs.into_iter().map(|spec| Arc::new(Prepared::new(spec, &required))) {
            // Decided while listing, because nextest shows a later skip as a pass.
            let (wanted, saves) = (subject.is_wanted(), subject.spec.may_save(&self.registry));
            for (case, &start) in cases.iter().flat_map(|c| c.starts.iter().map(move |s| (c, s))) {
                let unit = Unit::new(&subject, case, start);
                let unfit =
                    !wanted || case.script.needs_binaries() && !saves || unit.mismatch().is_some();
                let ignored = unfit && !unit.lacks_required_gpu();
                trials.push(
                    self.trial(subject.clone(), case.clone(), start).with_ignored_flag(ignored),
                );
            }
        }
        for (name, verdict) in &self.expected {
            if !trials.iter().any(|trial| trial.name() == name) {
                let near = text::nearest(name, &Vec::from_iter(trials.iter().map(Trial::name)));
                let mistake = Mistake::new(format!(
                    "`{verdict}` is expected of `{name}`, which is not a test"
                ));
                return Err(near
                    .into_iter()
                    .fold(mistake, |m, near| m.help(format!("did you mean `{near}`?"))));
            }
        }
        Ok(trials)
    }

    fn trial(&self, subject: Arc<Prepared>, case: Arc<Case>, start: Start) -> Trial {
        let name = test_name(&subject.spec.label, &case.name, start);
        let known = self.expected.iter().rfind(|(known, _)| *known == name);
        let expected = known.map_or(Verdict::Pass, |&(_, verdict)| verdict);
        let (settings, deny_hazards) = (self.settings.clone(), self.deny_hazards);
        let replay = format!("cargo test -- --exact {}", text::shell_word(&name));
        Trial::test(name, move || {
            let interrupt = Interrupt::default();
            let slot = &mut Slot::new(&settings, &interrupt);
            subject.prepare(slot, &Notes);
            let record = Unit::new(&subject, &case, start).run_series(slot).ok_or("interrupted")?;
            judge(&Record { replay: Some(replay), ..record }, expected, deny_hazards)
        })
    }
}

fn judge(record: &Record, expected: Verdict, deny_hazards: bool) -> Result<(), Failed> {
    let style = Style::default();
    let hazards = record.hazards.iter().map(|hazard| style.hazard(hazard, &[record]));
    let complaint = match record.verdict {
        Verdict::Pass if expected != Verdict::Pass => {
            format!(
                "expected {expected}, but the case passed; if the fault is fixed, remove its `expect`"
            )
        }
        Verdict::Pass if deny_hazards && !record.hazards.is_empty() => hazards.collect(),
        verdict if verdict == expected => return Ok(()),
        verdict => {
            let untraced = style.untraced(std::slice::from_ref(record)).unwrap_or_default();
            format!(
                "expected {expected}, got {verdict}\n{}{untraced}",
                style.finding(record, &[], &[])
            )
        }
    };
    Err(complaint.into())
}
