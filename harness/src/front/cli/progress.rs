//! Progress on standard error: a bar on a terminal, plain lines in a log.

use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};

use super::console::say_on_stderr;
use crate::model::{Record, Verdict};
use crate::runner::ProgressListener;
use crate::text::{self, printable};

/// How often a log gets a line on a check's progress.
const LOG_INTERVAL: Duration = Duration::from_secs(15);

/// What a check has done, and when it should end.
type Status = (String, Option<Instant>);

pub struct ProgressMeter {
    bar: ProgressBar,
    /// Where there is no terminal, to the thread that prints a check's last status from time to time.
    log: Option<Sender<Status>>,
}

fn status_line((done, end): &Status) -> String {
    match end.map(|end| end.saturating_duration_since(Instant::now()).as_secs()) {
        None => done.clone(),
        Some(rest @ ..100) => format!("{done}; about {} s more", rest.max(1).next_multiple_of(5)),
        Some(rest) => format!("{done}; about {} min more", rest.div_ceil(60)),
    }
}

/// The thread ends when the sender is dropped.
fn start_log() -> Option<Sender<Status>> {
    let ((sender, receiver), began) = (mpsc::channel(), Instant::now());
    let print = move || {
        let (mut status, mut due) = (("starting".to_owned(), None), LOG_INTERVAL);
        loop {
            match receiver.recv_timeout(due.saturating_sub(began.elapsed())) {
                Ok(newer) => status = newer,
                Err(RecvTimeoutError::Disconnected) => return,
                Err(RecvTimeoutError::Timeout) => {
                    say_on_stderr(&format!(
                        "after {} s: {}\n",
                        due.as_secs(),
                        status_line(&status)
                    ));
                    due += LOG_INTERVAL;
                }
            }
        }
    };
    std::thread::Builder::new().spawn(print).ok().map(|_| sender)
}

impl ProgressMeter {
    pub fn new(runs: usize) -> ProgressMeter {
        ProgressMeter::with(runs, "{spinner} [{bar:24}] {pos}/{len} {elapsed} {wide_msg}")
    }

    /// For a check, which tells its own [status](ProgressListener::status).
    pub fn of_check() -> ProgressMeter {
        let mut meter = ProgressMeter::with(0, "{spinner} {elapsed} {wide_msg}");
        meter.log = meter.bar.is_hidden().then(start_log).flatten();
        meter
    }

    fn with(length: usize, template: &str) -> ProgressMeter {
        let style = ProgressStyle::with_template(template).expect("the template is valid");
        let bar = ProgressBar::new(length as u64).with_style(style.progress_chars("=> "));
        // The bar ticks on a thread of its own, and panics if that cannot start.
        if !bar.is_hidden() && crate::sys::can_start_threads(4) {
            bar.enable_steady_tick(Duration::from_millis(100));
        }
        ProgressMeter { bar, log: None }
    }

    /// Writes to standard output, above the bar.
    pub fn print(&self, text: &str) {
        self.bar.suspend(|| super::console::say(text));
    }

    fn show(&self, line: String) {
        match self.bar.is_hidden() {
            true => say_on_stderr(&format!("{line}\n")),
            false => self.bar.set_message(line),
        }
    }
}

impl ProgressListener for ProgressMeter {
    fn note(&self, message: &str) {
        self.bar.suspend(|| say_on_stderr(&format!("{}\n", printable(message))));
    }

    fn detail(&self, line: &str) {
        if !line.trim().is_empty() {
            self.show(format!("  {}", printable(&text::shorten(line.trim(), 200))));
        }
    }

    fn status(&self, done: &str, rest: Option<Duration>) {
        let status = (printable(done), rest.map(|rest| Instant::now() + rest));
        match &self.log {
            Some(log) => _ = log.send(status),
            None => self.bar.set_message(status_line(&status)),
        }
    }

    fn ran(&self, record: Option<&Record>) {
        self.bar.inc(1);
        if let Some(record) =
            record.filter(|r| !matches!(r.verdict(), Verdict::Skipped | Verdict::Broken))
        {
            let (verdict, time) = (record.verdict(), text::duration(record.time));
            self.show(printable(&format!(
                "[{verdict}] {} {} {time}",
                record.subject,
                record.title()
            )));
        }
    }
}

impl Drop for ProgressMeter {
    fn drop(&mut self) {
        match self.bar.is_hidden() {
            true if self.bar.position() > 0 && self.bar.length() > Some(0) => say_on_stderr("\n"),
            true => {}
            false => self.bar.finish_and_clear(),
        }
    }
}
