//! The few instructions that a tracer reads or writes. Each has four bytes.

/// `brk #0`, which traps with the instruction pointer at it.
pub const BREAKPOINT: [u8; 4] = 0xd420_0000_u32.to_le_bytes();
/// `svc #0`.
pub const SYSCALL_INSTRUCTION: [u8; 4] = 0xd400_0001_u32.to_le_bytes();
pub const LONGEST_INSTRUCTION: usize = 4;
/// `mov x8, #139; svc #0`: the code that a signal handler returns to.
pub const SIGNAL_RETURN: u64 = 0xd400_0001_d280_1168;

/// `b`, and `bl`, without their distance.
const JUMP: u32 = 0x1400_0000;
pub(super) const CALL: u32 = 0x9400_0000;

/// How many bytes ahead an instruction of this `kind` goes, if it is one.
pub(super) fn distance(instruction: u32, kind: u32) -> Option<i64> {
    // The low 26 bits are a signed count of instructions.
    (instruction & 0xfc00_0000 == kind).then_some(i64::from((instruction << 6) as i32 >> 4))
}

/// Where a function that ends at `end` jumps to, if its last instruction is a `b`.
pub fn tail_jump(code: &[u8], end: u64) -> Option<u64> {
    (end - 4).checked_add_signed(distance(u32::from_le_bytes(*code.last_chunk()?), JUMP)?)
}

/// Whether an instruction is a branch, or reads or makes an address relative to its own.
fn depends_on_its_address(instruction: u32) -> bool {
    let is = |mask: u32, pattern: u32| instruction & mask == pattern;
    // Hints, such as `bti` and `paciasp`, and `mrs` are in the group of the branches.
    let is_branch = is(0x1c00_0000, 0x1400_0000)
        && !is(0xffff_f01f, 0xd503_201f)
        && !is(0xfff0_0000, 0xd530_0000);
    let (is_adr, is_literal_load) = (is(0x1f00_0000, 0x1000_0000), is(0x3b00_0000, 0x1800_0000));
    is_branch || is_adr || is_literal_load
}

/// A copy of a function's first instruction that can run at any address and then goes on at `next`.
/// `None` if the instruction depends on its own address.
pub fn relocated(code: Vec<u8>, next: u64) -> Option<Vec<u8>> {
    /// A function may not expect a value in this register, as the linker's stubs overwrite it.
    const X17: u32 = 17;
    const MOVK: u32 = 0xf280_0000;
    /// Unlike `br`, this may go to an instruction that is not marked as a target.
    const RET: u32 = 0xd65f_0000;
    let instruction = u32::from_le_bytes(code.try_into().ok()?);
    if depends_on_its_address(instruction) || instruction & 31 == X17 {
        return None;
    }
    let part =
        |index: u32| MOVK | index << 21 | u32::from((next >> (16 * index)) as u16) << 5 | X17;
    let all = [instruction, part(0), part(1), part(2), part(3), RET | X17 << 5];
    Some(all.map(u32::to_le_bytes).concat())
}

#[test]
fn only_what_runs_at_any_address_is_relocated() {
    let can_move = |instruction: u32| relocated(instruction.to_le_bytes().into(), 0).is_some();
    // `stp x29, x30, [sp, #-16]!`, `paciasp`, `bti c` and `mrs x1, tpidr_el0`.
    assert_eq!([0xa9bf_7bfd, 0xd503_233f, 0xd503_245f, 0xd53b_d041].map(can_move), [true; 4]);
    // `adrp x1`, `cbz x0`, `b`, `ldr x0, LABEL` and `ret`.
    let fixed = [0x9000_0001, 0xb400_0040, 0x1400_0002, 0x5800_0040, 0xd65f_03c0];
    assert_eq!(fixed.map(can_move), [false; 5]);
}
