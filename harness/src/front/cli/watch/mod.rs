//! `forkcheck watch`. Standard output is the command's, so all that we say goes to standard error.

mod printer;

use crate::checks::watch::Recorder;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::time::Instant;

use clap::Args;

use super::command::{Interrupts, Proxy, user_command};
use super::console::{destination, say_on_stderr};
use super::deny::{self, Denied};
use super::witness::ReceivedSignal;
use crate::checks::watch::WatchJob;
use crate::input::{InputError, parse_timeout};
use crate::model::{Observation, Run};
use crate::protocol::UserFiles;
use crate::report::Exit;
use crate::report::{Style, format1, summary};
use crate::runner::Settings;
use crate::sys::Status;
use crate::text;
use printer::Printer;

#[derive(Args)]
pub struct Arguments {
    /// Write the results as JSON
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// End the command after this long, and say how it waits [default: no limit]
    #[arg(long, value_name = "TIME", value_parser = parse_timeout)]
    timeout: Option<Duration>,
    /// Warn of a process that has been stuck for this long
    #[arg(long, value_name = "TIME", value_parser = parse_timeout, default_value = "15s")]
    patience: Duration,
    #[command(flatten)]
    fake_gpu: super::fake_gpu::Options,
    /// Keep the kernels that Triton compiles for the faked GPU, in DIR/triton
    #[arg(long, value_name = "DIR", requires = "fake_gpu")]
    keep_cache: Option<PathBuf>,
    /// Let the command change your files after its first launch on the faked GPU, too
    #[arg(long, requires = "fake_gpu")]
    in_place: bool,
    /// Exit with 1 if this happens; may repeat
    #[arg(long, value_name = "KIND", value_delimiter = ',', conflicts_with = "no_trace")]
    deny: Vec<Denied>,
    /// Do not use ptrace, as sanitizers and debuggers need; there are then no stacks
    #[arg(long, conflicts_with = "fake_gpu")]
    no_trace: bool,
    /// Show every frame of every thread
    #[arg(short, long)]
    verbose: bool,
    /// The command and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

/// Makes the folder of `--keep-cache` first, so that no run is lost to a slip in its name.
fn make_folder(path: &Path) -> Result<PathBuf, InputError> {
    let made = std::fs::create_dir_all(path.join("triton")).and_then(|()| {
        crate::output::check_writable(&path.join("triton/entry"))?;
        std::path::absolute(path)
    });
    made.map_err(|error| {
        InputError::new(format!("cannot keep a cache in {}: {}", path.display(), error.kind()))
    })
}

pub fn watch(arguments: Arguments) -> Result<Exit, InputError> {
    let (devices, kept_cache) = (
        arguments.fake_gpu.devices(),
        arguments.keep_cache.as_deref().map(make_folder).transpose()?,
    );
    let Arguments { json, timeout, patience, in_place, deny, no_trace, verbose, command, .. } =
        arguments;
    let fake_gpu = devices.is_some();
    let words: Vec<String> =
        command.iter().map(|word| text::shell_word(&word.to_string_lossy())).collect();
    let mut command = user_command(command, devices)?;
    if kept_cache.is_some() {
        // Triton 3.6 gives the first kernel of a process another key than it would have later. With
        // Inductor's workers, chance would decide which kernels are first.
        command
            .default_variables
            .push(("TORCHINDUCTOR_COMPILE_THREADS".to_owned(), "1".to_owned()));
    }
    let (denies_init, denies_hazards) =
        (deny.contains(&Denied::CudaInit), deny.contains(&Denied::Hazards));
    let json =
        destination(&json, &Vec::from_iter(command.program.words.iter().map(PathBuf::from)))?;
    let style = Style { colour: true, verbose };
    let printer = Printer { style };
    let recorder = Recorder {
        command: words.join(" "),
        began: Instant::now(),
        has_fake_gpu: fake_gpu,
        denies_cuda_init: denies_init,
    };
    let job = WatchJob {
        command,
        timeout,
        patience,
        trace: Settings::default().trace && !no_trace,
        needs_tracing: fake_gpu || !deny.is_empty(),
        notes_threads: denies_hazards,

        kept_cache,
    };
    let mut proxy =
        Proxy { ends_with_group: false, report: json.as_ref(), interrupts: Interrupts::default() };
    let answer = proxy.supervise(&job, &UserFiles::of_single_run(fake_gpu, in_place), |finding| {
        let why = match finding.goes_on {
            true if matches!(finding.observation, Some(Observation::NoProgress)) => {
                "the command goes on, as it may only be idle"
            }
            true => "the command goes on, as this hang is not proved",
            false => "this process cannot wake; the command goes on, as it may yet end it",
        };
        printer.warn(&recorder.finding(&finding), why);
    });
    let interrupts = proxy.interrupts;
    let mut watched = match answer.unwrap_or_else(|error| Err(error.to_string())) {
        Ok(watched) => watched,
        // An interrupt in the first instant reaches the keeper too.
        Err(_) if !interrupts.from_outside.is_empty() => return Ok(Exit::Interrupted),
        Err(why) => return Err(InputError::new(why)),
    };
    // A signal to the group is the command's to handle. A key on the terminal is no interrupt of forkcheck.
    let ended_it = |signal: &ReceivedSignal| {
        signal.sender.is_some() && watched.status == Some(Status::Killed(signal.number))
    };
    let interrupted = interrupts.is_direct || interrupts.from_outside.iter().any(ended_it);
    let has_succeeded = watched.status == Some(Status::Exited(0));
    // A command that handles the group's signal and then succeeds was not ended by it.
    let was_ended = interrupted || !interrupts.from_outside.is_empty() && !has_succeeded;
    watched.at_interrupt.take_if(|_| !was_ended);

    let run = Run { denies_hazards, interrupted, ..recorder.run(&watched) };
    let written = json.map(|to| to.write(&format1::render(&run)));
    if let Some(finding) = &watched.at_interrupt {
        printer.warn(&recorder.finding(finding), "a signal has ended the command");
    }
    // After a success, they were helpers that are parked on purpose.
    for finding in watched.parked.iter().filter(|_| !has_succeeded) {
        printer.warn(
            &recorder.finding(finding),
            "this process could not wake, which may be why the command failed",
        );
    }
    for finding in watched.finding.iter().filter(|_| watched.is_excused) {
        printer.warn(&recorder.finding(finding), "this may come from the faked GPU");
    }
    let with_evidence = run.records.iter().filter(|record| record.outcome.finding.is_some());
    with_evidence.for_each(|record| printer.tell(record));
    if run.records.iter().any(|record| record.outcome.finding.is_some()) {
        printer.note(&format!("this was on {}", run.versions(&recorder.command).join(", ")));
    }
    let shows_inits = (fake_gpu || verbose) && !denies_init;
    let inits = if shows_inits { &watched.cuda_inits[..] } else { &[] };
    printer.tell_rest(&run.records, inits, has_succeeded && !denies_hazards);
    style.untraced(&run.records).inspect(|note| say_on_stderr(note));
    summary::private_changes(&run).inspect(|note| printer.note(note));
    written.transpose()?;
    if let Some((kernels, folder)) = watched.kept_kernels.clone().zip(job.kept_cache) {
        let folder = folder.join("triton").display().to_string();
        let kernels =
            kernels.map_err(|why| InputError::new(format!("cannot write {folder}: {why}")))?;
        printer.note(&format!("kept {} in {folder}", text::count(kernels, "kernel")));
    }
    interrupts.die_like(watched.status);

    let exit = Exit::of_watched(&run, watched.status);
    let had_driver =
        fake_gpu || watched.stand_in.real_driver.is_some() || crate::gpu::may_have_driver();
    // A denial that could not have failed is no pass.
    match watched.gaps.first().filter(|_| !deny.is_empty()) {
        _ if exit != Exit::Success => Ok(exit),
        Some(gap) => {
            Err(InputError::new(format!("cannot tell what `--deny` asks: {}", gap.detail))
                .help(&gap.remedy))
        }
        None if denies_init && !had_driver => Err(deny::without_driver("--fake-gpu")),
        None => Ok(exit),
    }
}
