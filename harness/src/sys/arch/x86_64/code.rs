//! The few instructions that a tracer reads or writes.

/// `int3`, which traps with the instruction pointer just after it.
pub const BREAKPOINT: [u8; 1] = [0xcc];
pub const SYSCALL_INSTRUCTION: [u8; 2] = [0x0f, 0x05];
pub const LONGEST_INSTRUCTION: usize = 15;
/// `mov $15, %rax; syscall`, less its last byte: the code that a signal handler returns to.
pub const SIGNAL_RETURN: u64 = 0x0f00_0000_0fc0_c748;

/// Where a function that ends at `end` jumps to, if its last instruction is a far `jmp`.
pub fn tail_jump(code: &[u8], end: u64) -> Option<u64> {
    let [0xe9, distance @ ..] = *code.last_chunk::<5>()? else { return None };
    end.checked_add_signed(i32::from_le_bytes(distance).into())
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
