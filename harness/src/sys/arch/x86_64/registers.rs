//! Every register and opcode of x86-64.

pub use framehop::x86_64::{
    CacheX86_64 as UnwindCache, UnwindRegsX86_64 as UnwindRegisters, UnwinderX86_64 as Unwinder,
};
use nix::libc::{self, user_regs_struct};
use nix::sys::ptrace;
use nix::unistd::Pid;
pub use syscalls::Sysno as Syscall;

pub const PAGE: u64 = 4096;
/// `int3`, which traps with the instruction pointer just after it.
pub const BREAKPOINT: u8 = 0xcc;
pub const SYSCALL_INSTRUCTION: [u8; 2] = [0x0f, 0x05];
/// A function may use this much below the stack pointer without moving it.
pub const RED_ZONE: u64 = 128;
/// `mov $15, %rax; syscall`, less its last byte: the code that a signal handler returns to.
pub const SIGNAL_RETURN: u64 = 0x0f00_0000_0fc0_c748;
/// How a seccomp filter is told that a call has the numbers of [`Syscall`].
pub const AUDIT_ARCH: u32 = 0xc000_003e;
/// In `orig_rax`: the kernel must neither make nor restart a system call.
const NO_SYSCALL: u64 = u64::MAX;

/// Makes a system call without glibc, and so without `errno`. An error is a negative result.
///
/// # Safety
/// The arguments must be valid for the call.
pub unsafe fn syscall<const N: usize>(call: Syscall, arguments: [usize; N]) -> isize {
    let [a, b, c, d, e] = std::array::from_fn(|index| arguments.get(index).copied().unwrap_or(0));
    let mut result = call as isize;
    // SAFETY: the instruction changes only the three registers that are named as outputs.
    unsafe {
        std::arch::asm!("syscall", inout("rax") result, in("rdi") a, in("rsi") b, in("rdx") c,
            in("r10") d, in("r8") e, out("rcx") _, out("r11") _, options(nostack));
    }
    result
}

/// Where a function that ends at `end` jumps to, if its last instruction is a far `jmp`.
pub fn tail_jump(code: &[u8], end: u64) -> Option<u64> {
    let [0xe9, distance @ ..] = *code.last_chunk::<5>()? else { return None };
    end.checked_add_signed(i32::from_le_bytes(distance).into())
}

/// The kernel's `struct sigaction` for `SIG_IGN` or `SIG_DFL`.
pub fn signal_action(handler: libc::sighandler_t) -> [usize; 4] {
    [handler, 0, 0, 0]
}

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

    /// The address of the thread's own storage, which is also its `pthread_t`.
    pub fn thread_pointer(&self) -> u64 {
        self.0.fs_base
    }

    /// The first two arguments of a function that has just been entered, or of a system call.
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

    /// At a system call's stop, whether the call is yet to be made.
    pub fn is_entering_syscall(&self) -> bool {
        self.result() == -i64::from(libc::ENOSYS)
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

    /// Registers that call a function on the stack that ends at `top`. The caller must write the
    /// return address at their stack pointer.
    pub fn calling(self, function: u64, [rdi, rsi, rdx, rcx]: [u64; 4], top: u64) -> Registers {
        let registers = user_regs_struct { rsp: top - 8, rdi, rsi, rdx, rcx, ..self.0 };
        Registers(registers).outside_syscall().with_ip(function)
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

/// A copy of the instruction `code` that can run at any address and then goes on at `next`.
/// `None` if the instruction depends on its own address.
pub fn relocated(mut code: Vec<u8>, next: u64) -> Option<Vec<u8>> {
    const BRANCHES: [u8; 3] = [0xe8, 0xe9, 0xeb];
    /// `jmp *0(%rip)`, which takes its target from the 8 bytes after it.
    const JUMP: [u8; 6] = [0xff, 0x25, 0, 0, 0, 0];
    // An instruction that reads memory relative to itself has 6 bytes or more.
    if code.len() >= 6 || BRANCHES.contains(code.first()?) {
        return None;
    }
    code.extend(JUMP.into_iter().chain(next.to_ne_bytes()));
    Some(code)
}

type Memory<'a> = &'a dyn Fn(u64) -> Option<u64>;

/// The frame that a signal interrupted, from the `ucontext_t` at its handler's return.
pub fn interrupted_frame(frame: &UnwindRegisters, read: Memory) -> Option<UnwindRegisters> {
    let saved = |index: i32| read(frame.sp() + 40 + 8 * index as u64);
    Some(UnwindRegisters::new(saved(libc::REG_RIP)?, saved(libc::REG_RSP)?, saved(libc::REG_RBP)?))
}

/// The caller's frame, if the function has pushed nothing yet.
pub fn caller_of_leaf(frame: &UnwindRegisters, read: Memory) -> Option<UnwindRegisters> {
    Some(UnwindRegisters::new(read(frame.sp())?, frame.sp() + 8, frame.bp()))
}

/// The caller's frame, if the function keeps a frame pointer.
pub fn caller_by_frame_pointer(frame: &UnwindRegisters, read: Memory) -> Option<UnwindRegisters> {
    let base = Some(frame.bp()).filter(|&base| base >= frame.sp())?;
    Some(UnwindRegisters::new(read(base.checked_add(8)?)?, base + 16, read(base)?))
}
