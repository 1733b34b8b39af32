//! Progress on standard error: a bar on a terminal, plain lines in a log.

use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};

use super::console::say_on_stderr;
use crate::model::{Record, Verdict};
use crate::runner::ProgressListener;
use crate::text::{self, printable};

pub struct ProgressMeter(ProgressBar);

impl ProgressMeter {
    pub fn new(runs: usize) -> ProgressMeter {
        ProgressMeter::with(runs, "{spinner} [{bar:24}] {pos}/{len} {elapsed} {wide_msg}")
    }

    /// For work whose amount is not known beforehand.
    pub fn counting(things: &str) -> ProgressMeter {
        ProgressMeter::with(0, &format!("{{spinner}} {{pos}} {things} {{elapsed}} {{wide_msg}}"))
    }

    /// For runs that go on until a time is up. The bar shows how much of that time has passed.
    pub fn budgeted(budget: Duration) -> ProgressMeter {
        ProgressMeter::with(
            budget.as_millis() as usize,
            "{spinner} [{bar:24}] {elapsed} {wide_msg}",
        )
    }

    fn with(length: usize, template: &str) -> ProgressMeter {
        let style = ProgressStyle::with_template(template).expect("the template is valid");
        let bar = ProgressBar::new(length as u64).with_style(style.progress_chars("=> "));
        // The bar ticks on a thread of its own, and panics if that cannot start.
        if !bar.is_hidden() && crate::sys::can_start_threads(4) {
            bar.enable_steady_tick(Duration::from_millis(100));
        }
        ProgressMeter(bar)
    }

    /// Writes to standard output, above the bar.
    pub fn print(&self, text: &str) {
        self.0.suspend(|| super::console::say(text));
    }

    fn status(&self, line: String) {
        match self.0.is_hidden() {
            true => say_on_stderr(&format!("{line}\n")),
            false => self.0.set_message(line),
        }
    }
}

impl ProgressListener for ProgressMeter {
    fn note(&self, message: &str) {
        self.0.suspend(|| say_on_stderr(&format!("{}\n", printable(message))));
    }

    fn detail(&self, line: &str) {
        if !line.trim().is_empty() {
            self.status(format!("  {}", printable(&text::shorten(line.trim(), 200))));
        }
    }

    fn explored(&self, time: Duration, budget: Duration, runs: usize, left: usize) {
        if !self.0.is_hidden() {
            self.0.set_length(budget.as_millis() as u64);
            self.0.set_position(time.as_millis() as u64);
            self.0
                .set_message(format!("{}, and {left} known to be left", text::count(runs, "run")));
        }
    }

    fn ran(&self, record: Option<&Record>) {
        self.0.inc(1);
        if let Some(record) =
            record.filter(|r| !matches!(r.verdict(), Verdict::Skipped | Verdict::Broken))
        {
            let (verdict, time) = (record.verdict(), text::duration(record.time));
            self.status(printable(&format!(
                "[{verdict}] {} {} {time}",
                record.subject,
                record.title()
            )));
        }
    }
}

impl Drop for ProgressMeter {
    fn drop(&mut self) {
        match self.0.is_hidden() {
            true if self.0.position() > 0 && self.0.length() > Some(0) => say_on_stderr("\n"),
            true => {}
            false => self.0.finish_and_clear(),
        }
    }
}
