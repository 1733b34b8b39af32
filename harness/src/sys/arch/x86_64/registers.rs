//! The registers of a stopped thread.

use nix::libc::{self, user_regs_struct};
use nix::sys::ptrace;
use nix::unistd::Pid;

use super::code::SYSCALL_INSTRUCTION;
use super::unwind::UnwindRegisters;
use crate::sys::arch::Syscall;
use crate::sys::arch::common::CallStop;

/// In `orig_rax`: the kernel must neither make nor restart a system call.
const NO_SYSCALL: u64 = u64::MAX;

/// A copy of a stopped thread's registers.
#[derive(Clone, Copy)]
pub struct Registers(user_regs_struct);

impl Registers {
    pub(in crate::sys) fn read(tid: Pid) -> Option<Registers> {
        ptrace::getregs(tid).ok().map(Registers)
    }

    pub(in crate::sys) fn write(self, tid: Pid) -> Option<()> {
        ptrace::setregs(tid, self.0).ok()
    }

    /// From the registers with which a system call is entered, those that make another in its place.
    pub fn with_syscall(self, call: Syscall, arguments: [u64; 6]) -> Registers {
        Registers(user_regs_struct { orig_rax: call as u64, ..self.0 })
            .with_syscall_arguments(arguments)
    }

    /// Those of a thread that is about to make this call.
    #[cfg(test)]
    pub fn entering(call: Syscall, arguments: [u64; 6]) -> Registers {
        // SAFETY: the registers are plain numbers.
        Registers(unsafe { std::mem::zeroed() }).with_syscall(call, arguments)
    }

    pub fn ip(&self) -> u64 {
        self.0.rip
    }

    pub fn sp(&self) -> u64 {
        self.0.rsp
    }

    /// In the order of their numbers in an instruction.
    pub(super) fn general(&self) -> [u64; 16] {
        let it = &self.0;
        [
            it.rax, it.rcx, it.rdx, it.rbx, it.rsp, it.rbp, it.rsi, it.rdi, it.r8, it.r9, it.r10,
            it.r11, it.r12, it.r13, it.r14, it.r15,
        ]
    }

    pub fn with_ip(self, rip: u64) -> Registers {
        Registers(user_regs_struct { rip, ..self.0 })
    }

    /// After a breakpoint's trap, the address of that breakpoint.
    pub fn breakpoint_address(&self) -> u64 {
        self.0.rip.wrapping_sub(1)
    }

    /// The thread's `pthread_t`, which is also the address of its own storage.
    pub fn pthread(&self) -> Option<u64> {
        Some(self.0.fs_base)
    }

    /// The first two arguments of a function that has just been entered.
    pub fn arguments(&self) -> [u64; 2] {
        [self.0.rdi, self.0.rsi]
    }

    /// Where a function that has just been entered returns to, and the stack pointer there.
    pub fn return_point(&self, read: impl Fn(u64) -> Option<u64>) -> Option<(u64, u64)> {
        Some((read(self.0.rsp)?, self.0.rsp + 8))
    }

    /// The number of the system call that is being made, also of one that has no name here.
    pub fn syscall_number(&self) -> i64 {
        self.0.orig_rax as i64
    }

    /// What a function or a system call has just returned. A system call's error is negative.
    pub fn result(&self) -> i64 {
        self.0.rax as i64
    }

    pub fn with_result(self, result: i64) -> Registers {
        Registers(user_regs_struct { rax: result as u64, ..self.0 })
    }

    /// The system call that the thread is entering or leaving.
    pub fn syscall(&self) -> Option<Syscall> {
        Syscall::new(self.0.orig_rax as usize)
    }

    /// At a system call's stop of the thread that has these registers, whether the call is yet to be made.
    pub fn is_entering_syscall(&self, tid: Pid) -> bool {
        // Every call has this result at its entry, and a few have it at their exit too.
        self.result() == -i64::from(libc::ENOSYS) && CallStop::of(tid) != Some(CallStop::Exit)
    }

    pub fn syscall_arguments(&self) -> [u64; 6] {
        [self.0.rdi, self.0.rsi, self.0.rdx, self.0.r10, self.0.r8, self.0.r9]
    }

    pub fn with_syscall_arguments(self, [rdi, rsi, rdx, r10, r8, r9]: [u64; 6]) -> Registers {
        Registers(user_regs_struct { rdi, rsi, rdx, r10, r8, r9, ..self.0 })
    }

    /// A copy of the registers, from which the kernel neither makes nor restarts a system call.
    pub fn outside_syscall(self) -> Registers {
        Registers(user_regs_struct { orig_rax: NO_SYSCALL, ..self.0 })
    }

    /// Registers that make a system call with the `syscall` instruction at `instruction`.
    pub fn making(self, call: Syscall, arguments: [u64; 6], instruction: u64) -> Registers {
        let prepared = self.outside_syscall().with_syscall_arguments(arguments);
        prepared.with_result(call as i64).with_ip(instruction)
    }

    /// From the registers with which a system call was entered, those that enter it again.
    pub fn repeating(self) -> Registers {
        let instruction = self.ip() - SYSCALL_INSTRUCTION.len() as u64;
        self.outside_syscall().with_result(self.0.orig_rax as i64).with_ip(instruction)
    }

    /// Has a stopped thread call a function on the stack that ends at `top`, and then go to `back`.
    pub fn call(
        self,
        tid: Pid,
        function: u64,
        arguments: [u64; 4],
        top: u64,
        back: u64,
    ) -> Option<()> {
        let ([rdi, rsi, rdx, rcx], rsp) = (arguments, top - 8);
        ptrace::write(tid, rsp as _, back as _).ok()?;
        let registers = user_regs_struct { rsp, rdi, rsi, rdx, rcx, ..self.0 };
        Registers(registers).outside_syscall().with_ip(function).write(tid)
    }

    /// The result of a function that returned into a `syscall` instruction, which took that result
    /// for the number of a call.
    pub fn result_taken_for_syscall(&self) -> u64 {
        self.0.orig_rax
    }

    pub fn for_unwinding(&self) -> UnwindRegisters {
        UnwindRegisters::new(self.0.rip, self.0.rsp, self.0.rbp)
    }
}
