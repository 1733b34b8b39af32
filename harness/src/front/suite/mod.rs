//! Cases as the tests of `cargo test` and `cargo nextest run`.

mod arguments;
mod commands;
mod expected;
mod sweep;

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use libtest_mimic::{Completion, Failed, Trial};

use crate::case::{Case, Rule};
use crate::checks::cases::Controlled;
use crate::checks::cases::Unit;
use crate::config::Config;
use crate::gpu::fake::FakeDevices;
use crate::input::InputError;
use crate::model::{Record, Standing, Start, Verdict};
use crate::protocol::UserFiles;
use crate::report::Style;
use crate::runner::{Notes, Settings, Slot};
use crate::subject::{Registry, Spec, Subject, SubjectKind};
use crate::targets::Required;
use crate::text;
use arguments::TestArguments;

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
/// The cases, defaults and known findings of `forkcheck.toml` apply too, and each of its commands is
/// the test `check::COMMAND`, unless cases or tags are chosen here. The file is looked for in the
/// package's folder, and up to the workspace's.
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
    tags: Vec<String>,
    timeout: Option<Duration>,
    deny_hazards: bool,
    /// Its architecture, and the number of devices.
    fake_gpu: Option<(String, u32)>,
    sweeps: bool,
}

fn is_nextest() -> bool {
    std::env::var_os("NEXTEST").is_some()
}

fn test_name(subject: &str, case: &str, start: Start) -> String {
    text::printable(&format!("{}::{case}::{start}", subject.trim()))
}

impl Suite {
    /// A suite of the built-in cases, on the subjects of `forkcheck.toml`, else on `wasmtime`.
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

    /// Keeps only the cases with this tag, or with another that is added: `lifecycle`, `workers`,
    /// `races`, `cache`, `gpu`, or one of your own.
    pub fn tag(mut self, tag: impl Into<String>) -> Suite {
        self.tags.push(tag.into());
        self
    }

    /// Asserts a known fault. The test then fails on any other verdict, and on a pass unless the
    /// case is racy.
    pub fn expect(mut self, subject: &str, case: &str, start: Start, verdict: Verdict) -> Suite {
        self.expected.push((test_name(subject, case, start), verdict));
        self
    }

    /// Bounds each step. The default is 20 times the control's time, and at least 10 s.
    pub fn timeout(mut self, timeout: Duration) -> Suite {
        self.timeout = Some(timeout);
        self
    }

    /// Fails a test that passed with a hazard, such as threads that were alive at a fork.
    pub fn deny_hazards(mut self) -> Suite {
        self.deny_hazards = true;
        self
    }

    /// Gives the subjects a faked GPU of `sm_90`, so that a fork after CUDA was initialised shows on a
    /// machine with none. A launch on it computes nothing.
    pub fn fake_gpu(self) -> Suite {
        self.fake_gpus("sm_90", 1)
    }

    /// The same with 1 to 16 devices of `sm_80`, `sm_90` or `sm_100`.
    pub fn fake_gpus(mut self, architecture: &str, count: u32) -> Suite {
        self.fake_gpu = Some((architecture.to_owned(), count));
        self
    }

    /// Adds the tests `SUBJECT::sweep::fork` and `SUBJECT::sweep-cold::fork`, which fork at each lock
    /// that a compile takes.
    pub fn sweep(mut self) -> Suite {
        self.sweeps = true;
        self
    }

    /// Runs the tests that the command line selects. Return the result from `main`.
    ///
    /// forkcheck starts this same program for each process of a case, and takes it over here. So
    /// call this first: whatever `main` does before it is done in those processes too.
    #[must_use = "the tests' failure is lost unless `main` returns this"]
    pub fn main(self) -> ExitCode {
        crate::setup::serve_if_asked(&self.registry);
        let arguments = TestArguments::read();
        match self.trials(arguments.options.list) {
            Ok(trials) => arguments.run(trials),
            Err(error) => {
                eprintln!("{error}");
                ExitCode::from(2)
            }
        }
    }

