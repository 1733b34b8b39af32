//! One hazard as text.

use anstyle::Effects;

use super::cuda;
use super::style::{Style, WIDTH, abridged, indented};
use crate::model::{Hazard, Record, Schedule};
use crate::text::{self, printable};

impl Style {
    /// A hazard, and the cases that passed in spite of it.
    pub fn hazard(self, hazard: &Hazard, records: &[&Record]) -> String {
        let mut passed = abridged(records.iter().map(|record| record.title()), 6);
        if records.iter().any(|record| record.fake_gpu.is_some()) {
            passed += &format!("; {}", cuda::FAKED);
        }
        let subject = records.first().map_or("", |record| &record.subject);
        let is_explored = matches!(hazard, Hazard::Cache { .. });
        self.hazard_of(subject, hazard, (!is_explored).then_some(&passed))
    }

    pub fn hazard_of(self, subject: &str, hazard: &Hazard, passed: Option<&str>) -> String {
        let mut lines = self.hazard_lines(hazard);
        lines.extend(passed.map(|cases| format!("passed all the same: {cases}")));
        let subject = self.paint(Effects::BOLD.into(), printable(subject));
        format!("{}  {subject}\n{}", self.warning("hazard"), indented(&lines))
    }

    /// One line for a fork after CUDA was initialised, whose child did not use it. `-v` wants the whole hazard.
    pub fn harmless_hazard(self, hazard: &Hazard) -> Option<String> {
        let Hazard::GpuDriver { initialised_at: Some(stack), forked_at, .. } = hazard else {
            return None;
        };
        let [init, fork] =
            [Some(&**stack), forked_at.as_deref()].map(|it| self.whereabouts(None, it));
        let line = format!(
            "CUDA was initialised{init}, and the process then forked{fork}; no child used it"
        );
        (!self.verbose).then(|| printable(&line))
    }

    /// What the hazard is, and the remedy if its evidence supports one.
    pub fn hazard_lines(self, hazard: &Hazard) -> Vec<String> {
        let remedy = hazard.initialised_at().map(|stack| cuda::remedies(stack).join("; or "));
        let mut lines = self.describe(hazard);
        lines.extend(remedy.map(|remedy| format!("remedy: {remedy}")));
        lines
    }

    pub(super) fn describe(self, hazard: &Hazard) -> Vec<String> {
        match hazard {
            Hazard::Threads { process, threads } => self
                .thread_groups(threads)
                .map(|group| format!("{process} forked with {group}"))
                .collect(),
            Hazard::Cache { detail, examples } => std::iter::once(detail.clone())
                .chain(examples.iter().map(Schedule::example))
                .collect(),
            Hazard::IgnoredFault { process, detail } => {
                let detail = text::shorten(detail, WIDTH);
                vec![format!("{process} had a fault that failed no step: {detail}")]
            }
            Hazard::GpuDriver { process, device, initialised_in, initialised_at: None, .. } => {
                let step = self.whereabouts(initialised_in.as_ref(), None);
                vec![format!(
                    "{process} forked after it had initialised the GPU driver{step} ({device} is open)"
                )]
            }
            Hazard::GpuDriver {
                process,
                initialised_in,
                initialised_at: Some(stack),
                forked_in,
                forked_at,
                ..
            } => {
                let mut lines = self.initialisation(initialised_in.as_ref(), stack);
                let place = self.whereabouts(forked_in.as_ref(), forked_at.as_deref());
                lines.push(format!("{process} then forked{place}"));
                lines
            }
        }
    }
}
