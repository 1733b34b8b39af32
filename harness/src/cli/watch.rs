//! `forkcheck watch`. Standard output is the command's, so all that we say goes to standard error.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use clap::Args;

use super::command::{Interrupts, Proxy, exit_status, user_command};
use super::destination;
use super::witness::ReceivedSignal;
use super::{FINDINGS, INTERRUPTED, parse_timeout, say_on_stderr};
use crate::input::InputError;
use crate::keeper::jobs::watch::WatchJob;
use crate::model::{Finding, Record, Run, Verdict};
use crate::report::{Style, format1};
use crate::runner::Settings;
use crate::sys::Status;
use crate::text;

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

/// Turns findings into records of one command, and prints them.
struct Printer {
    command: String,
    began: Instant,
    style: Style,
}

impl Printer {
    fn record(&self, verdict: Verdict, detail: String) -> Record {
        let record = Record::new(&self.command, "watch", None).ended(verdict, detail);
        Record {
            runs: 1,
            failures: usize::from(verdict != Verdict::Pass),
            time: self.began.elapsed(),
            ..record
        }
    }

    fn finding(&self, finding: Finding) -> Record {
        let record = self.record(finding.verdict, finding.detail.clone());
        Record { finding: Some(finding), ..record }.advised(&[])
    }

    fn tell(&self, record: &Record) {
        let short = Record { subject: text::shorten(&record.subject, 80), ..record.clone() };
        say_on_stderr(&format!("\n{}", self.style.finding(&short, &[], &[])));
    }

    fn warn(&self, record: &Record, why: &str) {
        say_on_stderr(&format!("\n{}: {why}", self.style.warning("forkcheck")));
        self.tell(record);
    }
}

pub fn watch(arguments: Arguments) -> Result<u8, InputError> {
    let Arguments { json, timeout, patience, no_trace, verbose, command } = arguments;
    let words: Vec<String> =
        command.iter().map(|word| text::shell_word(&word.to_string_lossy())).collect();
    let command = user_command(command)?;
    let json = destination(
        &json,
        &Vec::from_iter(command.arguments.iter().chain([&command.program]).map(PathBuf::from)),
    )?;
    let style = Style { colour: true, verbose };
    let printer = Printer { command: words.join(" "), began: Instant::now(), style };
    let job =
        WatchJob { command, timeout, patience, trace: Settings::default().trace && !no_trace };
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
    let mut records = vec![Record { untraced: watched.untraced, ..own }];
    records.extend(watched.others.into_iter().map(|finding| printer.finding(finding)));
    let parked: Vec<Record> =
        watched.parked.into_iter().map(|finding| printer.finding(finding)).collect();
    let unproved = watched.unproved.into_iter().map(|finding| printer.finding(finding));
    let written = json.map(|to| {
        let run = Run {
            records: records.clone(),
            warnings: parked.iter().cloned().chain(unproved).collect(),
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
    style.untraced(&records).inspect(|note| say_on_stderr(note));
    written.transpose()?;
    interrupts.die_like(watched.status);
    Ok(if interrupted { INTERRUPTED } else { status })
}
