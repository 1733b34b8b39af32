//! What each agent did and when, for the picture of a finding.

use std::time::Instant;

use super::Stage;
use crate::keeper::member::Member;
use crate::model::{Lane, Span, Timeline};
use crate::sys::proc;

const THREAD_LIMIT: usize = 16;

impl Stage<'_> {
    pub fn timeline(&self) -> Timeline {
        let zero = self.members.iter().map(|member| member.born).min().unwrap_or_else(Instant::now);
        let seconds = |at: Instant| at.duration_since(zero).as_micros() as f64 / 1e6;
        let span = |name: &str, began, ended: Option<Instant>| Span {
            name: name.to_owned(),
            began: seconds(began),
            ended: ended.map(seconds),
        };
        let thread =
            |tid| Some(span(&proc::living_name(tid)?, self.tree.threads.get(&tid)?.born, None));
        let lane = |member: &Member| Lane {
            life: span(&member.name, member.born, member.ended.map(|(_, at)| at)),
            steps: member
                .history
                .iter()
                .map(|(text, began, ended)| span(text, *began, *ended))
                .collect(),
            threads: (member.living().into_iter().flat_map(proc::threads).skip(1))
                .filter_map(thread)
                .take(THREAD_LIMIT)
                .collect(),
        };
        let shown =
            self.members.iter().filter(|member| !member.retired || member.failure.is_some());
        Timeline { seconds: seconds(Instant::now()), processes: shown.map(lane).collect() }
    }
}