    fn specs(&self, config: &Config) -> Result<Vec<Spec>, InputError> {
        let named = |name: &&str| {
            self.subjects.iter().any(|s| s.split(',').next().map(str::trim) == Some(name))
        };
        let bare = self.registry.names().filter(|name| !named(name)).map(str::to_owned);
        let names = Vec::from_iter(bare.chain(self.subjects.clone()));
        let fake_gpu = match self.fake_gpu {
            Some((ref architecture, count @ 1..=FakeDevices::MOST)) => Some(FakeDevices {
                count,
                ..FakeDevices::parse(architecture).map_err(InputError::new)?
            }),
            Some(_) => {
                return Err(InputError::new(format!(
                    "a faked GPU has 1 to {} devices",
                    FakeDevices::MOST
                )));
            }
            None => config.defaults().fake_devices(),
        };
        let specs = config.subjects(&names, &self.registry)?.into_iter();
        Ok(specs.map(|spec| Spec { fake_gpu, ..spec }).collect())
    }

    /// `is_listing` says that the tests are only listed, as nextest has them before it runs any.
    fn trials(&self, is_listing: bool) -> Result<Vec<Trial>, InputError> {
        let config = Arc::new(Config::for_tests()?);
        let cases =
            config.tagged(config.all_cases(&self.cases)?, !self.cases.is_empty(), &self.tags)?;
        let specs = self.specs(&config)?;
        let cases: Vec<Arc<Case>> = cases.into_iter().map(Arc::new).collect();
        let required = Required::new(&[], &config.defaults().require, &specs)?;
        let (mut trials, settings) = (Vec::new(), self.settings(&config));
        for subject in specs.into_iter().map(|spec| Arc::new(Controlled::new(spec, &required))) {
            // Decided while listing, because nextest shows a later skip as a pass.
            let (spec, wanted) = (&subject.spec, subject.is_wanted());
            let (mut saves, mut caches) = (spec.saves(&self.registry), spec.caches(&self.registry));
            if spec.kind == SubjectKind::Registered && !is_nextest() {
                caches = None;
            }
            for (case, &start) in cases.iter().flat_map(|c| c.starts.iter().map(move |s| (c, s))) {
                let unit = Unit::new(&subject, case, start);
                // A test that runs finds out for itself. For a list, the first case that needs to asks the subject.
                let ask = || !is_listing || !unit.is_unfit(&mut Slot::new(&settings));
                let is_of_one_kind = case.script.has(Rule::UsesBinaries) != case.script.needs_cache;
                let lacks = |known: &mut Option<bool>| match is_of_one_kind {
                    true => !*known.get_or_insert_with(ask),
                    false => !known.unwrap_or_else(ask),
                };
                // A Rust subject is never run for a list.
                let lacks_helpers = || {
                    case.script.has(Rule::UsesHelpers)
                        && is_listing
                        && (!spec.is_in_python() || !ask())
                };
                let unfit = !wanted
                    || unit.mismatch().is_some()
                    || case.script.has(Rule::UsesBinaries) && lacks(&mut saves)
                    || case.script.needs_cache && lacks(&mut caches)
                    || case.script.has(Rule::ExpectsHit) && !settings.trace
                    || lacks_helpers()
                    || self.is_moot(&config, &unit);
                let ignored = unfit && !unit.lacks_required_gpu()
                    || !config.starts(&[], case).contains(&start);
                trials.push(
                    self.trial(&config, subject.clone(), case.clone(), start)
                        .with_ignored_flag(ignored),
                );
            }
            for (case, cold) in sweep::SWEEPS.into_iter().filter(|_| self.sweeps) {
                let name = test_name(&spec.label, case, Start::Fork);
                let (expected, replay) = (self.expected(&name), replay_of(&name));
                let (subject, config, own) = (subject.clone(), config.clone(), settings.clone());
                let run = move || sweep::run(&subject, cold, expected, replay, &config, &own);
                trials.push(Trial::test(name, run).with_ignored_flag(!wanted || !settings.trace));
            }
        }
        if self.cases.is_empty() && self.tags.is_empty() {
            trials.extend(commands::trials(&config, settings.trace));
        }
        for (name, verdict) in &self.expected {
            if !trials.iter().any(|trial| trial.name() == name) {
                let near = text::nearest(name, &Vec::from_iter(trials.iter().map(Trial::name)));
                let error = InputError::new(format!(
                    "`{verdict}` is expected of `{name}`, which is not a test"
                ));
                return Err(near
                    .into_iter()
                    .fold(error, |m, near| m.help(format!("did you mean `{near}`?"))));
            }
        }
        Ok(trials)
    }

