//! The subcommand of each check that runs a subject or a command many times, such as `sweep`.

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use clap::{ArgGroup, Args, value_parser};

use super::console::listen_for_interrupt;
use super::outputs::{self, Outputs};
use super::progress::ProgressMeter;
use super::repro::{self, Reproducers};
use super::run::accept;
use super::ways_in;
use crate::checks::check::{Check, CheckKind, Means};
use crate::checks::repro::Origin;
use crate::config::Config;
use crate::input::{InputError, parse_timeout};
use crate::model::Run;
use crate::protocol::UserFiles;
use crate::report::{Exit, Style};
use crate::runner::Settings;
use crate::subject::{Registry, Spec};
use crate::targets::{Prepared, Program, Required, Target};
use crate::text;

/// The options that every check has.
#[derive(Args)]
#[command(group = ArgGroup::new("target").required(true))]
pub struct Arguments {
    /// NAME[@VERSION][,key=value]... or an adapter's path
    #[arg(short, long, value_name = "SUBJECT", group = "target")]
    subject: Option<String>,
    #[command(flatten)]
    kernel: super::kernel::Options,
    /// The bound on each step
    #[arg(long, value_name = "TIME", value_parser = parse_timeout)]
    timeout: Option<Duration>,
    /// End each run of a long job at this time, as healthy
    #[arg(long, value_name = "TIME", value_parser = parse_timeout, conflicts_with = "subject")]
    stop_after: Option<Duration>,
    /// How many runs are made at once [default: the number of cores]
    #[arg(short, long, value_name = "N", value_parser = value_parser!(u32).range(1..=256))]
    jobs: Option<u32>,
    #[command(flatten)]
    fake_gpu: super::fake_gpu::Options,
    /// Let every run change your files, in place of a private view of them
    #[arg(long)]
    in_place: bool,
    /// Record the findings and gaps in forkcheck.toml as known, and remove those that are gone
    #[arg(long)]
    accept: bool,
    /// The project's file, for its known findings [default: ./forkcheck.toml]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Show every frame of every thread, and known findings in full
    #[arg(short, long)]
    verbose: bool,
    #[command(flatten)]
    outputs: outputs::Options,
    #[command(flatten)]
    repro: repro::Options,
    /// A program to run in place of a subject
    #[arg(last = true, value_name = "COMMAND", group = "target", conflicts_with = "kernel")]
    command: Vec<OsString>,
}

pub fn subcommand(kind: &CheckKind) -> clap::Command {
    (kind.describe)(Arguments::augment_args(clap::Command::new(kind.name)))
}

/// The command that was typed; else those of the project.
fn programs(arguments: &Arguments, config: &Config) -> Result<Vec<Program>, InputError> {
    let (words, fake_gpu) = (arguments.command.clone(), arguments.fake_gpu.devices());
    let mut programs = match words.is_empty() {
        true => Program::all_of(config, fake_gpu),
        false => vec![Program::new(words, fake_gpu)],
    };
    ways_in::refuse_bare_script(&arguments.command)?;
    programs.iter_mut().for_each(|it| it.stop_after = arguments.stop_after.or(it.stop_after));
    match programs.is_empty() {
        true => Err(InputError::new(format!(
            "no command was given, and {} lists none",
            config.path.display()
        ))
        .help(format!("name your program, as in `{}`", ways_in::EXAMPLE))),
        false => Ok(programs),
    }
}

pub fn run(name: &str, check: &dyn Check, arguments: &Arguments) -> Result<Exit, InputError> {
    let (began, fake_gpu) = (Instant::now(), arguments.fake_gpu.devices());
    let parse = |text: &String| Spec::parse(text, &Registry::default());
    let spec = arguments.subject.as_ref().map(parse).transpose()?;
    let mut config = Config::load(arguments.config.as_deref())?;
    let programs = if spec.is_none() { programs(arguments, &config)? } else { Vec::new() };
    let words = Vec::from_iter(programs.iter().flat_map(|program| program.words.clone()));
    let inputs = arguments.kernel.inputs(spec.as_ref(), &words, &config);
    let outputs = Outputs::new(&arguments.outputs, &inputs)?;
    let mut reproducers = Reproducers::new(&arguments.repro)?;
    if arguments.accept {
        config.check_acceptable()?;
    }
    let subject =
        spec.map(|spec| Arc::new(Prepared::new(Spec { fake_gpu, ..spec }, &Required::default())));
    listen_for_interrupt()?;
    let own_kernel = arguments.kernel.read(&Vec::from_iter(subject.as_deref()))?;
    let user_files = if arguments.in_place { UserFiles::InPlace } else { UserFiles::private() };
    let own = Settings::for_commands(config.defaults());
    let settings = Settings { timeout: arguments.timeout, own_kernel, user_files, ..own };
    if !settings.trace {
        return Err(InputError::new(format!(
            "`{name}` needs ptrace, and FORKCHECK_NO_TRACE is set"
        )));
    }
    let commands = programs.into_iter().map(Target::Command);
    let targets = Vec::from_iter(subject.map(Target::Subject).into_iter().chain(commands));
    let (mut run, mut presentation, mut label) = (None::<Run>, None, String::new());
    for target in &targets {
        let progress = &ProgressMeter::of_check();
        let jobs = arguments.jobs.map(|jobs| jobs as usize);
        let needs_every_finding = arguments.accept || config.knows_of(&target.label());
        let checked = check
            .run(target, &Means { jobs, needs_every_finding, ..Means::new(&settings, progress) });
        if run.as_ref().is_none_or(|run| run.unfinished.is_none()) {
            label = target.label();
        }
        presentation = checked.presentation;
        match &mut run {
            Some(run) => run.append(checked.run),
            None => run = Some(checked.run),
        }
    }
    let mut run = run.expect("there is a target");
    run.private_changes = settings.user_files.changed();
    run.options = format!("{} {}", run.options, settings.kernel_options()).trim().to_owned();
    run.machine = crate::sys::this_machine();
    run.denies_hazards |= config.defaults().denies_hazards;
    let has_answer = Exit::of(&run) != Exit::Trouble;
    let accepted = match arguments.accept && has_answer {
        true => accept(&config, &run).map(|now| config = now),
        false => Ok(()),
    };
    config.mark_known(&mut run);
    // Each shard has a part of every record, and a merged report has them all.
    if let Some(shard) = &run.shard {
        run.records
            .iter_mut()
            .for_each(|record| record.case += &format!(" {}/{}", shard.index, shard.count));
    }
    if let Some(presentation) = &presentation {
        run.own_fields = presentation.fields(&run);
    }
    reproducers.make(&mut run, &settings, |record| {
        match targets.iter().find(|target| target.label() == record.subject)? {
            Target::Command(program) => Some(Origin::Command(program)),
            Target::Subject(subject) => Some(Origin::Subject(subject.found()?, None)),
        }
    });

    let style = Style { colour: true, verbose: arguments.verbose };
    let time = format!(" in {}", text::duration(began.elapsed()));
    outputs.tell(&run, presentation.as_deref(), style, &time)?;
    reproducers.tell();
    accepted?;
    match &run.unfinished {
        Some(why) if !run.interrupted => {
            Err(InputError::new(format!("cannot {name} {label}: {why}")))
        }
        _ => Ok(Exit::of_own_run(&run)),
    }
}
