//! `forkcheck precompile`.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use clap::{Args, value_parser};
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::progress::ProgressMeter;
use super::{
    FINDINGS, INTERRUPTED, SUCCESS, TROUBLE, listen_for_interrupt, parse_timeout, say,
    say_on_stderr,
};
use crate::input::InputError;
use crate::model::{Error, Kernel, Start};
use crate::pool::Pool;
use crate::runner::ProgressListener;
use crate::subject::{Registry, Spec};
use crate::sys::interrupt;
use crate::text::{self, printable};

const COMBINATION_LIMIT: usize = 100_000;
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

/// Each constant, with its values.
struct Grid(Vec<(String, Vec<String>)>);

fn pair<'a>(flag: &str, text: &'a str) -> Result<(&'a str, &'a str), InputError> {
    let is_name =
        |name: &str| !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || c == '_');
    let halves = text.split_once('=').map(|(name, value)| (name.trim(), value.trim()));
    halves.filter(|(name, value)| is_name(name) && !value.is_empty()).ok_or_else(|| {
        InputError::new(format!("`{flag} {text}` is not `NAME=VALUE`"))
            .help("as in `-D BLOCK=64,128` or `-T x=*fp16`")
    })
}

impl Grid {
    fn parse(defines: &[String]) -> Result<Grid, InputError> {
        let mut grid = Grid(Vec::new());
        for define in defines {
            let (name, list) = pair("-D", define)?;
            if grid.0.iter().any(|(known, _)| known == name) {
                return Err(InputError::new(format!("`{name}` is defined twice"))
                    .help("list its values with commas"));
            }
            let mut seen = std::collections::HashSet::new();
            let values = list
                .split(',')
                .map(str::trim)
                .filter(|value| !value.is_empty() && seen.insert(*value));
            grid.0.push((name.to_owned(), values.map(str::to_owned).collect()));
        }
        match grid.size() {
            0 => Err(InputError::new("a `-D` has no value")),
            1..=COMBINATION_LIMIT => Ok(grid),
            _ => Err(InputError::new(format!(
                "the combinations are over the limit of {COMBINATION_LIMIT}"
            ))),
        }
    }

    fn size(&self) -> usize {
        self.0.iter().fold(1, |size, (_, values)| size.saturating_mul(values.len()))
    }

    fn combination(&self, mut index: usize) -> Vec<(&str, &str)> {
        let mut chosen = Vec::new();
        for (name, values) in self.0.iter().rev() {
            chosen.insert(0, (name.as_str(), values[index % values.len()].as_str()));
            index /= values.len();
        }
        chosen
    }

    /// `kernel-BLOCK=64-STAGES=2`.
    fn label(&self, kernel: &Kernel, index: usize) -> String {
        let parts =
            self.combination(index).into_iter().map(|(name, value)| format!("-{name}={value}"));
        std::iter::once(kernel.name.clone()).chain(parts).collect()
    }
}

/// A number or a truth value if the text is exactly one, so that a macro keeps its spelling.
fn constant(text: &str) -> Value {
    let parsed = serde_json::from_str::<Value>(text).ok();
    parsed
        .filter(|value| !value.is_string() && *value.to_string() == *text)
        .unwrap_or_else(|| text.into())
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

fn kernel_of(arguments: &Arguments, spec: &Spec) -> Result<Kernel, InputError> {
    let mut kernel = Kernel { entry: arguments.entry.clone(), ..Kernel::read(&arguments.file)? };
    if !spec.reads(&kernel) {
        return Err(InputError::new(format!(
            "{} is not in {}'s language",
            arguments.file.display(),
            spec.name
        )));
    }
    for text in &arguments.types {
        kernel = pair("-T", text).map(|(name, notation)| kernel.with_type(name, notation))?;
    }
    Ok(kernel)
}

pub fn precompile(arguments: &Arguments) -> Result<u8, InputError> {
    let (began, spec) = (Instant::now(), Spec::parse(&arguments.subject, &Registry::default())?);
    let (kernel, grid) = (kernel_of(arguments, &spec)?, Grid::parse(&arguments.defines)?);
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
        Err(_) if interrupt::is_raised() => return Ok(INTERRUPTED),
        Err(error) => {
            drop(meter);
            say_on_stderr(&format!(
                "error: cannot use {}\n{}",
                printable(&arguments.subject),
                in_full(&error)
            ));
            return Ok(TROUBLE);
        }
    };
    let with_constants = |index| {
        let constants = grid.combination(index).into_iter();
        constants.fold(kernel.clone(), |kernel, (name, value)| {
            kernel.with_constant(name, constant(value))
        })
    };
    let mut waiting = (0..grid.size()).map(with_constants);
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
        () if interrupt::is_raised() => INTERRUPTED,
        () if failed > 0 => FINDINGS,
        () => SUCCESS,
    })
}

fn in_full(error: &Error) -> String {
    error.to_string().lines().map(|line| format!("  {}\n", printable(line))).collect()
}
