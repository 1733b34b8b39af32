//! Tells a run that the cache answered from one that compiled again, by what the controls did.

use std::collections::{BTreeMap, BTreeSet};

use super::job::Played;
use super::output;
use crate::cache::{Names, Operation};
use crate::sys::calls::Verb;

/// What a hit looks like.
pub struct Hit {
    /// The changes that only a miss asks for, each as a verb and the shape of a path.
    miss_writes: BTreeSet<(String, String)>,
    entry: Option<LargestEntry>,
    /// The lines that a command prints on every miss, and on no hit.
    miss_lines: BTreeSet<String>,
    /// The failures that a clean hit has, and those that a clean miss has.
    hit_failures: BTreeSet<(u16, i32)>,
    miss_failures: BTreeSet<(u16, i32)>,
}

/// The files of one shape, of which a hit reads more than of any other.
struct LargestEntry {
    shape: String,
    /// How much a hit must read of them, and of how many.
    least_bytes: u64,
    files: usize,
}

/// What one process, or one job, has done with the cache.
pub struct Use<'a> {
    operations: Vec<&'a Operation>,
    lines: BTreeSet<String>,
    is_whole: bool,
}

impl<'a> Use<'a> {
    pub fn of_all(played: &'a Played) -> Use<'a> {
        Use::of(played, |_| true)
    }

    pub fn of_rank(played: &'a Played, rank: usize) -> Use<'a> {
        Use::of(played, |it| it == rank)
    }

    fn of(played: &'a Played, is_wanted: impl Fn(usize) -> bool) -> Use<'a> {
        let ends = played.ends.iter().filter(|end| is_wanted(end.rank));
        Use {
            operations: played.log.operations.iter().filter(|it| is_wanted(it.rank)).collect(),
            lines: ends.flat_map(|end| output::lines(&end.stdout)).collect(),
            is_whole: played.log.unrecorded == 0,
        }
    }

    pub fn kinds(&self, names: &Names) -> BTreeSet<u16> {
        self.operations.iter().map(|it| names.kind(it.verb, it.is_write, &it.path)).collect()
    }
}

fn writes(played: &Use, names: &Names) -> BTreeSet<(String, String)> {
    let writes = played.operations.iter().filter(|operation| operation.is_write);
    writes.map(|operation| (operation.verb.to_string(), names.shape(&operation.path))).collect()
}

fn bytes_read(played: &Use, names: &Names) -> BTreeMap<String, u64> {
    let mut bytes = BTreeMap::new();
    for operation in played.operations.iter().filter(|it| it.verb != Verb::Write && it.bytes > 0) {
        *bytes.entry(names.shape(&operation.path)).or_default() += operation.bytes;
    }
    bytes
}

fn files_read<'a>(played: &Use<'a>, shape: &str, names: &Names) -> BTreeSet<&'a str> {
    let reads = played.operations.iter().filter(|it| it.verb != Verb::Write && it.bytes > 0);
    reads.map(|it| it.path.as_str()).filter(|path| names.shape(path) == shape).collect()
}

/// Whether one process wrote a file, or the draft that became it, from its start to its close with no fault.
fn was_written_whole(path: &str, rounds: &[Played]) -> bool {
    let all = Vec::from_iter(rounds.iter().enumerate().flat_map(|(round, played)| {
        played.log.operations.iter().map(move |it| ((round, it.rank), it))
    }));
    let mut changes = all.iter().filter(|(_, it)| it.path == path && it.is_change);
    let draft = changes.next_back().and_then(|(_, it)| it.old_path.as_deref()).unwrap_or(path);
    let on_draft = || all.iter().filter(|(_, it)| it.path == draft);
    let Some((writer, _)) = on_draft().find(|(_, it)| it.verb == Verb::Write) else { return false };
    let own = || on_draft().filter(|(who, _)| who == writer).map(|(_, it)| it);
    let last_write_or_close = own().rfind(|it| matches!(it.verb, Verb::Write | Verb::Close));
    on_draft().all(|(who, it)| who == writer || !it.is_change)
        && own().all(|it| it.alteration.is_none())
        && last_write_or_close.is_some_and(|it| it.verb == Verb::Close)
}

/// What every miss has, and no hit.
fn only_in_misses<T: Ord + Clone>(
    misses: &[Use],
    hits: &[Use],
    of: impl Fn(&Use) -> BTreeSet<T>,
) -> BTreeSet<T> {
    let common = misses.iter().map(&of).reduce(|all, one| &all & &one);
    hits.iter().fold(common.unwrap_or_default(), |all, hit| &all - &of(hit))
}

impl Hit {
    /// `None` if the later runs of the controls wrote all that their first did.
    pub fn learn(misses: &[Use], hits: &[Use], names: &Names) -> Option<Hit> {
        let miss_writes = only_in_misses(misses, hits, |played| writes(played, names));
        // A hit that does not make the folders again has not shown that it takes anything from them.
        let stores = |(verb, _): &(String, String)| *verb != Verb::Mkdir.to_string();
        if !miss_writes.iter().any(stores) || hits.iter().any(|hit| !hit.is_whole) {
            return None;
        }
        let rewritten = BTreeSet::from_iter(
            hits.iter().flat_map(|hit| writes(hit, names)).map(|(_, shape)| shape),
        );
        let reads = Vec::from_iter(hits.iter().map(|hit| bytes_read(hit, names)));
        let entries = reads.first()?.iter().filter(|(shape, _)| !rewritten.contains(*shape));
        let entry = entries.max_by_key(|(_, bytes)| **bytes).map(|(shape, &bytes)| {
            let amounts = reads.iter().map(|read| read.get(shape).copied().unwrap_or(0));
            let is_steady = amounts.clone().all(|amount| amount == bytes);
            // An entry that holds a time or a path may be a little shorter than the controls' were.
            let least_bytes =
                if is_steady { bytes - bytes / 10 } else { amounts.min().unwrap_or(0) / 2 };
            let files =
                hits.iter().map(|hit| files_read(hit, shape, names).len()).min().unwrap_or(0);
            LargestEntry { shape: shape.clone(), least_bytes, files }
        });
        let failures = |runs: &[Use]| {
            let kind = |it: &Operation| names.kind(it.verb, it.is_write, &it.path);
            let operations = runs.iter().flat_map(|run| &run.operations);
            operations.filter_map(|it| Some((kind(it), it.error?))).collect()
        };
        Some(Hit {
            miss_writes: miss_writes.into_iter().filter(stores).collect(),
            entry,
            // One miss cannot show which of its lines every miss prints.
            miss_lines: match misses.len() {
                1 => BTreeSet::new(),
                _ => only_in_misses(misses, hits, |it| it.lines.clone()),
            },
            hit_failures: failures(hits),
            miss_failures: failures(misses),
        })
    }

