//! x86-64.

mod atomics;
mod calls;
mod code;
mod registers;
mod repair;
mod unwind;

pub use atomics::{can_step_swaps, find_swaps, stepped_instruction};
pub use calls::{AUDIT_ARCH, OWN_CALLS, STAT_AT, syscall};
pub use code::*;
pub use registers::Registers;
pub use repair::breakpoint_repair;
pub use unwind::*;

/// A function may use this much below the stack pointer without moving it.
pub const RED_ZONE: u64 = 128;
/// Where glibc's `struct pthread` has the id of its thread.
pub const THREAD_ID_OFFSET: u64 = 0x2d0;
/// The folder of a CUDA toolkit that has the libraries, and Debian's.
pub const CUDA_LIBRARIES: &str = "targets/x86_64-linux/lib";
pub const SYSTEM_LIBRARIES: &str = "/usr/lib/x86_64-linux-gnu";

/// Whether a `pthread_spinlock_t` with this value is held.
pub fn is_spin_lock_held(word: u32) -> bool {
    word as i32 <= 0
}
