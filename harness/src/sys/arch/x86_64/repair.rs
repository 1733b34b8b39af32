//! A handler for SIGTRAP that is copied into a process, for the breakpoints that a killed tracer has left.
//!
//! A breakpoint lies in a private copy of a library's page. The handler drops that copy, which brings
//! the file's code back, and goes on from the breakpoint. Any other SIGTRAP ends the process as usual.

use std::mem::offset_of;

use nix::libc;

use super::code::BREAKPOINT;
use crate::sys::arch::Syscall;

const PAGE: u64 = 4096;
const SA_RESTORER: u64 = 0x0400_0000;

std::arch::global_asm!(
    ".pushsection .rodata",
    ".globl forkcheck_repair, forkcheck_repair_return, forkcheck_repair_end",
    ".hidden forkcheck_repair, forkcheck_repair_return, forkcheck_repair_end",
    // The arguments are the signal, its `siginfo_t` in rsi, and its `ucontext_t` in rdx.
    "forkcheck_repair:",
    "cmp dword ptr [rsi + {code}], {from_kernel}",
    "jne 2f",
    "dec qword ptr [rdx + {ip}]",
    "mov r8, [rdx + {ip}]",
    "mov rdi, r8",
    "and rdi, -{page}",
    "mov esi, {page}",
    "mov edx, {drop_copy}",
    "mov eax, {madvise}",
    "syscall",
    "cmp byte ptr [r8], {breakpoint}",
    "je 2f",
    "ret",
    // The signal gets its default action back, and is sent again.
    "2:",
    "mov edi, {signal}",
    "lea rsi, [rip + 3f]",
    "xor edx, edx",
    "mov r10d, 8",
    "mov eax, {sigaction}",
    "syscall",
    "mov eax, {gettid}",
    "syscall",
    "mov edi, eax",
    "mov esi, {signal}",
    "mov eax, {tkill}",
    "syscall",
    "ret",
    "3: .zero 32",
    "forkcheck_repair_return:",
    "mov rax, {sigreturn}",
    "syscall",
    "forkcheck_repair_end:",
    ".popsection",
    code = const offset_of!(libc::siginfo_t, si_code),
    from_kernel = const libc::SI_KERNEL,
    ip = const offset_of!(libc::ucontext_t, uc_mcontext) + 8 * libc::REG_RIP as usize,
    page = const PAGE,
    drop_copy = const libc::MADV_DONTNEED,
    breakpoint = const BREAKPOINT[0],
    signal = const libc::SIGTRAP,
    madvise = const Syscall::madvise as u32,
    sigaction = const Syscall::rt_sigaction as u32,
    gettid = const Syscall::gettid as u32,
    tkill = const Syscall::tkill as u32,
    sigreturn = const Syscall::rt_sigreturn as u32,
);

unsafe extern "C" {
    static forkcheck_repair: u8;
    static forkcheck_repair_return: u8;
    static forkcheck_repair_end: u8;
}

/// The handler's code, and the kernel's `struct sigaction` for a copy of it at `address`.
pub fn breakpoint_repair(address: u64) -> (Vec<u8>, [u64; 4]) {
    let start = &raw const forkcheck_repair;
    let offset = |label: *const u8| label.addr() - start.addr();
    // SAFETY: the labels enclose one piece of read-only data.
    let code =
        unsafe { std::slice::from_raw_parts(start, offset(&raw const forkcheck_repair_end)) };
    let restorer = address + offset(&raw const forkcheck_repair_return) as u64;
    (code.to_vec(), [address, libc::SA_SIGINFO as u64 | SA_RESTORER, restorer, 0])
}
