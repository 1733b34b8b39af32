//! The kinds of lock that a thread can be seen to take.

use serde::Deserialize;
use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum LockKind {
    Mutex,
    ReadLock,
    WriteLock,
    SpinLock,
    Semaphore,
    Once,
    StaticGuard,
    /// Taken by a compare-and-swap, with no call.
    Atomic,
    PythonLock,
    PythonRlock,
    ImportLock,
    ModuleLock,
    /// That of one of Python's buffered files.
    PythonBuffer,
}

impl LockKind {
    pub fn is_initialiser(self) -> bool {
        matches!(self, LockKind::Once | LockKind::StaticGuard)
    }

    /// Users store the ids of sites, so these names never change.
    pub fn name_in_ids(self) -> &'static str {
        match self {
            LockKind::Mutex => "Mutex",
            LockKind::ReadLock => "ReadLock",
            LockKind::WriteLock => "WriteLock",
            LockKind::SpinLock => "SpinLock",
            LockKind::Semaphore => "Semaphore",
            LockKind::Once => "Once",
            LockKind::StaticGuard => "StaticGuard",
            LockKind::Atomic => "Atomic",
            LockKind::PythonLock => "PythonLock",
            LockKind::PythonRlock => "PythonRlock",
            LockKind::ImportLock => "ImportLock",
            LockKind::ModuleLock => "ModuleLock",
            LockKind::PythonBuffer => "PythonBuffer",
        }
    }

    pub fn is_python(self) -> bool {
        matches!(
            self,
            LockKind::PythonLock
                | LockKind::PythonRlock
                | LockKind::ImportLock
                | LockKind::ModuleLock
                | LockKind::PythonBuffer
        )
    }
}
