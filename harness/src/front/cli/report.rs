//! `forkcheck report`.

use std::path::PathBuf;

use clap::Args;

use super::outputs::{self, Outputs};
use crate::input::InputError;
use crate::report::Exit;
use crate::report::{Style, format1, merge};

#[derive(Args)]
pub struct Arguments {
    /// The JSON reports of runs or of shards
    #[arg(value_name = "REPORT", required = true)]
    reports: Vec<PathBuf>,
    #[command(flatten)]
    outputs: outputs::Options,
    /// Show every frame of every thread, and known findings in full
    #[arg(short, long)]
    verbose: bool,
}

pub fn report(arguments: &Arguments) -> Result<Exit, InputError> {
    let read = |path: &PathBuf| Ok((path.display().to_string(), format1::read(path)?));
    let run = merge::merge(arguments.reports.iter().map(read).collect::<Result<_, InputError>>()?)?;
    Outputs::new(&arguments.outputs, &arguments.reports)?.tell(
        &run,
        None,
        Style { colour: true, verbose: arguments.verbose },
        "",
    )?;
    Ok(Exit::of(&run))
}
