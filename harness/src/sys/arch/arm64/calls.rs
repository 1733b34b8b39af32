//! How system calls are made.

use crate::sys::arch::Syscall;
use crate::sys::calls::row::Row;

/// How a seccomp filter is told that a call has the numbers of [`Syscall`].
pub const AUDIT_ARCH: u32 = 0xc000_00b7;
/// The call behind `fstatat`, which has another name on each architecture.
pub const STAT_AT: Syscall = Syscall::fstatat;
/// arm64 has only the calls of the common table.
pub const OWN_CALLS: &[Row] = &[];

/// Makes a system call without glibc, and so without `errno`. An error is a negative result.
///
/// # Safety
/// The arguments must be valid for the call.
pub unsafe fn syscall<const N: usize>(call: Syscall, arguments: [usize; N]) -> isize {
    let [a, b, c, d, e] = std::array::from_fn(|index| arguments.get(index).copied().unwrap_or(0));
    let mut result = a as isize;
    // SAFETY: the instruction changes only the register that is named as an output.
    unsafe {
        std::arch::asm!("svc 0", in("x8") call as usize, inout("x0") result, in("x1") b, in("x2") c,
            in("x3") d, in("x4") e, options(nostack));
    }
    result
}
