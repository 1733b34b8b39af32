//! `forkcheck watch`. Standard output is the command's, so all that we say goes to standard error.

use std::ffi::OsString;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use clap::Args;
use nix::libc::{SI_KERNEL, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
use signal_hook::iterator::backend::SignalDelivery;
use signal_hook::iterator::exfiltrator::WithRawSiginfo;

use super::{FINDINGS, INTERRUPTED, parse_timeout, say_aside};
use crate::diagnosis::Finding;
use crate::input::Mistake;
use crate::keeper::{Answer, Keeper, Order, Watch, Watched};
use crate::os::Status;
use crate::report::json::Destination;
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
        Record { finding: Some(finding), ..record }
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
    let Arguments { json, timeout, no_trace, verbose, mut command } = arguments;
    let words: Vec<String> =
        command.iter().map(|word| text::shell_word(&word.to_string_lossy())).collect();
    let program = command.remove(0);
    if which::which(&program).is_err() {
        return Err(Mistake::new(format!(
            "cannot run {}: it is not found, or not executable",
            words[0]
        )));
    }
    let json = json.as_deref().map(Destination::new).transpose()?;
    let style = Style { colour: true, verbose };
    let teller = Teller { command: words.join(" "), began: Instant::now(), style };
    let ignored = crate::os::proc::status(nix::unistd::getpid()).map_or(0, |status| status.sigign);
    let watch = Watch {
        ignored,
        program,
        arguments: command,
        timeout,
        trace: Settings::default().trace && !no_trace,
    };
    let (watched, interrupted) =
        follow(watch, &teller).map_err(|error| Mistake::new(error.to_string()))?;

    let (status, own) = match watched.status {
        Some(Status::Exited(0)) => (0, teller.record(Verdict::Pass, String::new())),
        Some(ended @ Status::Exited(code)) => {
            (code as u8, teller.record(Verdict::Error, format!("it {ended}")))
        }
        Some(ended @ Status::Killed(signal)) => {
            (128 + signal as u8, teller.record(Verdict::Crash, format!("it {ended}")))
        }
        None => (FINDINGS, teller.record(Verdict::Error, "it was interrupted".to_owned())),
    };
    let own = watched.finding.map_or(own, |finding| teller.finding(finding));
    let mut records = vec![Record { untraced: watched.untraced, ..own }];
    records.extend(watched.others.into_iter().map(|finding| teller.finding(finding)));
    let parked: Vec<Record> =
        watched.parked.into_iter().map(|finding| teller.finding(finding)).collect();
    let written = json.map(|json| json.write(&records, &parked, &[], interrupted));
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
    let (readable, alert) = UnixStream::pair()?;
    let handled = [SIGINT, SIGTERM, SIGQUIT, SIGUSR1, SIGUSR2];
    let mut signals = SignalDelivery::with_pipe(readable, alert, WithRawSiginfo, handled)?;
    let mut keeper = Keeper::start()?;
    let streams =
        vec![io::stdin().as_fd().try_clone_to_owned()?, io::stdout().as_fd().try_clone_to_owned()?];
    keeper.send(&Order::Watch(watch), streams)?;
    let mut interrupted = false;
    loop {
        match keeper.receive_unless(Some(signals.get_read().as_fd()))? {
            Some(Answer::Watched(watched)) => {
                interrupted |= signals.pending().any(|signal| ends_run(&signal));
                return Ok((*watched, interrupted));
            }
            Some(Answer::Warning(finding)) => {
                let why = "this process cannot wake; the command goes on, as it may yet end it";
                teller.warn(&teller.finding(*finding), why);
            }
            Some(Answer::Failed(why)) => return Err(io::Error::other(why)),
            Some(other) => unreachable!("a watch was answered with {other:?}"),
            // A key on the terminal has reached the command too, and it is the command's to handle.
            None => {
                for signal in signals.pending().filter(|signal| signal.si_code != SI_KERNEL) {
                    interrupted |= ends_run(&signal);
                    keeper.send(&Order::Signal(signal.si_signo), Vec::new())?;
                }
            }
        }
    }
}

fn ends_run(signal: &nix::libc::siginfo_t) -> bool {
    signal.si_code != SI_KERNEL && matches!(signal.si_signo, SIGINT | SIGTERM)
}
