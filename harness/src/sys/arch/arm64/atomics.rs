//! Finds and reads the instructions with which a lock is taken when no function of a lock is called.
//!
//! One is `cas`. The other is a call of the compiler's helper for a compare-and-swap, which serves
//! every lock of its library. Such a call is trapped in place of the helper, and a `cas` stands in for
//! it while it is stepped. A loop of `ldxr` and `stxr` is not trapped, as it fails when it is stepped.

use nix::unistd::Pid;

use super::code::{CALL, distance};
use super::registers::Registers;
use crate::sys::arch::Swap;
use crate::sys::proc;

/// In an exclusive or atomic instruction, the bits that give the size of its operand.
const SIZE: u32 = 0xc000_0000;
/// `casalb w0, w1, [x2]`. With another size, it does what any helper does.
const HELPERS_SWAP: u32 = 0x08e0_fc41;
/// No more instructions are needed to tell a helper.
const HELPER_LENGTH: usize = 8;

/// An instruction in which only the bits of the first number count.
type Pattern = (u32, u32);
/// `cas` of any size and ordering, on any registers.
const SWAP: Pattern = (0x3fa0_7c00, 0x08a0_7c00);
const LANDING_PAD: u32 = 0xd503_245f;
const RETURN: Pattern = (!0, 0xd65f_03c0);

/// The helper that asks whether the processor has `cas`, and where in it the size stands.
const WITH_CHOICE: (&[Pattern], usize) = (
    &[
        (0x9f00_001f, 0x9000_0010), // adrp x16, FLAG
        (0xffc0_03ff, 0x3940_0210), // ldrb w16, [x16, FLAG]
        (0xff00_001f, 0x3400_0010), // cbz w16, LOOP
        (0x3fbf_7fff, 0x08a0_7c41), // cas r0, r1, [x2]
        RETURN,
    ],
    3,
);
/// The same for the helper that has only the loop.
const ONLY_LOOP: (&[Pattern], usize) = (
    &[
        (0x0000_001f, 0x0000_0010), // r16 = r0
        (0x3fff_7fff, 0x085f_7c40), // ldxr r0, [x2]
        (0x7fff_ffff, 0x6b10_001f), // cmp r0, r16
        (0xff00_001f, 0x5400_0001), // b.ne END
        (0x3fff_7fff, 0x0811_7c41), // stxr w17, r1, [x2]
        (0xff00_001f, 0x3500_0011), // cbnz w17, LOOP
        RETURN,
    ],
    1,
);

fn fits(instruction: u32, (mask, bits): Pattern) -> bool {
    instruction & mask == bits
}

/// The `cas` that does the same as the function that begins with this code, if that is a helper.
fn swap_of_helper(code: &[u8]) -> Option<u32> {
    let code = code.strip_prefix(&LANDING_PAD.to_le_bytes()).unwrap_or(code);
    let instruction = |index: usize| code.as_chunks().0.get(index).copied().map(u32::from_le_bytes);
    [WITH_CHOICE, ONLY_LOOP].into_iter().find_map(|(patterns, sized)| {
        let mut each = patterns.iter().enumerate();
        let is_it = each.all(|(at, &pattern)| instruction(at).is_some_and(|it| fits(it, pattern)));
        Some(HELPERS_SWAP | instruction(sized).filter(|_| is_it)? & SIZE)
    })
}

/// Whether a thread can be stepped past each of the instructions that [`find_swaps`] gives.
pub fn can_step_swaps() -> bool {
    std::arch::is_aarch64_feature_detected!("lse")
}

/// The offset of each such instruction in a section of code.
pub fn find_swaps(code: &[u8]) -> Vec<usize> {
    let helper_at = |offset: usize| code.get(offset..).and_then(swap_of_helper);
    let mut found = Vec::new();
    for (index, &bytes) in code.as_chunks().0.iter().enumerate() {
        let (instruction, offset) = (u32::from_le_bytes(bytes), 4 * index);
        let is_swap = match distance(instruction, CALL) {
            Some(ahead) => offset.checked_add_signed(ahead as isize).and_then(helper_at).is_some(),
            None if !fits(instruction, SWAP) => false,
            None => offset.checked_sub(4 * WITH_CHOICE.1).and_then(helper_at).is_none(),
        };
        found.extend(is_swap.then_some(offset));
    }
    found
}

/// What a thread runs to get past a breakpoint. `original` is what the breakpoint has replaced.
pub fn stepped_instruction(tid: Pid, address: u64, original: [u8; 4]) -> [u8; 4] {
    let ahead = distance(u32::from_le_bytes(original), CALL).filter(|_| can_step_swaps());
    let callee =
        ahead.map(|ahead| proc::memory(tid, address.wrapping_add_signed(ahead), 4 * HELPER_LENGTH));
    callee.and_then(|code| swap_of_helper(&code)).map_or(original, u32::to_le_bytes)
}

impl Registers {
    /// For a thread that stands at a breakpoint, which has replaced `original`.
    pub fn swap(&self, tid: Pid, original: [u8; 4]) -> Option<Swap> {
        let instruction = u32::from_le_bytes(stepped_instruction(tid, self.ip(), original));
        // The last number is the stack pointer in an address, and zero elsewhere.
        let register =
            |first_bit: u32| self.general().get((instruction >> first_bit) as usize & 31);
        let (expected, new) = (*register(16).unwrap_or(&0), *register(0).unwrap_or(&0));
        let address = register(5).copied().unwrap_or(self.sp());
        let size = 1 << (instruction >> 30);
        (fits(instruction, SWAP) && size != 2).then(|| Swap::new(address, size, expected, new))
    }
}

#[test]
fn a_helper_is_trapped_where_it_is_called() {
    // GCC's `__aarch64_cas4_acq`, a call of it, a call of its last part, and a `casa w2, w3, [x4]`.
    let helper = [LANDING_PAD, 0x9000_0110, 0x3940_6210, 0x3400_0070, 0x88e0_7c41, 0xd65f_03c0];
    let rest = [0x97ff_fffa, 0x97ff_fffe, 0x88e2_7c83];
    let code = Vec::from_iter(helper.into_iter().chain(rest).flat_map(u32::to_le_bytes));
    assert_eq!(find_swaps(&code), [24, 32]);
    assert_eq!(swap_of_helper(&code), Some(0x88e0_fc41));
}
