//! `forkcheck watch`. Standard output is the command's, so all that we say goes to standard error.

mod printer;

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::Args;

use super::command::{Interrupts, Proxy, exit_status, user_command};
use super::console::{FINDINGS, INTERRUPTED, destination, say_on_stderr};
use super::deny::{self, Denied};
use super::witness::ReceivedSignal;
use crate::checks::watch::WatchJob;
use crate::input::{InputError, parse_timeout};
use crate::model::{Record, Run, Verdict};
use crate::report::{Style, format1};
use crate::runner::Settings;
use crate::sys::Status;
use crate::targets::command::UserCommand;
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
    /// Give the command a stand-in for NVIDIA's driver, to find CUDA's faults with no GPU
    #[arg(long, conflicts_with = "no_trace")]
    fake_gpu: bool,
    /// Exit with 1 if this happens; may repeat
    #[arg(long, value_name = "KIND", value_delimiter = ',', conflicts_with = "no_trace")]
    deny: Vec<Denied>,
    /// Do not use ptrace, as sanitizers and debuggers need; there are then no stacks
    #[arg(long)]
    no_trace: bool,
    /// Show every frame of every thread
    #[arg(short, long)]
    verbose: bool,
    /// The command and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

pub fn watch(arguments: Arguments) -> Result<u8, InputError> {
    let Arguments { json, timeout, patience, fake_gpu, deny, no_trace, verbose, command } =
        arguments;
    let words: Vec<String> =
        command.iter().map(|word| text::shell_word(&word.to_string_lossy())).collect();
    let command = UserCommand { has_fake_gpu: fake_gpu, ..user_command(command)? };
    let (denies_init, denies_hazards) =
        (deny.contains(&Denied::CudaInit), deny.contains(&Denied::Hazards));
    let json = destination(
        &json,
        &Vec::from_iter(command.arguments.iter().chain([&command.program]).map(PathBuf::from)),
    )?;
    let style = Style { colour: true, verbose };
    let printer = Printer::new(words.join(" "), style);
    let job = WatchJob {
        command,
        timeout,
        patience,
        trace: Settings::default().trace && !no_trace,
        needs_tracing: fake_gpu || !deny.is_empty(),
        notes_threads: denies_hazards,
    };
    let mut proxy =
        Proxy { ends_with_group: false, report: json.as_ref(), interrupts: Interrupts::default() };
    let answer = proxy.supervise(&job, |finding| {
        let why = match finding.goes_on {
            true => "the command goes on, as this hang is not proved",
            false => "this process cannot wake; the command goes on, as it may yet end it",
        };
        printer.warn(&printer.finding(finding), why);
    });
    let interrupts = proxy.interrupts;
    let watched = match answer.unwrap_or_else(|error| Err(error.to_string())) {
        Ok(watched) => watched,
        // An interrupt in the first instant reaches the keeper too.
        Err(_) if !interrupts.from_outside.is_empty() => return Ok(INTERRUPTED),
        Err(why) => return Err(InputError::new(why)),
    };
    // A signal to the group is the command's to handle. A key on the terminal is no interrupt of forkcheck.
    let ended_it = |signal: &ReceivedSignal| {
        signal.sender.is_some() && watched.status == Some(Status::Killed(signal.number))
    };
    let interrupted = interrupts.is_direct || interrupts.from_outside.iter().any(ended_it);

    let status = watched.status.map_or(FINDINGS, exit_status);
    let own = match watched.status {
        Some(Status::Exited(0)) => printer.record(Verdict::Pass, String::new()),
        Some(ended @ Status::Exited(_)) => printer.record(Verdict::Error, format!("it {ended}")),
        Some(ended @ Status::Killed(_)) => printer.record(Verdict::Crash, format!("it {ended}")),
        None => printer.record(Verdict::Error, "it was interrupted".to_owned()),
    };
    let own = watched.finding.map_or(own, |finding| printer.finding(finding));
    let (untraced, hazards) = (watched.untraced, watched.hazards);
    let had_driver =
        fake_gpu || watched.stand_in.real_driver.is_some() || crate::gpu::may_have_driver();
    let stand_in = fake_gpu.then_some(watched.stand_in);
    let mut records = vec![Record { untraced, hazards, fake_gpu: stand_in, ..own }];
    let denied = watched.cuda_inits.iter().filter(|_| denies_init);
    records.extend(denied.map(|init| printer.finding(init.denied())));
    let has_cuda_use = !watched.cuda_uses.is_empty();
    for (finding, hazard) in watched.cuda_uses {
        records.push(Record { hazards: vec![hazard], ..printer.finding(finding) }.advised(&[]));
    }
    records.extend(watched.others.into_iter().map(|finding| printer.finding(finding)));
    let parked: Vec<Record> =
        watched.parked.into_iter().map(|finding| printer.finding(finding)).collect();
    let unproved = watched.unproved.into_iter().map(|finding| printer.finding(finding));
    let written = json.map(|to| {
        let run = Run {
            records: records.clone(),
            warnings: parked.iter().cloned().chain(unproved).collect(),
            cuda_inits: watched.cuda_inits.clone(),
            denies_hazards,
            machine: crate::sys::this_machine(),
            interrupted,
            ..Run::default()
        };
        to.write(&format1::render(&run))
    });
    // After a success, they were helpers that are parked on purpose.
    for record in parked.iter().filter(|_| status != 0) {
        printer.warn(record, "this process could not wake, which may be why the command failed");
    }
    records
        .iter()
        .filter(|record| record.finding.is_some())
        .for_each(|record| printer.tell(record));
    let shows_inits = (fake_gpu || verbose) && !denies_init;
    printer.tell_rest(&records, if shows_inits { &watched.cuda_inits } else { &[] });
    style.untraced(&records).inspect(|note| say_on_stderr(note));
    written.transpose()?;
    interrupts.die_like(watched.status);
    let is_denied = denies_init && !watched.cuda_inits.is_empty()
        || denies_hazards && !records[0].hazards.is_empty();
    if denies_init && !had_driver && status == 0 && !interrupted {
        return Err(deny::without_driver("--fake-gpu"));
    }
    Ok(match () {
        () if interrupted => INTERRUPTED,
        () if is_denied || has_cuda_use && status == 0 => FINDINGS,
        () => status,
    })
}
