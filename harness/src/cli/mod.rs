//! The command line.

mod command;
mod cotenant;
mod doctor;
mod list;
mod precompile;
mod progress;
mod run;
mod sweep;
mod watch;

use std::io::Write;
use std::process::ExitCode;
use std::time::Duration;

use clap::{Parser, Subcommand};

use crate::subject::Registry;

/// Everything was as expected.
const SUCCESS: u8 = 0;
/// A case found a fault.
const FINDINGS: u8 = 1;
/// Bad usage, bad input, a broken subject, or nothing ran.
const TROUBLE: u8 = 2;
const INTERRUPTED: u8 = 130;

/// Tells whether a kernel compiler survives fork and spawn, and when it does not, why.
#[derive(Parser)]
#[command(
    name = "forkcheck",
    version,
    after_help = "Exit status: 0 all as expected; 1 findings; \
    2 bad usage, bad input, a broken subject, or nothing ran; 130 interrupted."
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run cases on compilers, and judge how every process ends
    Run(run::Arguments),
    /// Fork at each place where a compiling thread holds a lock, and let the child compile
    Sweep(sweep::Arguments),
    /// Run any command, and end it with a diagnosis if a deadlock blocks it
    Watch(watch::Arguments),
    /// Compile every combination of a kernel's constants in a pool, and save the artifacts
    Precompile(precompile::Arguments),
    /// Run a command while a busy kernel shares its GPU
    Cotenant(cotenant::Arguments),
    /// List the cases, subjects and kernels
    List(list::Arguments),
    /// Say what is found on this machine, what is not, and how to get it
    Doctor,
}

pub fn main() -> ExitCode {
    crate::helper::serve_if_asked(&Registry::default());
    let status = match Cli::parse().command {
        Command::Run(arguments) => run::run(&arguments),
        Command::Sweep(arguments) => sweep::sweep(&arguments),
        Command::Watch(arguments) => watch::watch(arguments),
        Command::List(arguments) => list::list(&arguments),
        Command::Precompile(arguments) => precompile::precompile(&arguments),
        Command::Cotenant(arguments) => cotenant::cotenant(&arguments),
        Command::Doctor => doctor::doctor(),
    };
    ExitCode::from(status.unwrap_or_else(|mistake| {
        say_aside(&format!("{}\n", mistake.render(&annotate_snippets::Renderer::styled())));
        TROUBLE
    }))
}

/// Writes to standard output, without colour where that is not wanted. A closed pipe is no error.
fn say(text: &str) {
    let _ = anstream::stdout().write_all(text.as_bytes());
}

/// The same for standard error.
fn say_aside(text: &str) {
    let _ = anstream::stderr().write_all(text.as_bytes());
}

/// `20s`, `500ms`, `2m`, or a number of seconds.
fn parse_pause(text: &str) -> Result<Duration, String> {
    const LIMIT: Duration = Duration::from_secs(30 * 24 * 3600);
    let seconds = text.trim().parse().ok().and_then(|s| Duration::try_from_secs_f64(s).ok());
    // To humantime, `M` is months.
    match seconds.or_else(|| humantime::parse_duration(&text.trim().to_lowercase()).ok()) {
        Some(time) if time <= LIMIT => Ok(time),
        Some(_) => Err("the limit is 30 days".to_owned()),
        None => Err("write a time such as 20s, 500ms or 2m".to_owned()),
    }
}

fn parse_timeout(text: &str) -> Result<Duration, String> {
    Some(parse_pause(text)?)
        .filter(|time| !time.is_zero())
        .ok_or("it must be more than 0".to_owned())
}

fn no_signals(error: std::io::Error) -> crate::input::Mistake {
    crate::input::Mistake::new(format!("cannot handle signals: {error}"))
}
