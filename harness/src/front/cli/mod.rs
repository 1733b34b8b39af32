//! The command line.

mod attach;
mod bisect;
mod cache;
mod check;
mod command;
mod compare;
mod console;
mod cotenant;
mod deny;
mod doctor;
mod fake_gpu;
mod init;
mod kernel;
mod list;
mod outputs;
mod plan;
mod precompile;
mod progress;
mod pytest;
mod report;
mod repro;
mod run;
mod watch;
mod ways_in;
mod witness;

use std::process::ExitCode;

use clap::error::ContextKind;
use clap::{ArgMatches, CommandFactory, FromArgMatches, Parser, Subcommand};

use crate::checks::CHECKS;
use crate::input::InputError;
use crate::report::Exit;
use crate::subject::Registry;
use console::{STDOUT_ERROR, say, say_on_stderr};

/// Tells whether a GPU program or a kernel compiler survives fork and spawn, and when it does not, why.
#[derive(Parser)]
#[command(
    name = "forkcheck",
    version,
    after_help = "Exit status: 0 all as expected; 1 findings; \
    2 bad usage, bad input, a broken subject, or nothing ran; 3 a check has a gap; 130 interrupted."
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run cases on compilers, and judge how every process ends
    Run(run::Arguments),
    /// Tell what an upgrade breaks and fixes; exit 1 only for a regression
    Compare(compare::Arguments),
    /// Find the published release at which a case's verdict changes
    Bisect(bisect::Arguments),
    /// Merge JSON reports, and write them in any format
    Report(report::Arguments),
    /// Run any command, and end it with a diagnosis if a deadlock blocks it
    Watch(watch::Arguments),
    /// Explain a job that is hung now, and leave it as it is
    Attach(attach::Arguments),
    /// Compile every combination of a kernel's constants in a pool, and save the artifacts
    Precompile(precompile::Arguments),
    /// Run a command while a busy kernel shares its GPU
    Cotenant(cotenant::Arguments),
    /// List the cases, subjects and kernels
    List(list::Arguments),
    /// Say what is found on this machine, what is not, and how to get it
    Doctor,
    /// Write a starter forkcheck.toml and adapter
    Init,
    /// List and remove the releases that forkcheck has installed
    Cache(cache::Arguments),
    /// Print the completions for a shell
    Completions { shell: clap_complete::Shell },
    #[command(subcommand, hide = true)]
    Pytest(pytest::Request),
}

pub fn main() -> ExitCode {
    crate::setup::serve_if_asked(&Registry::default());
    witness::serve_if_asked();
    let status = match command().try_get_matches() {
        Ok(matches) => perform(&matches),
        Err(usage) if usage.use_stderr() => {
            Err(mistaken_program(&usage).unwrap_or_else(|| usage.exit()))
        }
        Err(help) => {
            say(&help.render().ansi().to_string());
            Ok(Exit::Success)
        }
    };
    let status = status.and_then(|status| match STDOUT_ERROR.get() {
        Some(error) => Err(InputError::new(format!("cannot write to standard output: {error}"))),
        None => Ok(status),
    });
    let exit = status.unwrap_or_else(|error| {
        say_on_stderr(&format!("{}\n", error.render(&annotate_snippets::Renderer::styled())));
        Exit::Trouble
    });
    ExitCode::from(exit.code())
}

fn command() -> clap::Command {
    ways_in::with_grouped_help(Cli::command().subcommands(CHECKS.iter().map(check::subcommand)))
}

/// The error for a program that was typed in place of a subcommand.
fn mistaken_program(usage: &clap::Error) -> Option<InputError> {
    let words = Vec::from_iter(std::env::args_os().skip(1).skip_while(|word| word == "--"));
    let is_slip = usage.get(ContextKind::SuggestedSubcommand).is_some() && words.len() < 2;
    let has_subcommand = words.first().is_some_and(|it| command().find_subcommand(it).is_some());
    let is_file = words.first().is_some_and(|it| std::path::Path::new(it).extension().is_some());
    ways_in::mistaken_for("a command of forkcheck", &words)
        .filter(|_| !has_subcommand && (is_file || !is_slip))
}

fn perform(matches: &ArgMatches) -> Result<Exit, InputError> {
    let unreadable = |error: clap::Error| InputError::new(error.to_string());
    if let Some((name, own)) = matches.subcommand()
        && let Some(kind) = CHECKS.iter().find(|kind| kind.name == name)
    {
        let arguments = check::Arguments::from_arg_matches(own).map_err(unreadable)?;
        return check::run(name, &*(kind.read)(own).map_err(unreadable)?, &arguments);
    }
    match Cli::from_arg_matches(matches).map_err(unreadable)?.command {
        Command::Run(arguments) => run::run(&arguments),
        Command::Watch(arguments) => watch::watch(arguments),
        Command::Attach(arguments) => attach::attach(&arguments),
        Command::List(arguments) => list::list(&arguments),
        Command::Precompile(arguments) => precompile::precompile(&arguments),
        Command::Cotenant(arguments) => cotenant::cotenant(&arguments),
        Command::Doctor => doctor::doctor(),
        Command::Compare(arguments) => compare::compare(&arguments),
        Command::Bisect(arguments) => bisect::bisect(&arguments),
        Command::Report(arguments) => report::report(&arguments),
        Command::Pytest(request) => pytest::answer(request),
        Command::Init => init::init(),
        Command::Cache(arguments) => cache::cache(&arguments),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut command(), "forkcheck", &mut script);
            say(&crate::text::from_bytes(&script));
            Ok(Exit::Success)
        }
    }
}
