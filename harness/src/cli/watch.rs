//! `forkcheck watch`. Standard output is the command's, so all that we say goes to standard error.

use std::ffi::OsString;
use std::io;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use clap::Args;
use nix::libc::{SI_KERNEL, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, siginfo_t};

use super::command::{exit_status, supervise, user_command};
use super::{FINDINGS, INTERRUPTED, parse_timeout, say_aside};
use crate::diagnosis::Finding;
use crate::input::Mistake;
use crate::keeper::{Answer, Order, Watch, Watched};
use crate::os::Status;
use crate::report::{Destination, Run, json};
use crate::report::{Record, Style};
use crate::runner::Settings;
use crate::text;
use crate::verdict::Verdict;

#[derive(Args)]
pub struct Arguments {
    /// Write the results as JSON
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// End the command after this long, and say how it waits [default: no limit]
    #[arg(long, value_name = "TIME", value_parser = parse_timeout)]
    timeout: Option<Duration>,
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
struct Teller {
    command: String,
    began: Instant,
    style: Style,
}

impl Teller {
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
        say_aside(&format!("\n{}", self.style.finding(&short, &[], &[])));
    }

    fn warn(&self, record: &Record, why: &str) {
        say_aside(&format!("\n{}: {why}", self.style.warning("forkcheck")));
        self.tell(record);
    }
}

pub fn watch(arguments: Arguments) -> Result<u8, Mistake> {
    let Arguments { json, timeout, no_trace, verbose, command } = arguments;
    let words: Vec<String> =
        command.iter().map(|word| text::shell_word(&word.to_string_lossy())).collect();
    let command = user_command(command)?;
    let json = json.as_deref().map(Destination::new).transpose()?;
    let style = Style { colour: true, verbose };
    let teller = Teller { command: words.join(" "), began: Instant::now(), style };
    let watch = Watch { command, timeout, trace: Settings::default().trace && !no_trace };
    let (watched, interrupted) =
        follow(watch, &teller).map_err(|error| Mistake::new(error.to_string()))?;

    let status = watched.status.map_or(FINDINGS, exit_status);
    let own = match watched.status {
        Some(Status::Exited(0)) => teller.record(Verdict::Pass, String::new()),
        Some(ended @ Status::Exited(_)) => teller.record(Verdict::Error, format!("it {ended}")),
        Some(ended @ Status::Killed(_)) => teller.record(Verdict::Crash, format!("it {ended}")),
        None => teller.record(Verdict::Error, "it was interrupted".to_owned()),
    };
    let own = watched.finding.map_or(own, |finding| teller.finding(finding));
    let mut records = vec![Record { untraced: watched.untraced, ..own }];
    records.extend(watched.others.into_iter().map(|finding| teller.finding(finding)));
    let parked: Vec<Record> =
        watched.parked.into_iter().map(|finding| teller.finding(finding)).collect();
    let written = json.map(|to| {
        let run = Run {
            records: records.clone(),
            warnings: parked.clone(),
            ..Run::new(&[], Vec::new(), interrupted)
        };
        to.write(&json::render(&run))
    });
    // After a success, they were helpers that are parked on purpose.
    for record in parked.iter().filter(|_| status != 0) {
        teller.warn(record, "this process could not wake, which may be why the command failed");
    }
    records.iter().filter(|record| record.finding.is_some()).for_each(|record| teller.tell(record));
    style.untraced(&records).inspect(|note| say_aside(note));
    written.transpose().map(|_| if interrupted { INTERRUPTED } else { status })
}

/// Waits for the keeper's account. Also returns whether forkcheck itself was told to stop.
fn follow(watch: Watch, teller: &Teller) -> io::Result<(Watched, bool)> {
    let mut interrupted = false;
    let on_signal = |signal: &siginfo_t| {
        // A key on the terminal has reached the command too, and it is the command's to handle.
        let sent = Some(signal.si_signo).filter(|_| signal.si_code != SI_KERNEL);
        interrupted |= matches!(sent, Some(SIGINT | SIGTERM));
        sent
    };
    let why = "this process cannot wake; the command goes on, as it may yet end it";
    let on_warning = |finding| teller.warn(&teller.finding(finding), why);
    match supervise(
        &Order::Watch(watch),
        &[SIGINT, SIGTERM, SIGQUIT, SIGUSR1, SIGUSR2],
        on_signal,
        on_warning,
    )? {
        Answer::Watched(watched) => Ok((*watched, interrupted)),
        Answer::Failed(why) => Err(io::Error::other(why)),
        other => unreachable!("a watch was answered with {other:?}"),
    }
}
