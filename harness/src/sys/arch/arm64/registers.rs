//! The registers of a stopped thread.
//!
//! The kernel makes three things hard to see, and [`Registers`] shows them as x86-64 does:
//! - `x0` is both a call's first argument and its result. At the call's exit, `/proc` has the argument.
//! - At a signal the kernel has forgotten the call, and has wound the thread back to it if it is to be
//!   made again. The `svc` at the instruction pointer tells of the call.
//! - At a call's entry and exit, `x7` is the kernel's own.
//!
//! At a signal, a call that has failed with EINTR shows as no call, for its first argument is lost.
//! `/proc` shows that only once the call's number is set again, and newer kernels then overwrite it.

use nix::libc::{self, user_regs_struct};
use nix::sys::ptrace;
use nix::unistd::Pid;

use super::code::SYSCALL_INSTRUCTION;
use super::unwind::{UnwindRegisters, unsigned};
use crate::sys::arch::Syscall;
use crate::sys::arch::common::CallStop;
use crate::sys::proc;

/// As a call's number: the kernel must neither make nor restart a system call.
const NO_SYSCALL: i32 = -1;
/// The set of registers that holds the number of the call under way.
const NT_ARM_SYSTEM_CALL: usize = 0x404;
/// The kernel's `ERESTARTNOINTR`. It stands for the result of a call to which a thread is wound back.
const RESTARTS_ANYWAY: i64 = -513;
/// In `pstate`: the last instruction was a jump, so the next must be marked as a target.
const BRANCH_TYPE: u64 = 3 << 10;
const NUMBER: usize = 8;
const LINK: usize = 30;

/// A copy of a stopped thread's registers.
#[derive(Clone, Copy)]
pub struct Registers {
    /// In a system call, `pc` is after the `svc`, and `x0` has the result.
    own: user_regs_struct,
    stop: CallStop,
    /// The number of the system call, or [`NO_SYSCALL`].
    call: i32,
    first_argument: u64,
}

fn transfer_call_number(request: libc::c_uint, tid: Pid, number: &mut i32) -> Option<()> {
    let mut place = libc::iovec { iov_base: (&raw mut *number).cast(), iov_len: size_of::<i32>() };
    // SAFETY: the kernel reads or writes only the number.
    (unsafe { libc::ptrace(request, tid.as_raw(), NT_ARM_SYSTEM_CALL, &mut place) } == 0)
        .then_some(())
}

fn call_number(tid: Pid) -> Option<i32> {
    let mut number = NO_SYSCALL;
    transfer_call_number(libc::PTRACE_GETREGSET, tid, &mut number).map(|()| number)
}

fn set_call_number(tid: Pid, mut number: i32) -> Option<()> {
    transfer_call_number(libc::PTRACE_SETREGSET, tid, &mut number)
}

fn is_syscall_instruction(tid: Pid, address: u64) -> bool {
    // An aligned word never leaves its page.
    let word = ptrace::read(tid, (address & !7) as _).map(i64::to_le_bytes);
    word.is_ok_and(|word| word[address as usize & 4..][..4] == SYSCALL_INSTRUCTION)
}

impl Registers {
    pub(in crate::sys) fn read(tid: Pid) -> Option<Registers> {
        let own = ptrace::getregs(tid).ok()?;
        let (stop, call) = (CallStop::of(tid)?, call_number(tid)?);
        let registers = Registers { own, stop, call, first_argument: own.regs[0] };
        match stop {
            CallStop::Exit if call != NO_SYSCALL => {
                let first_argument = proc::Call::of(tid).map_or(0, |call| call.arguments[0]);
                Some(Registers { first_argument, ..registers })
            }
            CallStop::Elsewhere if call == NO_SYSCALL => {
                Some(registers.with_forgotten_call(tid).unwrap_or(registers))
            }
            CallStop::Entry | CallStop::Filter | CallStop::Exit | CallStop::Elsewhere => {
                Some(registers)
            }
        }
    }

    /// `None` for a thread that is not about to make a system call.
    fn with_forgotten_call(mut self, tid: Pid) -> Option<Registers> {
        is_syscall_instruction(tid, self.own.pc).then_some(())?;
        self.call = Syscall::new(self.own.regs[NUMBER] as u32 as usize)? as i32;
        self.own.pc += 4;
        Some(self.with_result(RESTARTS_ANYWAY))
    }

    pub(in crate::sys) fn write(self, tid: Pid) -> Option<()> {
        let (mut own, mut call) = (self.own, self.call);
        let is_in_call = call != NO_SYSCALL;
        let is_before_call = matches!(self.stop, CallStop::Entry | CallStop::Filter);
        match CallStop::of(tid)? {
            CallStop::Entry | CallStop::Filter if is_in_call => own.regs[0] = self.first_argument,
            CallStop::Elsewhere if call_number(tid)? == NO_SYSCALL => {
                if is_in_call && (is_before_call || self.result() == RESTARTS_ANYWAY) {
                    own = self.repeating().own;
                }
                call = NO_SYSCALL;
            }
            CallStop::Entry | CallStop::Filter | CallStop::Exit | CallStop::Elsewhere => {}
        }
        if matches!(self.stop, CallStop::Entry | CallStop::Exit) {
            own.regs[7] = ptrace::getregs(tid).ok()?.regs[7];
        }
        ptrace::setregs(tid, own).ok()?;
        set_call_number(tid, call)
    }

