//! `forkcheck precompile`.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use clap::{Args, value_parser};
use sha2::{Digest, Sha256};

use super::console::{listen_for_interrupt, say, say_on_stderr};
use super::kernel::{self, Grid};
use super::progress::ProgressMeter;
use crate::input::{InputError, parse_timeout};
use crate::model::{Error, Start};
use crate::pool::Pool;
use crate::report::Exit;
use crate::runner::ProgressListener;
use crate::subject::{Registry, Spec};
use crate::sys::interrupt;
use crate::text::{self, printable};

/// Jobs in the pool for each worker: enough to keep it busy, and few enough to keep memory flat.
const BACKLOG: usize = 4;

#[derive(Args)]
pub struct Arguments {
    /// A CUDA C++, Triton or WAT file, or any text file for an adapter
    #[arg(value_name = "KERNEL_FILE")]
    file: PathBuf,
    /// NAME[@VERSION][,key=value]... or an adapter's path
    #[arg(short, long)]
    subject: String,
    /// A constant and its values, as in BLOCK=64,128; every combination is compiled
    #[arg(short = 'D', long = "define", value_name = "NAME=VALUES")]
    defines: Vec<String>,
    /// The type of a Triton parameter, as in x=*fp16 [default: *fp32 for pointers, else i32]
    #[arg(short = 'T', long = "type", value_name = "NAME=TYPE")]
    types: Vec<String>,
    /// The function to compile, in a Triton file that has several
    #[arg(long, value_name = "NAME")]
    entry: Option<String>,
    /// The folder for the saved artifacts
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// How many workers compile [default: the number of cores]
    #[arg(short, long, value_name = "N", value_parser = value_parser!(u32).range(1..=256))]
    jobs: Option<u32>,
    /// How the workers start: fork, spawn or forkserver
    #[arg(long, default_value = "spawn", value_parser = Start::parse)]
    start: Start,
    /// The bound on each compile
    #[arg(long, value_name = "TIME", default_value = "5m", value_parser = parse_timeout)]
    timeout: Duration,
    /// Show the whole message of each failure
    #[arg(short, long)]
    verbose: bool,
}

/// A label that is no safe name for a file is made one, with a digest to keep it apart from others.
fn file_name(label: &str) -> String {
    let safe = |c: &char| c.is_alphanumeric() || "-_=.+".contains(*c);
    let kept: String = label.chars().filter(safe).collect();
    let kept = &kept[..kept.floor_char_boundary(200)];
    match kept == label {
        true => format!("{label}.fka"),
        false => format!("{kept}-{:.12}.fka", format!("{:x}", Sha256::digest(label))),
    }
}

pub fn precompile(arguments: &Arguments) -> Result<Exit, InputError> {
    let (began, spec) = (Instant::now(), Spec::parse(&arguments.subject, &Registry::default())?);
    let kernel = kernel::read(&arguments.file, &arguments.entry, &arguments.types, &[&spec])?;
    let grid = Grid::parse(&arguments.defines)?;
    let out = arguments.out.display();
    crate::output::check_writable(&arguments.out.join("artifact"))
        .map_err(|error| InputError::new(format!("cannot write to {out}: {}", error.kind())))?;
    listen_for_interrupt()?;
    let workers =
        arguments.jobs.map_or_else(crate::sys::cores, |jobs| jobs as usize).min(grid.size());
    let meter = ProgressMeter::new(grid.size());
    let builder =
        Pool::builder("").workers(workers).start(arguments.start).timeout(arguments.timeout);
    let mut pool = match builder.open_with(spec, &meter) {
        Ok(pool) => pool,
        Err(_) if interrupt::is_raised() => return Ok(Exit::Interrupted),
        Err(error) => {
            drop(meter);
            say_on_stderr(&format!(
                "error: cannot use {}\n{}",
                printable(&arguments.subject),
                in_full(&error)
            ));
            return Ok(Exit::Trouble);
        }
    };
    let mut waiting = (0..grid.size()).map(|index| grid.apply(index, kernel.clone()));
    waiting.by_ref().take(workers * BACKLOG).for_each(|kernel| _ = pool.submit(kernel));
    let (mut saved, mut failed) = (0, 0);
    while let Some((job, result)) = pool.next_result().filter(|_| !interrupt::is_raised()) {
        waiting.next().map(|kernel| pool.submit(kernel));
        let label = grid.label(&kernel, job as usize);
        match result.and_then(|artifact| artifact.save(arguments.out.join(file_name(&label)))) {
            Ok(()) => saved += 1,
            Err(error) => {
                failed += 1;
                let rest = if arguments.verbose { in_full(&error) } else { String::new() };
                meter.print(&format!(
                    "failed  {}  {}\n{rest}",
                    printable(&label),
                    printable(&text::shorten(&error.gist(), 300))
                ));
            }
        }
        meter.ran(None);
    }
    drop((meter, pool));
    let (time, ending) = (
        text::duration(began.elapsed()),
        if interrupt::is_raised() { "; interrupted" } else { "" },
    );
    say(&format!(
        "{saved} saved in {}, {failed} failed, in {time}{ending}\n",
        printable(&out.to_string())
    ));
    Ok(match () {
        () if interrupt::is_raised() => Exit::Interrupted,
        () if failed > 0 => Exit::Findings,
        () => Exit::Success,
    })
}

fn in_full(error: &Error) -> String {
    error.to_string().lines().map(|line| format!("  {}\n", printable(line))).collect()
}
