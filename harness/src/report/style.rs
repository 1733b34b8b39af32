//! How a report is to look, and the layout that all its parts share.

use crate::model::{Record, Standing, Verdict};
use crate::text::printable;
use anstyle::AnsiColor;

pub(super) const WIDTH: usize = 200;

#[derive(Clone, Copy, Default)]
pub struct Style {
    pub colour: bool,
    /// Every frame of every thread.
    pub verbose: bool,
}

/// Every line passes through here, so nothing that a subject wrote can steer the terminal.
pub fn indented(lines: &[String]) -> String {
    lines.iter().map(|line| format!("  {}\n", printable(line))).collect()
}

pub fn abridged(items: impl Iterator<Item = String>, limit: usize) -> String {
    let items: Vec<String> = items.collect();
    match items.len().saturating_sub(limit) {
        0 => items.join(", "),
        more => format!("{} and {more} more", items[..limit].join(", ")),
    }
}

impl Style {
    pub fn paint(self, style: anstyle::Style, text: impl std::fmt::Display) -> String {
        let style = if self.colour { style } else { anstyle::Style::new() };
        format!("{style}{text}{style:#}")
    }

    pub fn verdict(self, verdict: Verdict, text: impl std::fmt::Display) -> String {
        let style = match verdict {
            Verdict::Pass => AnsiColor::Green.on_default(),
            Verdict::Skipped => AnsiColor::Yellow.on_default(),
            Verdict::Inconclusive => AnsiColor::Yellow.on_default().bold(),
            Verdict::Broken => AnsiColor::Magenta.on_default().bold(),
            _ => AnsiColor::Red.on_default().bold(),
        };
        self.paint(style, text)
    }

    /// Paints by how a record stands.
    pub fn standing(self, record: &Record, text: String) -> String {
        match record.standing() {
            Standing::Known => self.verdict(Verdict::Skipped, text),
            Standing::UnexpectedPass => self.verdict(Verdict::Error, text),
            Standing::Inconclusive => self.verdict(Verdict::Inconclusive, text),
            _ => self.verdict(record.verdict(), text),
        }
    }

    pub fn warning(self, text: &str) -> String {
        self.paint(AnsiColor::Yellow.on_default().bold(), text)
    }
}
