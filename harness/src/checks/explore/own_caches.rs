//! Tells which of the places that a program writes to are its caches, and which hold its results.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::control::round;
use super::job::{Played, RankProgram, Round};
use super::player::{Player, Setup};
use crate::cache::roots::label;
use crate::cache::{Log, Operation};
use crate::checks::check::Means;
use crate::protocol::SetupError;
use crate::sys::Status;
use crate::sys::calls::Verb;
use crate::targets::{Program, Target};

/// The places outside forkcheck's folder in which one run of a program may have used a cache.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct CacheCandidates {
    /// The files and folders that it made.
    pub new: Vec<PathBuf>,
    /// The folders that were there, and that it may have found filled.
    pub old: Vec<PathBuf>,
}

/// Whether a file is a compiler's input or output. Ranks race on such a one even if each writes it anew.
pub fn is_code(file: &Path) -> bool {
    const ENDINGS: [&str; 13] =
        ["c", "cc", "cpp", "cu", "h", "pch", "o", "so", "ptx", "cubin", "ll", "py", "pyx"];
    file.extension().is_some_and(|own| ENDINGS.iter().any(|ending| own == *ending))
}

impl CacheCandidates {
    pub fn is_empty(&self) -> bool {
        self.new.is_empty() && self.old.is_empty()
    }
}

/// Runs the program twice, the first time without the candidates. A cache is one that the first run
/// fills, and in which the second reads a file that it does not write anew, or writes the same code.
pub fn confirm_caches(
    program: &Program,
    CacheCandidates { new, old }: &CacheCandidates,
    means: &Means,
) -> Result<Vec<PathBuf>, SetupError> {
    means.progress.status("looking for caches of the program's own", None);
    let is_apart = |path: &&PathBuf| !old.iter().any(|folder| path.starts_with(folder));
    let all = Vec::from_iter(old.iter().chain(new.iter().filter(is_apart)).cloned());
    // The program may need what is in an old folder, and then that is no cache.
    for candidates in [&all, new].into_iter().take(if old.is_empty() { 1 } else { 2 }) {
        if candidates.is_empty() {
            return Ok(Vec::new());
        } else if let Some([cold, next]) = run_twice(program, candidates, means)? {
            return Ok(choose(candidates, &cold, &next));
        }
    }
    Err(SetupError::Broken("it failed in the runs that look for its caches".to_owned(), None))
}

/// `None` if a run fails.
fn run_twice(
    program: &Program,
    candidates: &[PathBuf],
    means: &Means,
) -> Result<Option<[Log; 2]>, SetupError> {
    let mut player = Player::new(&Setup {
        program: RankProgram::Command(program.clone()),
        own_caches: candidates.to_vec(),
        user_files: means.settings.user_files.clone(),
    });
    let limit = means.first_limit(&Target::Command(program.clone()));
    let mut play = |is_cold| -> Result<Option<Log>, SetupError> {
        let Played { ends, log, .. } = player.play(&Round { is_cold, ..round(1, 1, limit) })?;
        let has_passed = ends.iter().all(|end| end.status == Some(Status::Exited(0)));
        Ok(has_passed.then_some(log))
    };
    let Some(cold) = play(true)? else { return Ok(None) };
    Ok(play(false)?.map(|next| [cold, next]))
}

fn choose(candidates: &[PathBuf], cold: &Log, next: &Log) -> Vec<PathBuf> {
    let paths = |log: &Log, test: fn(&Operation) -> bool| {
        let operations = log.operations.iter().filter(|it| it.error.is_none() && test(it));
        HashSet::<PathBuf>::from_iter(operations.map(|it| it.path.clone().into()))
    };
    let written = paths(next, |it| matches!(it.verb, Verb::Write | Verb::Rename | Verb::Link));
    let read = paths(next, |it| matches!(it.verb, Verb::Read | Verb::Mmap | Verb::Exec));
    let made = paths(cold, |it| it.is_write);
    let code = made.intersection(&written).filter(|path| is_code(path));
    let reused = HashSet::from_iter(read.difference(&written).chain(code).cloned());
    let has_any = |candidate: &Path, paths: &HashSet<PathBuf>| {
        let label = label(candidate);
        paths.iter().any(|path| path.starts_with(&label))
    };
    let caches = Vec::from_iter(candidates.iter().filter(|it| has_any(it, &reused)));
    // The drafts and the lock files of an entry lie beside it.
    let is_part = |candidate: &&PathBuf| {
        caches.iter().any(|cache| cache.parent() == candidate.parent())
            && has_any(candidate, &made)
            && !has_any(candidate, &written)
    };
    candidates.iter().filter(|it| caches.contains(it) || is_part(it)).cloned().collect()
}