    fn expected(&self, test: &str) -> Option<Verdict> {
        self.expected.iter().rfind(|(name, _)| name == test).map(|&(_, verdict)| verdict)
    }

    fn settings(&self, config: &Config) -> Settings {
        let own = Settings::from(config.defaults());
        let is_faked = self.fake_gpu.is_some() || config.defaults().fake_devices().is_some();
        let user_files = UserFiles::of_single_run(is_faked, false);
        Settings { timeout: self.timeout.or(own.timeout), user_files, ..own }
    }

    /// Where any fork after a compile is known to fail, one during a compile could only say so again.
    fn is_moot(&self, config: &Config, unit: &Unit) -> bool {
        let (subject, start) = (&unit.subject.spec.label, unit.start);
        let is_known = |case| {
            config.always_knows(subject, case, start)
                || self.expected.iter().any(|(name, _)| *name == test_name(subject, case, start))
        };
        unit.case.name == "fork-mid-compile"
            && is_known("compile-after-parent")
            && !is_known(&unit.case.name)
    }

    fn trial(
        &self,
        config: &Arc<Config>,
        subject: Arc<Controlled>,
        case: Arc<Case>,
        start: Start,
    ) -> Trial {
        let name = test_name(&subject.spec.label, &case.name, start);
        let expected = self.expected(&name);
        let (config, settings) = (config.clone(), self.settings(config));
        let deny_hazards = self.deny_hazards || config.defaults().denies_hazards;
        let mut replay = replay_of(&name);
        if case.is_racy {
            replay = format!("FORKCHECK_SEED={} {replay}", settings.seed);
        }
        Trial::ignorable_test(name, move || {
            let slot = &mut Slot::new(&settings);
            subject.prepare(slot, &Notes);
            let record = Unit::new(&subject, &case, start).run_series(slot).ok_or("interrupted")?;
            if expected == Some(record.verdict()) && !record.verdict().is_finding() {
                return Ok(Completion::Completed);
            }
            let known = expected::known(expected, config.known(&record, subject.identity.get()));
            // Only a run can show that there is no cache, no `dump`, no helper or no second thread.
            if record.verdict() == Verdict::Skipped
                && (case.is_racy
                    || case.script.needs_cache
                    || [Rule::UsesBinaries, Rule::UsesHelpers]
                        .into_iter()
                        .any(|rule| case.script.has(rule)))
                && subject.identity.get().is_some()
            {
                return skip_late(text::printable(&record.outcome.detail));
            }
            judge(&Record { replay: Some(replay), known, ..record }.advised(&[]), deny_hazards)
        })
    }
}

fn replay_of(test: &str) -> String {
    format!("cargo test -- --exact {}", text::shell_word(test))
}

fn skip_late(why: String) -> Result<Completion, Failed> {
    if !is_nextest() {
        return Ok(Completion::ignored_with(why));
    }
    let help = "leave the case out, or `expect` the skip";
    Err(format!("skipped, which nextest would show as a pass: {why}; {help}").into())
}

fn judge(record: &Record, deny_hazards: bool) -> Result<Completion, Failed> {
    let style = Style::default();
    let expected = record
        .known
        .iter()
        .map(|known| known.verdict)
        .find(|it| *it != Verdict::Inconclusive)
        .unwrap_or(Verdict::Pass);
    let complaint = match record.standing() {
        Standing::Passed if deny_hazards && !record.hazards.is_empty() => {
            record.hazards.iter().map(|hazard| style.hazard(hazard, &[record])).collect()
        }
        Standing::Passed | Standing::Known => return Ok(Completion::Completed),
        Standing::UnexpectedPass => {
            format!(
                "expected {expected}, but the case passed; if the fault is fixed, remove its `expect` or its `[[known]]`"
            )
        }
        _ => {
            let untraced = style.untraced(std::slice::from_ref(record)).unwrap_or_default();
            format!(
                "expected {expected}, got {}\n{}{untraced}",
                record.verdict(),
                style.every_part(record, &[])
            )
        }
    };
    Err(complaint.into())
}
