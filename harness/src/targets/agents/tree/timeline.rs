//! What each agent did and when, for the picture of a finding.

use std::time::Instant;

use super::AgentTree;
use crate::model::{Lane, Span, Timeline};
use crate::sys::proc;
use crate::targets::agents::process::AgentProcess;

const THREAD_LIMIT: usize = 16;

impl AgentTree<'_> {
    pub fn timeline(&self) -> Timeline {
        let zero =
            self.agents.iter().map(|process| process.born).min().unwrap_or_else(Instant::now);
        let seconds = |at: Instant| at.duration_since(zero).as_micros() as f64 / 1e6;
        let span = |name: &str, began, ended: Option<Instant>| Span {
            name: name.to_owned(),
            began: seconds(began),
            ended: ended.map(seconds),
        };
        let thread = |tid| {
            Some(span(&proc::living_name(tid)?, self.tracer.table.threads.get(&tid)?.born, None))
        };
        let lane = |process: &AgentProcess| Lane {
            life: span(&process.name, process.born, process.ended.map(|(_, at)| at)),
            steps: process
                .history
                .iter()
                .map(|(text, began, ended)| span(text, *began, *ended))
                .collect(),
            threads: (process.living().into_iter().flat_map(proc::threads).skip(1))
                .filter_map(thread)
                .take(THREAD_LIMIT)
                .collect(),
        };
        let shown =
            self.agents.iter().filter(|process| !process.retired || process.failure.is_some());
        Timeline { seconds: seconds(Instant::now()), processes: shown.map(lane).collect() }
    }
}
