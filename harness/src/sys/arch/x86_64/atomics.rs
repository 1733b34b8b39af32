//! Finds and reads the instruction with which a lock is taken when no function is called for it: `lock cmpxchg`.

use iced_x86::{Decoder, DecoderOptions, Instruction, MemorySize, Mnemonic, Register};

use nix::unistd::Pid;

use super::code::LONGEST_INSTRUCTION;
use super::registers::Registers;
use crate::sys::arch::Swap;
use crate::sys::proc;

const LOCK_PREFIX: u8 = 0xf0;
/// Decoding that begins inside an instruction falls into step within a few more. A place counts
/// only if decoding from each of these distances before it comes to it.
const RUN_UPS: [usize; 3] = [128, 101, 77];

/// Whether a thread can be stepped past each of the instructions that [`find_swaps`] gives.
pub fn can_step_swaps() -> bool {
    true
}

/// What a thread runs to get past a breakpoint. `original` is what the breakpoint has replaced.
pub fn stepped_instruction(_: Pid, _address: u64, original: [u8; 1]) -> [u8; 1] {
    original
}

fn decode(code: &[u8], address: u64) -> Option<Instruction> {
    let instruction = Decoder::with_ip(64, code, address, DecoderOptions::NONE).decode();
    Some(instruction).filter(|it| it.mnemonic() == Mnemonic::Cmpxchg && it.has_lock_prefix())
}

fn begins_instruction(code: &[u8], offset: usize) -> bool {
    RUN_UPS.iter().all(|&distance| {
        let start = offset.saturating_sub(distance);
        let mut decoder = Decoder::new(64, &code[start..], DecoderOptions::NONE);
        while start + decoder.position() < offset {
            _ = decoder.decode();
        }
        start + decoder.position() == offset
    })
}

/// By glibc's search, which is quick in a debug build too.
fn occurrences(code: &[u8], wanted: &[u8]) -> impl Iterator<Item = usize> {
    let mut start = 0;
    std::iter::from_fn(move || {
        let rest = &code[start..];
        // SAFETY: each pointer comes with the length of its slice.
        let found = unsafe {
            nix::libc::memmem(
                rest.as_ptr().cast(),
                rest.len(),
                wanted.as_ptr().cast(),
                wanted.len(),
            )
        };
        let offset = (!found.is_null()).then(|| found.addr() - code.as_ptr().addr())?;
        start = offset + 1;
        Some(offset)
    })
}

/// The offset of each such instruction in a section of code.
pub fn find_swaps(code: &[u8]) -> Vec<usize> {
    let opcodes = [[0x0f, 0xb0], [0x0f, 0xb1]];
    let found = opcodes.iter().flat_map(|opcode| occurrences(code, opcode));
    // A REX prefix may stand between the lock prefix and the opcode.
    let starts = found.flat_map(|at| [at.checked_sub(1), at.checked_sub(2)]).flatten();
    let is_swap = |&at: &usize| {
        code[at] == LOCK_PREFIX && decode(&code[at..], 0).is_some() && begins_instruction(code, at)
    };
    starts.filter(is_swap).collect()
}

impl Registers {
    fn value_of(&self, register: Register) -> Option<u64> {
        let all = self.general();
        let within = |first: Register, count: usize| {
            (register as usize).checked_sub(first as usize).filter(|&index| index < count)
        };
        let word = within(Register::RAX, 16).or(within(Register::EAX, 16));
        // The four high bytes, `ah` to `bh`, come between `bl` and `spl`.
        let byte = within(Register::AL, 4).or(within(Register::SPL, 12).map(|index| index + 4));
        match register {
            Register::FS => self.pthread(),
            Register::DS | Register::SS | Register::ES | Register::CS => Some(0),
            _ => word.or(byte).map(|index| all[index]),
        }
    }

    /// For a thread that stands at a breakpoint, which has replaced `original`.
    pub fn swap(&self, tid: Pid, original: [u8; 1]) -> Option<Swap> {
        let rest = proc::memory(tid, self.ip() + 1, LONGEST_INSTRUCTION - 1);
        let instruction = decode(&[&original[..], &rest].concat(), self.ip())?;
        let address =
            instruction.virtual_address(0, 0, |register, _, _| self.value_of(register))?;
        let size = match instruction.memory_size() {
            MemorySize::UInt8 => 1,
            MemorySize::UInt32 => 4,
            MemorySize::UInt64 => 8,
            _ => return None,
        };
        let (expected, new) =
            (self.value_of(Register::RAX)?, self.value_of(instruction.op1_register())?);
        Some(Swap::new(address, size, expected, new))
    }
}

#[test]
fn the_same_bytes_inside_another_instruction_are_no_swap() {
    const SWAP: [u8; 4] = [0xf0, 0x0f, 0xb1, 0x0f];
    // `mov eax, IMMEDIATE`, and then the real instruction, with and without a REX prefix.
    let code = [&[0x90; 200][..], &[0xb8], &SWAP, &SWAP, &[0xf0, 0x41, 0x0f, 0xb1, 0x0e]].concat();
    assert_eq!(find_swaps(&code), [205, 209]);
}
