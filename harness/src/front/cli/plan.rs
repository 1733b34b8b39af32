//! What `run`, `compare` and `bisect` share: their options, joined with `forkcheck.toml`.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, value_parser};

use super::console::listen_for_interrupt;
use super::progress::ProgressMeter;
use crate::case::Case;
use crate::checks::cases::Controlled;
use crate::checks::cases::{self, Unit};
use crate::config::Config;
use crate::input::{InputError, parse_timeout};
use crate::model::{LoadedSubject, Record, Run, Start, rows};
use crate::protocol::UserFiles;
use crate::report::Style;
use crate::runner::{OwnKernel, Settings, Slot};
use crate::subject::Spec;
use crate::sys::interrupt;
use crate::targets::{Program, Required};
use crate::text;

#[derive(Args)]
#[group(skip)]
pub struct Options {
    /// Only the cases with this tag: lifecycle, workers, races, cache, gpu or your own; may repeat
    #[arg(long = "tag", value_name = "TAG", value_delimiter = ',')]
    tags: Vec<String>,
    /// Only this start: fork, spawn or forkserver; may repeat
    #[arg(long = "start", value_name = "START", value_delimiter = ',', value_parser = Start::parse)]
    starts: Vec<Start>,
    /// Run each case N times; the verdict is the first failure's [default: 1, or up to 20 if racy]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=1_000_000))]
    repeat: Option<u32>,
    /// Time the racy cases as an earlier run did [default: a random one] [env: FORKCHECK_SEED]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// The bound on each step [default: 20 times the control's time, and at least 10s]
    #[arg(long, value_name = "TIME", value_parser = parse_timeout)]
    timeout: Option<Duration>,
    /// How many cases run at once [default: the number of cores]
    #[arg(short, long, value_name = "N", value_parser = value_parser!(u32).range(1..=256))]
    jobs: Option<u32>,
    /// Fail, instead of skipping, if this subject or the `gpu` is absent; alone, every subject
    /// [env: FORKCHECK_REQUIRE]
    #[arg(long, value_name = "NAME", num_args = 0..=1, default_missing_value = "all")]
    require: Vec<String>,
    #[command(flatten)]
    fake_gpu: super::fake_gpu::Options,
    /// Let the subjects change your files after a launch on the faked GPU, too
    #[arg(long)]
    in_place: bool,
    /// Do not use ptrace, as sanitizers need; there are then no stacks [env: FORKCHECK_NO_TRACE]
    #[arg(long)]
    no_trace: bool,
    /// The project's file [default: ./forkcheck.toml]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Show every frame of every thread, and known findings in full
    #[arg(short, long)]
    verbose: bool,
}

pub struct RunPlan<'a> {
    options: &'a Options,
    pub config: Config,
    pub cases: Vec<Case>,
    /// The files of the cases and their kernels, with those that a tag or a name leaves out.
    case_files: Vec<PathBuf>,
    starts: Vec<Start>,
    pub settings: Settings,
}

impl<'a> RunPlan<'a> {
    pub fn new(options: &'a Options, cases: &[PathBuf]) -> Result<RunPlan<'a>, InputError> {
        let config = Config::load(options.config.as_deref())?;
        let named = config.all_cases(cases)?;
        let case_files = named.iter().chain(&config.own_cases()?).flat_map(Case::files).collect();
        let cases = config.tagged(named, !cases.is_empty(), &options.tags)?;
        let starts = options.starts.clone();
        let own = Settings::from(config.defaults());
        let is_faked = options.fake_gpu.devices().or(config.defaults().fake_devices()).is_some();
        let settings = Settings {
            user_files: UserFiles::of_single_run(is_faked, options.in_place),
            repeat: options.repeat.map(|count| count as usize).or(own.repeat),
            seed: options.seed.unwrap_or(own.seed),
            timeout: options.timeout.or(own.timeout),
            trace: own.trace && !options.no_trace,
            ..own
        };
        if !settings.trace && is_faked {
            return Err(InputError::new("a faked GPU needs ptrace, which is switched off")
                .help("leave out `--no-trace`, and unset FORKCHECK_NO_TRACE"));
        }
        listen_for_interrupt()?;
        Ok(RunPlan { options, config, cases, case_files, starts, settings })
    }

    /// Has every case compile a user's kernel, if there is one, in place of the built-in ones.
    pub fn use_kernel(&mut self, own: Option<OwnKernel>) {
        if let Some(OwnKernel { kernel, .. }) = &own {
            self.cases.iter_mut().for_each(|case| case.script.replace_builtin_kernels(kernel));
            self.case_files.extend(kernel.path.clone());
        }
        self.settings.own_kernel = own;
    }

    /// The files that a run of these subjects reads, which no report may replace.
    pub fn inputs<'b>(&self, specs: impl IntoIterator<Item = &'b Spec>) -> Vec<PathBuf> {
        let mut inputs = Vec::from_iter(specs.into_iter().flat_map(Spec::files));
        inputs.extend([self.config.path.clone(), crate::config::FILE.into()]);
        inputs.extend(self.case_files.iter().cloned());
        inputs
    }

