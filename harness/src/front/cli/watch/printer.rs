//! What `watch` writes to standard error.

use crate::front::cli::console::say_on_stderr;
use crate::model::{CudaInit, Hazard, Record};
use crate::report::{Style, cuda};
use crate::text;

pub struct Printer {
    pub style: Style,
}

impl Printer {
    pub fn tell(&self, record: &Record) {
        // `tell_rest` speaks of the faked GPU, once for all records.
        let short = Record {
            subject: text::shorten(&record.subject, 80),
            fake_gpu: None,
            outcome: record.outcome.findings_alone().unwrap_or(record.outcome.clone()),
            ..record.clone()
        };
        say_on_stderr(&format!("\n{}", self.style.finding(&short, &[], &[])));
    }

    /// Tells the hazards and initialisations that no finding has shown, and whether the GPU was faked.
    /// The first record is the command's own. Hazards that `are_harmless` get a line each.
    pub fn tell_rest(&self, records: &[Record], inits: &[CudaInit], are_harmless: bool) {
        let (own, command) = (&records[0], text::shorten(&records[0].subject, 80));
        let told = records.iter().filter(|record| record.outcome.finding.is_some());
        let told = Vec::from_iter(
            told.flat_map(|record| &record.hazards).filter(|hazard| hazard.is_gpus()),
        );
        for hazard in &own.hazards {
            if told.iter().all(|told| told.signature() != hazard.signature()) {
                say_on_stderr(&match self.style.harmless_hazard(hazard).filter(|_| are_harmless) {
                    Some(line) => format!("{}: {line}\n", self.style.warning("hazard")),
                    None => format!("\n{}", self.style.hazard_of(&command, hazard, None)),
                });
            }
        }
        let is_shown = |init: &CudaInit| {
            let mut shown = own.hazards.iter().filter_map(Hazard::initialised_at);
            shown.any(|stack| stack.place() == init.stack.place())
        };
        for init in inits.iter().filter(|init| !is_shown(init)) {
            say_on_stderr(&format!("\n{}", self.style.cuda_init(init)));
        }
        // `Style::untraced` speaks of a run with no tracing at all.
        for gap in own.outcome.gaps().iter().filter(|_| own.untraced.is_none()) {
            let line = text::printable(&format!("{}; {}", gap.detail, gap.remedy));
            say_on_stderr(&format!("{}: {line}\n", self.style.warning("gap")));
        }
        if let Some(fake) = &own.fake_gpu {
            self.note(cuda::FAKED);
            cuda::caveats(fake).iter().for_each(|line| self.note(line));
        }
    }

    pub fn note(&self, line: &str) {
        say_on_stderr(&format!("{}: {}\n", self.style.warning("note"), text::printable(line)));
    }

    pub fn warn(&self, record: &Record, why: &str) {
        say_on_stderr(&format!("\n{}: {why}", self.style.warning("forkcheck")));
        self.tell(record);
    }
}
