//! What the programs of a job may do to the user's files.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, PoisonError};

use serde::{Deserialize, Serialize};

/// When the programs of a job get their private view.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum ViewStart {
    AtOnce,
    /// At the first launch on a faked GPU, after which their results are made up.
    AtLaunch,
}

#[derive(Clone, Debug, Default)]
pub enum UserFiles {
    /// They are left to the programs, as for a case or a watched command.
    #[default]
    Unguarded,
    /// The same, because the user has passed `--in-place`.
    InPlace,
    /// Each job has a private view. The set has the files that were changed in any of them.
    Private(ViewStart, Arc<Mutex<BTreeSet<String>>>),
}

impl UserFiles {
    pub fn private() -> UserFiles {
        UserFiles::Private(ViewStart::AtOnce, Arc::default())
    }

    /// For programs that are run once.
    pub fn of_single_run(has_fake_gpu: bool, is_in_place: bool) -> UserFiles {
        match (has_fake_gpu, is_in_place) {
            (false, _) => UserFiles::Unguarded,
            (true, true) => UserFiles::InPlace,
            (true, false) => UserFiles::Private(ViewStart::AtLaunch, Arc::default()),
        }
    }

    pub fn view(&self) -> Option<ViewStart> {
        match self {
            UserFiles::Private(start, _) => Some(*start),
            UserFiles::Unguarded | UserFiles::InPlace => None,
        }
    }

    pub fn note_changed(&self, files: impl IntoIterator<Item = String>) {
        /// Programs that make up a new name in each run would fill a report.
        const LIMIT: usize = 100;
        if let UserFiles::Private(_, changed) = self {
            let mut changed = changed.lock().unwrap_or_else(PoisonError::into_inner);
            let room = LIMIT.saturating_sub(changed.len());
            changed.extend(files.into_iter().take(room));
        }
    }

    pub fn changed(&self) -> Vec<String> {
        let UserFiles::Private(_, changed) = self else { return Vec::new() };
        changed.lock().unwrap_or_else(PoisonError::into_inner).iter().cloned().collect()
    }
}
