//! The threads that a fork lost, as text.

use super::style::{Style, abridged};
use crate::model::{LostThread, PythonFrame};
use crate::text;

impl Style {
    pub(super) fn lost_threads(self, threads: &[LostThread]) -> Vec<String> {
        let groups = self.thread_groups(threads).map(|group| format!("the fork lost {group}"));
        let fork = threads.iter().rev().find_map(|thread| thread.forked_at.as_ref());
        groups
            .chain(fork.map(|line| format!("the fork was at {}", self.source_line(line))))
            .collect()
    }

    /// Describes threads, those that the same code started in the same step together.
    pub(super) fn thread_groups(self, threads: &[LostThread]) -> impl Iterator<Item = String> {
        let line = |frame: &PythonFrame| (frame.file.clone(), frame.line);
        let groups = text::grouped(threads.iter(), |thread| {
            (&thread.started_by, &thread.started_in, thread.started_at.as_ref().map(line))
        });
        groups.into_iter().map(move |group| {
            let mut names: Vec<String> = group.iter().map(|thread| thread.name.clone()).collect();
            names.dedup();
            let names = abridged(names.into_iter(), 4);
            let origin = self.origin(group[0]);
            let started = if origin.is_empty() { "" } else { ", started" };
            format!("{}: {names}{started}{origin}", text::count(group.len(), "thread"))
        })
    }

    fn origin(self, thread: &LostThread) -> String {
        let by = thread.started_by.as_ref().filter(|_| !thread.is_pythons()).map(|frame| {
            let library = frame.library.as_deref().unwrap_or_default();
            match frame.function {
                Some(_) => format!(" by {library} ({})", text::shorten(&frame.brief(), 100)),
                None => format!(" by {library}"),
            }
        });
        let step = thread.started_in.as_ref().map(|place| format!(" in {place}"));
        let line = thread.started_at.as_ref().map(|line| format!(" at {}", self.source_line(line)));
        by.into_iter().chain(step).chain(line).collect()
    }
}
