//! The operations behind a finding on a cache, as text with a column for each process.

use indexmap::IndexSet;

use super::style::WIDTH;
use crate::model::{ClueKind, Finding, NfsBehaviour, Schedule, ShownOperation, Verdict};
use crate::text;

const COLUMN: usize = 24;

impl ShownOperation {
    /// `read KEY/a.bin: ESTALE (on NFS)`.
    pub(super) fn sentence(&self) -> String {
        let note = self.note.as_ref().map(|note| format!(" ({note})")).unwrap_or_default();
        format!("{} {}: {}{note}", self.call, text::shorten(&self.path, WIDTH / 2), self.result)
    }
}

impl Schedule {
    /// The name of each process that has an operation, in the order of their numbers.
    pub(super) fn columns(&self) -> IndexSet<(usize, &str)> {
        let mut columns =
            IndexSet::from_iter(self.operations.iter().map(|it| (it.rank, &*it.process)));
        columns.sort();
        columns
    }

    /// Each row has one operation, so an operation may run on past its column.
    pub(super) fn table(&self) -> Vec<String> {
        let columns = self.columns();
        let titles = columns.iter().map(|(_, name)| format!("{name:COLUMN$}"));
        let mut lines = vec![format!("  {}", String::from_iter(titles).trim_end())];
        for operation in &self.operations {
            let column = columns.get_index_of(&(operation.rank, &*operation.process)).unwrap_or(0);
            let margin = format!("  {}", format!("{:COLUMN$}", "|").repeat(column));
            lines.push(format!("{margin}{}", operation.sentence()));
            let source = operation.source.as_ref().map(|source| text::shorten(source, WIDTH / 2));
            lines.extend(source.map(|source| format!("{margin}  {source}")));
        }
        lines.retain(|_| !self.operations.is_empty());
        lines
    }

    /// What the failure needs in order to happen.
    pub(super) fn conditions(&self) -> Vec<String> {
        let preemptions = (self.preemptions > 0)
            .then(|| format!("it needs {}", text::count(self.preemptions, "preemption")));
        let behaviours =
            self.needs.iter().map(|&behaviour| format!("it needs {}", describe(behaviour)));
        preemptions.into_iter().chain(behaviours).collect()
    }

    /// One line, for a hazard.
    pub(super) fn example(&self) -> String {
        let operation = self.operations.last();
        let source = operation.and_then(|it| it.source.as_ref()?.split("  ").next());
        let parts =
            [operation.map(ShownOperation::sentence), source.map(|source| format!("at {source}"))];
        let parts = parts.into_iter().flatten().chain([format!("--replay {}", self.id)]);
        format!("  {}", Vec::from_iter(parts).join("  "))
    }

    pub(super) fn remedy(&self, finding: &Finding) -> Option<&'static str> {
        use NfsBehaviour::*;
        let needs = |behaviour| self.needs.contains(&behaviour);
        // A reader came to a file that another process had begun to write under that name.
        let is_half_written = self.operations.iter().any(|read| {
            let began = |it: &ShownOperation| {
                it.rank != read.rank
                    && it.path == read.path
                    && ["write", "open"].contains(&&*it.call)
                    && it.note.is_some()
            };
            read.call == "read" && read.result == "ok" && self.operations.iter().any(began)
        });
        Some(match () {
            () if finding.clues.iter().any(|clue| clue.kind == ClueKind::StaleFile) => return None,
            () if needs(LocalLocks) => {
                "mount without `nolock`; or build in a private folder, and rename it into place"
            }
            () if needs(FolderLocks) => "lock a file in the folder, and not the folder",
            () if needs(RefusedCalls) => {
                "open a lock file for writing; publish with `link` or a plain `rename`, from a file that has a name"
            }
            () if needs(OtherDevice) => "make the temporary file inside the cache folder",
            () if needs(StaleHandles) => {
                "open the file again after ESTALE; or publish with `link`, which replaces no entry"
            }
            () if needs(SillyRename) => "close a file before its folder is removed",
            () if needs(DataAtClose) => {
                "close a file before another rank is told of it, and have that one open it only then"
            }
            () if needs(CachedNames) => {
                "do not rely on an earlier lookup: take a failed open for a miss"
            }
            () if finding.verdict == Verdict::CacheMiss => {
                "have a miss replace or remove whatever an unfinished write has left"
            }
            () if is_half_written => {
                "write each entry under a private name, and rename it into place"
            }
            () => return None,
        })
    }
}

fn describe(behaviour: NfsBehaviour) -> String {
    use NfsBehaviour::*;
    let what = match behaviour {
        StaleHandles => {
            "stale handles: a file that one node has open is gone once another replaces it"
        }
        CachedNames => {
            "cached names: a node keeps the answer to its last lookup of a name, with the size and times"
        }
        DataAtClose => {
            "data at close: other nodes see what is written only once the file is closed"
        }
        SillyRename => {
            "silly rename: a removed file stays in its folder while the node has it open"
        }
        OtherDevice => {
            return "a cache on another file system than the other files, as any NFS mount is"
                .to_owned();
        }
        LocalLocks => "local locks: a file lock excludes no other node",
        FolderLocks => "folder locks: a lock on a folder excludes no other node",
        RefusedCalls => {
            "refused calls: no `renameat2` with a flag, no O_TMPFILE, and on version 4 no exclusive `flock` of a read-only file"
        }
    };
    let seen = match behaviour {
        StaleHandles => "NFS 3, and not on 4.2",
        LocalLocks => "NFS 3 with `nolock`",
        _ => "NFS 3 and 4.2",
    };
    format!("{what} (seen on Linux's {seen})")
}
