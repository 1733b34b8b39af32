//! The subcommand of each check that runs a subject or a command many times, such as `sweep`.

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use clap::{ArgGroup, Args, value_parser};

use super::console::listen_for_interrupt;
use super::outputs::{self, Outputs};
use super::progress::ProgressMeter;
use super::run::accept;
use crate::checks::check::{Check, CheckKind, Checked, Means};
use crate::config::Config;
use crate::input::{InputError, parse_timeout};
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
    /// A program to run in place of a subject
    #[arg(last = true, value_name = "COMMAND", group = "target", conflicts_with = "kernel")]
    command: Vec<OsString>,
}

pub fn subcommand(kind: &CheckKind) -> clap::Command {
    (kind.describe)(Arguments::augment_args(clap::Command::new(kind.name)))
}

pub fn run(name: &str, check: &dyn Check, arguments: &Arguments) -> Result<Exit, InputError> {
    let (began, fake_gpu) = (Instant::now(), arguments.fake_gpu.devices());
    let parse = |text: &String| Spec::parse(text, &Registry::default());
    let spec = arguments.subject.as_ref().map(parse).transpose()?;
    let mut config = Config::load(arguments.config.as_deref())?;
    let inputs = arguments.kernel.inputs(spec.as_ref(), &arguments.command, &config);
    let outputs = Outputs::new(&arguments.outputs, &inputs)?;
    if arguments.accept {
        config.check_acceptable()?;
    }
    let subject =
        spec.map(|spec| Arc::new(Prepared::new(Spec { fake_gpu, ..spec }, &Required::default())));
    listen_for_interrupt()?;
    let own_kernel = arguments.kernel.read(&Vec::from_iter(subject.as_deref()))?;
    let user_files = if arguments.in_place { UserFiles::InPlace } else { UserFiles::private() };
    let settings =
        Settings { timeout: arguments.timeout, own_kernel, user_files, ..Settings::default() };
    if !settings.trace {
        return Err(InputError::new(format!(
            "`{name}` needs ptrace, and FORKCHECK_NO_TRACE is set"
        )));
    }
    let target = match subject {
        Some(subject) => Target::Subject(subject),
        None => Target::Command(Program { words: arguments.command.clone(), fake_gpu }),
    };

    let Checked { mut run, presentation } = {
        let progress = &ProgressMeter::of_check();
        let jobs = arguments.jobs.map(|jobs| jobs as usize);
        check.run(&target, &Means { settings: &settings, jobs, progress, replay: None })
    };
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

    let style = Style { colour: true, verbose: arguments.verbose };
    let time = format!(" in {}", text::duration(began.elapsed()));
    outputs.tell(&run, presentation.as_deref(), style, &time)?;
    accepted?;
    match &run.unfinished {
        Some(why) if !run.interrupted => {
            Err(InputError::new(format!("cannot {name} {}: {why}", target.label())))
        }
        _ => Ok(Exit::of_own_run(&run)),
    }
}
