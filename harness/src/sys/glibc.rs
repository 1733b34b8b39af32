//! The layouts of glibc's locks.

use nix::unistd::Pid;

use super::proc;

/// The largest of the locks, a `pthread_rwlock_t`.
pub const LOCK_SIZE: u64 = 56;

fn field(pid: Pid, address: u64) -> Option<u32> {
    proc::word(pid, address).map(|word| word as u32)
}

/// The first fields of a mutex or a semaphore, at one moment.
#[derive(Clone, Copy)]
pub struct LockState {
    /// 0 in a free mutex. In a semaphore, its count.
    pub value: u32,
    /// The thread that holds a mutex.
    pub owner: Pid,
}

pub fn lock_state(pid: Pid, lock: u64) -> Option<LockState> {
    Some(LockState { value: field(pid, lock)?, owner: Pid::from_raw(field(pid, lock + 8)? as i32) })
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
