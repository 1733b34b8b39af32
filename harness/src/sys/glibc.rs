//! The layouts of glibc's locks and threads.

use nix::unistd::Pid;

use super::{arch, proc};
use crate::model::LockKind;

/// The largest of the locks, a `pthread_rwlock_t`.
pub const LOCK_SIZE: u64 = 56;

/// How far from a lock's address the futex that its waiters sleep on may lie. Rust's `RwLock` has two words.
pub fn lock_size(kind: LockKind) -> u64 {
    if kind == LockKind::Atomic { 8 } else { LOCK_SIZE }
}

fn field(pid: Pid, address: u64) -> Option<u32> {
    proc::word(pid, address).map(|word| word as u32)
}

/// The id of the thread that has this `pthread_t`.
pub fn thread_id(pid: Pid, pthread: u64) -> Option<i32> {
    Some(field(pid, pthread.checked_add(arch::THREAD_ID_OFFSET)?)? as i32)
}

/// How many bytes of a native lock hold its state.
pub fn state_size(kind: LockKind) -> usize {
    match kind {
        LockKind::ReadLock | LockKind::WriteLock => 32,
        LockKind::Mutex => 16,
        _ => 4,
    }
}

/// The thread that holds a mutex.
pub fn mutex_owner(pid: Pid, mutex: u64) -> Option<Pid> {
    Some(Pid::from_raw(field(pid, mutex + 8)? as i32))
}

/// Whether any thread holds a native lock.
pub fn is_locked(kind: LockKind, pid: Pid, lock: u64) -> Option<bool> {
    let word = field(pid, lock)?;
    Some(match kind {
        LockKind::Mutex | LockKind::Atomic => word != 0,
        // The count of readers lies above three flags, of which the second says that a writer holds the lock.
        LockKind::ReadLock | LockKind::WriteLock => word >> 3 != 0 || word & 2 != 0,
        LockKind::SpinLock => arch::is_spin_lock_held(word),
        LockKind::Semaphore => word == 0,
        LockKind::Once => word & 1 != 0,
        // The first byte says that the static is ready, and the second that a thread is making it.
        LockKind::StaticGuard => word & 0xff == 0 && word & 0xff00 != 0,
        LockKind::PythonLock
        | LockKind::PythonRlock
        | LockKind::ImportLock
        | LockKind::ModuleLock
        | LockKind::PythonBuffer => return None,
    })
}

/// Whether the initialiser of a `pthread_once_t` has run.
pub fn once_is_done(pid: Pid, once: u64) -> Option<bool> {
    Some(field(pid, once)? & 2 != 0)
}

/// The thread that holds the lock whose futex is at `address`. `calls` are the innermost functions
/// of the waiting thread, which tell the kind of the lock.
pub fn lock_owner<'a>(
    pid: Pid,
    address: u64,
    mut calls: impl Iterator<Item = &'a str>,
) -> Option<i32> {
    const WAITERS: u32 = 1 << 31;
    const TID_BITS: u32 = (1 << 30) - 1;
    let offset = calls.find_map(|call| match call.trim_start_matches('_') {
        "pthread_mutex_lock" => Some(8),
        // The writer's id is 24 bytes into the lock, which is aligned to 8, and whose two futexes
        // are 8 and 12 bytes in.
        "pthread_rwlock_rdlock" | "pthread_rwlock_wrlock" => Some(16 - address % 8),
        _ => None,
    });
    // Robust and priority-inheriting mutexes keep the owner in the futex itself.
    let in_futex =
        field(pid, address).filter(|word| word & WAITERS != 0).map(|word| word & TID_BITS);
    in_futex.or_else(|| field(pid, address + offset?)).map(|owner| owner as i32)
}
