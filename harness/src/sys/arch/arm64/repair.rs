//! A handler for SIGTRAP that is copied into a process, for the breakpoints that a killed tracer has left.
//!
//! A breakpoint lies in a private copy of a library's page. The handler drops that copy, which brings
//! the file's code back, and goes on from the breakpoint. Any other SIGTRAP ends the process as usual.

use std::mem::offset_of;

use nix::libc;

use super::code::BREAKPOINT;
use crate::sys::arch::Syscall;

std::arch::global_asm!(
    ".pushsection .rodata",
    ".balign 8",
    ".globl forkcheck_repair, forkcheck_repair_end",
    ".hidden forkcheck_repair, forkcheck_repair_end",
    // The arguments are the signal, its `siginfo_t` in x1, and its `ucontext_t` in x2.
    "forkcheck_repair:",
    "ldr w9, [x1, {code}]",
    "cmp w9, {from_breakpoint}",
    "b.ne 2f",
    "ldr x9, [x2, {ip}]",
    "ldr x1, 4f",
    "neg x0, x1",
    "and x0, x0, x9",
    "mov x2, {drop_copy}",
    "mov x8, {madvise}",
    "svc 0",
    "ldr w9, [x9]",
    "mov w10, {breakpoint}",
    "cmp w9, w10",
    "b.eq 2f",
    "ret",
    // The signal gets its default action back, and is sent again.
    "2:",
    "mov x0, {signal}",
    "adr x1, 3f",
    "mov x2, 0",
    "mov x3, 8",
    "mov x8, {sigaction}",
    "svc 0",
    "mov x8, {gettid}",
    "svc 0",
    "mov x1, {signal}",
    "mov x8, {tkill}",
    "svc 0",
    "ret",
    ".balign 8",
    "3: .zero 32",
    // The size of a page follows the copy.
    "4:",
    "forkcheck_repair_end:",
    ".popsection",
    code = const offset_of!(libc::siginfo_t, si_code),
    from_breakpoint = const libc::TRAP_BRKPT,
    ip = const offset_of!(libc::ucontext_t, uc_mcontext.pc),
    drop_copy = const libc::MADV_DONTNEED,
    breakpoint = const u32::from_le_bytes(BREAKPOINT),
    signal = const libc::SIGTRAP,
    madvise = const Syscall::madvise as u32,
    sigaction = const Syscall::rt_sigaction as u32,
    gettid = const Syscall::gettid as u32,
    tkill = const Syscall::tkill as u32,
);

unsafe extern "C" {
    static forkcheck_repair: u8;
    static forkcheck_repair_end: u8;
}

/// The handler's code, and the kernel's `struct sigaction` for a copy of it at `address`.
pub fn breakpoint_repair(address: u64) -> (Vec<u8>, [u64; 4]) {
    let (start, end) = (&raw const forkcheck_repair, &raw const forkcheck_repair_end);
    // SAFETY: the labels enclose one piece of read-only data.
    let code = unsafe { std::slice::from_raw_parts(start, end.addr() - start.addr()) };
    let with_page_size = [code, &procfs::page_size().to_ne_bytes()].concat();
    (with_page_size, [address, libc::SA_SIGINFO as u64, 0, 0])
}
