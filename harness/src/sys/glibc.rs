//! The layouts of glibc's locks.

/// The largest of the locks, a `pthread_rwlock_t`.
pub const LOCK_SIZE: u64 = 56;
