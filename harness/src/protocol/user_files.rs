//! What the programs of a job may do to the user's files.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, PoisonError};

#[derive(Clone, Debug, Default)]
pub enum UserFiles {
    /// They are left to the programs, as for a case or a watched command.
    #[default]
    Unguarded,
    /// The same, because the user has passed `--in-place`.
    InPlace,
    /// Each job has a private view. The set has the files that were changed in any of them.
    Private(Arc<Mutex<BTreeSet<String>>>),
}

impl UserFiles {
    pub fn private() -> UserFiles {
        UserFiles::Private(Arc::default())
    }

    pub fn is_private(&self) -> bool {
        matches!(self, UserFiles::Private(_))
    }

    pub fn note_changed(&self, files: impl IntoIterator<Item = String>) {
        /// Programs that make up a new name in each run would fill a report.
        const LIMIT: usize = 100;
        if let UserFiles::Private(changed) = self {
            let mut changed = changed.lock().unwrap_or_else(PoisonError::into_inner);
            let room = LIMIT.saturating_sub(changed.len());
            changed.extend(files.into_iter().take(room));
        }
    }

    pub fn changed(&self) -> Vec<String> {
        let UserFiles::Private(changed) = self else { return Vec::new() };
        changed.lock().unwrap_or_else(PoisonError::into_inner).iter().cloned().collect()
    }
}