    /// What shows that the last of a run's rounds was a miss, as the rest of a sentence about it.
    pub fn why_not(&self, rounds: &[Played], names: &Names) -> Option<String> {
        let played = &Use::of_all(rounds.last()?);
        let written = writes(played, names);
        let wrote = written.intersection(&self.miss_writes).next();
        let wrote =
            wrote.map(|(verb, shape)| format!("called {verb} on `{shape}`, as only a miss does"));
        let read_less = || {
            let LargestEntry { shape, least_bytes: least, files } =
                self.entry.as_ref().filter(|_| played.is_whole)?;
            let read = bytes_read(played, names).remove(shape).unwrap_or(0);
            // A writer may store less than the controls' did, as when another rank has done a part of the work.
            let used = files_read(played, shape, names);
            let are_whole =
                used.len() >= *files && used.iter().all(|it| was_written_whole(it, rounds));
            (read < *least && !are_whole).then(|| {
                format!("read {read} bytes of `{shape}`, where a hit reads at least {least}")
            })
        };
        let printed = || {
            let line = played.lines.intersection(&self.miss_lines).next()?.clone();
            Some(format!("printed `{}`, as only a miss does", crate::text::shorten(&line, 100)))
        };
        wrote.or_else(read_less).or_else(printed)
    }

    pub fn fails_unlike_a_hit(&self, operation: &Operation) -> bool {
        is_other_failure(operation, &self.hit_failures)
    }

    pub fn fails_unlike_any_clean_run(&self, operation: &Operation) -> bool {
        self.fails_unlike_a_hit(operation) && is_other_failure(operation, &self.miss_failures)
    }
}

fn is_other_failure(operation: &Operation, usual: &BTreeSet<(u16, i32)>) -> bool {
    // EINVAL is how `readlink` says that a file is no link.
    let error = operation.error.filter(|&error| error != nix::libc::EINVAL);
    error.is_some_and(|error| !usual.contains(&(operation.point.kind, error)))
}