    pub fn style(&self) -> Style {
        Style { colour: true, verbose: self.options.verbose }
    }

    pub fn prepared(&self, specs: Vec<Spec>) -> Result<Vec<Controlled>, InputError> {
        let required =
            Required::new(&self.options.require, &self.config.defaults().require, &specs)?;
        let fake_gpu = self.options.fake_gpu.devices().or(self.config.defaults().fake_devices());
        let prepare = |spec| Controlled::new(Spec { fake_gpu, ..spec }, &required);
        Ok(specs.into_iter().map(prepare).collect())
    }

    /// The project's commands, unless `--start` or `--tag` chooses cases.
    pub fn programs(&self) -> Vec<Program> {
        let Options { starts, tags, fake_gpu, .. } = self.options;
        let mut programs = Program::all_of(&self.config, fake_gpu.devices());
        programs.retain(|_| starts.is_empty() && tags.is_empty());
        programs
    }

    /// Whether `--start` and `--tag` leave a case of a report in.
    pub fn covers(&self, record: &Record, has_named_cases: bool) -> bool {
        let Options { starts, tags, .. } = self.options;
        (starts.is_empty() || record.start.is_some_and(|start| starts.contains(&start)))
            && (!has_named_cases && tags.is_empty()
                || self.cases.iter().any(|case| case.name == record.case))
    }

    /// Takes up the cases and starts of a report, whatever the project's defaults choose.
    pub fn follow(&mut self, run: &Run, named: &[PathBuf]) -> Result<(), InputError> {
        self.starts = Start::ALL.into();
        if named.is_empty() {
            self.cases = self.config.all_cases(&[])?;
        }
        for record in run.records.iter().filter(|record| record.outcome.runs > 0) {
            if self.cases.iter().all(|case| case.name != record.case) {
                let found = crate::case::find(&[crate::report::format1::case_argument(record)])
                    .ok()
                    .filter(|cases| cases[0].name == record.case);
                self.cases.extend(found.ok_or_else(|| {
                    InputError::new(format!(
                        "the report has the case `{}`, which is not found here",
                        record.case
                    ))
                    .help("name the cases to compare, or their files")
                })?);
            }
        }
        Ok(())
    }

    pub fn units<'b>(&'b self, subjects: &'b [Controlled]) -> Result<Vec<Unit<'b>>, InputError> {
        let mut units = Vec::new();
        for (subject, case) in
            subjects.iter().flat_map(|s| self.cases.iter().map(move |case| (s, case)))
        {
            units.extend(
                self.config
                    .starts(&self.starts, case)
                    .into_iter()
                    .map(|start| Unit::new(subject, case, start)),
            );
        }
        match self.cases.first().filter(|_| units.is_empty() && !subjects.is_empty()) {
            Some(case) => {
                Err(InputError::new("nothing to run: no case has the start that was asked for")
                    .help(format!(
                        "`{}` starts only with {}",
                        case.name,
                        text::list(&case.starts, "and")
                    )))
            }
            None => Ok(units),
        }
    }

    /// Names the cases that were asked for by name or by tag, but that `--start` leaves out.
    pub fn note_left_out(&self, has_named_cases: bool) {
        let left_out =
            self.cases.iter().filter(|case| self.config.starts(&self.starts, case).is_empty());
        let names = text::list(left_out.map(|case| text::printable(&case.name)), "and");
        if !names.is_empty() && (has_named_cases || !self.options.tags.is_empty()) {
            super::console::say_on_stderr(&format!(
                "{}: not run, for want of that start: {names}\n",
                self.style().warning("note")
            ));
        }
    }

    /// Installs what is missing, and runs the units.
    pub fn observe(
        &self,
        subjects: &[Controlled],
        units: &[Unit],
        settings: &Settings,
    ) -> Vec<Record> {
        let jobs = self.options.jobs.map(|jobs| jobs as usize).or(self.config.defaults().jobs);
        let meter = ProgressMeter::new(units.iter().map(|unit| unit.most_runs(settings)).sum());
        for subject in subjects {
            subject.prepare(&mut Slot::new(settings), &meter);
        }
        cases::run_all(units, settings, jobs.unwrap_or_else(crate::sys::cores), &meter)
    }

    pub fn run_of(&self, subjects: &[Controlled], mut records: Vec<Record>) -> Run {
        let loaded = subjects.iter().map(|subject| LoadedSubject {
            subject: subject.spec.label.clone(),
            identity: subject.identity.get().cloned().unwrap_or_default(),
        });
        let remedies_of =
            |row: &'_ [Record]| Vec::from_iter(row.iter().map(|it| it.clone().advised(row).remedy));
        let remedies = Vec::from_iter(rows(&records).flat_map(remedies_of));
        records.iter_mut().zip(remedies).for_each(|(record, remedy)| record.remedy = remedy);
        Run {
            records,
            subjects: loaded.collect(),
            private_changes: self.settings.user_files.changed(),
            options: self.settings.kernel_options().to_owned(),
            machine: crate::sys::this_machine(),
            interrupted: interrupt::is_raised(),
            ..Run::default()
        }
    }
}
