//! Annotations and the job summary, under GitHub Actions.

use std::io::{self, Write};

use super::style::Style;
use super::summary;
use crate::model::Run;
use crate::text::printable;

pub fn is_here() -> bool {
    std::env::var_os("GITHUB_ACTIONS").is_some_and(|value| value == "true")
}

/// A workflow command, on one line whatever its parts hold.
pub fn annotation(level: &str, title: &str, message: &str) -> String {
    let data = |text: &str| text.replace('%', "%25").replace('\r', "%0D").replace('\n', "%0A");
    let title = data(&printable(title)).replace(':', "%3A").replace(',', "%2C");
    format!("::{level} title={title}::{}\n", data(message.trim_end()))
}

pub fn annotations(run: &Run) -> String {
    let findings = summary::findings(run, Style::default()).into_iter().map(|(record, text)| {
        annotation(
            "error",
            &format!("{}: {} {}", record.cell(), record.subject, record.title()),
            &text,
        )
    });
    let hazards =
        summary::hazards(run, Style::default()).into_iter().filter(|_| run.denies_hazards);
    let hazards = hazards
        .map(|(record, text)| annotation("error", &format!("hazard: {}", record.subject), &text));
    findings
        .chain(hazards)
        .chain(run.why_incomplete().map(|why| annotation("error", "forkcheck", &printable(&why))))
        .collect()
}

/// Other commands of the same step may have written to it already.
pub fn add_to_summary(markdown: &str) -> io::Result<()> {
    let Some(path) = std::env::var_os("GITHUB_STEP_SUMMARY").filter(|path| !path.is_empty()) else {
        return Ok(());
    };
    writeln!(std::fs::File::options().create(true).append(true).open(path)?, "\n{markdown}")
}
