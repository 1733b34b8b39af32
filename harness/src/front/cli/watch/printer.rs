//! What `watch` writes to standard error.

use std::time::Instant;

use crate::front::cli::console::say_on_stderr;
use crate::model::{ClueKind, CudaInit, Finding, Hazard, Record, Verdict};
use crate::report::{Style, cuda};
use crate::text;

/// Turns findings into records of one command, and prints them.
pub struct Printer {
    command: String,
    began: Instant,
    style: Style,
}

impl Printer {
    pub fn new(command: String, style: Style) -> Printer {
        Printer { command, began: Instant::now(), style }
    }

    pub fn record(&self, verdict: Verdict, detail: String) -> Record {
        let record = Record::new(&self.command, "watch", None).ended(verdict, detail);
        Record {
            runs: 1,
            failures: usize::from(verdict != Verdict::Pass),
            time: self.began.elapsed(),
            ..record
        }
    }

    pub fn finding(&self, finding: Finding) -> Record {
        let record = self.record(finding.verdict, finding.detail.clone());
        Record { finding: Some(finding), ..record }.advised(&[])
    }

    pub fn tell(&self, record: &Record) {
        // `tell_rest` speaks of the faked GPU, once for all records.
        let short = Record {
            subject: text::shorten(&record.subject, 80),
            fake_gpu: None,
            ..record.clone()
        };
        say_on_stderr(&format!("\n{}", self.style.finding(&short, &[], &[])));
    }

    /// Tells the hazards and initialisations that no finding has shown, and whether the GPU was faked.
    /// The first record is the command's own.
    pub fn tell_rest(&self, records: &[Record], inits: &[CudaInit]) {
        let (own, command) = (&records[0], text::shorten(&self.command, 80));
        let told = records.iter().filter(|record| record.finding.is_some());
        let told = Vec::from_iter(
            told.flat_map(|record| &record.hazards).filter(|hazard| hazard.is_gpus()),
        );
        for hazard in &own.hazards {
            if told.iter().all(|told| told.signature() != hazard.signature()) {
                say_on_stderr(&format!("\n{}", self.style.hazard_of(&command, hazard, None)));
            }
        }
        let is_shown = |init: &CudaInit| {
            let mut shown = own.hazards.iter().filter_map(Hazard::initialised_at);
            shown.any(|stack| stack.place() == init.stack.place())
        };
        for init in inits.iter().filter(|init| !is_shown(init)) {
            say_on_stderr(&format!("\n{}", self.style.cuda_init(init)));
        }
        if let Some(fake) = &own.fake_gpu {
            let has_use = records.iter().any(|record| record.has_clue(ClueKind::CudaAfterFork));
            let has_failed = own.may_need_real_gpu() || fake.was_fatal;
            let caveats = cuda::caveats(fake, has_failed && !has_use);
            for line in [cuda::FAKED.to_owned()].into_iter().chain(caveats) {
                say_on_stderr(&format!(
                    "{}: {}\n",
                    self.style.warning("note"),
                    text::printable(&line)
                ));
            }
        }
    }

    pub fn warn(&self, record: &Record, why: &str) {
        say_on_stderr(&format!("\n{}: {why}", self.style.warning("forkcheck")));
        self.tell(record);
    }
}