    /// From the registers with which a system call is entered, those that make another in its place.
    pub fn with_syscall(self, call: Syscall, arguments: [u64; 6]) -> Registers {
        Registers { call: call as i32, ..self }.with_syscall_arguments(arguments)
    }

    /// Those of a thread that is about to make this call.
    #[cfg(test)]
    pub fn entering(call: Syscall, arguments: [u64; 6]) -> Registers {
        let own = user_regs_struct { regs: [0; 31], sp: 0, pc: 0, pstate: 0 };
        Registers { own, stop: CallStop::Entry, call: NO_SYSCALL, first_argument: 0 }
            .with_syscall(call, arguments)
    }

    pub fn ip(&self) -> u64 {
        self.own.pc
    }

    pub fn sp(&self) -> u64 {
        self.own.sp
    }

    /// In the order of their numbers in an instruction.
    pub(super) fn general(&self) -> &[u64; 31] {
        &self.own.regs
    }

    pub fn with_ip(mut self, pc: u64) -> Registers {
        self.own.pc = pc;
        self.own.pstate &= !BRANCH_TYPE;
        self
    }

    /// After a breakpoint's trap, the address of that breakpoint.
    pub fn breakpoint_address(&self) -> u64 {
        self.own.pc
    }

    /// The thread's `pthread_t`. No register has it, and its place differs with glibc's release.
    pub fn pthread(&self) -> Option<u64> {
        None
    }

    /// The first two arguments of a function that has just been entered.
    pub fn arguments(&self) -> [u64; 2] {
        [self.own.regs[0], self.own.regs[1]]
    }

    /// Where a function that has just been entered returns to, and the stack pointer there.
    pub fn return_point(&self, _read: impl Fn(u64) -> Option<u64>) -> Option<(u64, u64)> {
        Some((unsigned(self.own.regs[LINK]), self.own.sp))
    }

    /// The number of the system call that is being made, also of one that has no name here.
    pub fn syscall_number(&self) -> i64 {
        self.call.into()
    }

    /// What a function or a system call has just returned. A system call's error is negative.
    pub fn result(&self) -> i64 {
        self.own.regs[0] as i64
    }

    pub fn with_result(mut self, result: i64) -> Registers {
        self.own.regs[0] = result as u64;
        self
    }

    /// The system call that the thread is entering or leaving.
    pub fn syscall(&self) -> Option<Syscall> {
        Syscall::new(usize::try_from(self.call).ok()?)
    }

    /// At a system call's stop of the thread that has these registers, whether the call is yet to be made.
    pub fn is_entering_syscall(&self, _tid: Pid) -> bool {
        matches!(self.stop, CallStop::Entry | CallStop::Filter)
    }

    pub fn syscall_arguments(&self) -> [u64; 6] {
        std::array::from_fn(
            |index| if index == 0 { self.first_argument } else { self.own.regs[index] },
        )
    }

    pub fn with_syscall_arguments(mut self, [first_argument, rest @ ..]: [u64; 6]) -> Registers {
        self.own.regs[1..6].copy_from_slice(&rest);
        Registers { first_argument, ..self }
    }

    /// A copy of the registers, from which the kernel neither makes nor restarts a system call.
    pub fn outside_syscall(self) -> Registers {
        Registers { call: NO_SYSCALL, ..self }
    }

    /// Registers that make a system call with the `svc` at `instruction`.
    pub fn making(mut self, call: Syscall, arguments: [u64; 6], instruction: u64) -> Registers {
        self.own.regs[..6].copy_from_slice(&arguments);
        self.own.regs[NUMBER] = call as u64;
        self.outside_syscall().with_ip(instruction)
    }

    /// From the registers with which a system call was entered, those that enter it again.
    pub fn repeating(self) -> Registers {
        self.outside_syscall().with_result(self.first_argument as i64).with_ip(self.ip() - 4)
    }

    /// Has a stopped thread call a function on the stack that ends at `top`, and then go to `back`.
    pub fn call(
        mut self,
        tid: Pid,
        function: u64,
        arguments: [u64; 4],
        top: u64,
        back: u64,
    ) -> Option<()> {
        self.own.regs[..4].copy_from_slice(&arguments);
        // A function that returns into an `svc` must not leave a number there that the kernel skips.
        (self.own.regs[NUMBER], self.own.regs[LINK], self.own.sp) =
            (Syscall::getpid as u64, back, top);
        self.outside_syscall().with_ip(function).write(tid)
    }

    /// The result of a function that returned into an `svc`, which took that result for its first argument.
    pub fn result_taken_for_syscall(&self) -> u64 {
        self.first_argument
    }

    pub fn for_unwinding(&self) -> UnwindRegisters {
        UnwindRegisters::new(self.own.pc, self.own.sp, self.own.regs[29], self.own.regs[LINK])
    }
}
