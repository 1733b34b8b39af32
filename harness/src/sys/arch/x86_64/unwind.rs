//! Finds the caller of a frame.

use std::ops::Deref;

pub use framehop::x86_64::UnwindRegsX86_64 as UnwindRegisters;
use framehop::x86_64::{CacheX86_64, UnwinderX86_64};
use framehop::{ExplicitModuleSectionInfo, FrameAddress, Module, Unwinder as _};
use nix::libc;

use crate::sys::arch::{FindSection, ReadWord};

/// The unwind tables of one library, by the library's own addresses.
pub struct Unwinder<Bytes: Deref<Target = [u8]>>(UnwinderX86_64<Bytes>, CacheX86_64);

impl<Bytes: Deref<Target = [u8]> + Clone + Default> Unwinder<Bytes> {
    pub fn new(section: FindSection<Bytes>) -> Self {
        let (eh_frame_svma, eh_frame) = section(".eh_frame").unzip();
        let (eh_frame_hdr_svma, eh_frame_hdr) = section(".eh_frame_hdr").unzip();
        let sections = ExplicitModuleSectionInfo {
            text_svma: section(".text").unzip().0,
            got_svma: section(".got").unzip().0,
            eh_frame_svma,
            eh_frame,
            eh_frame_hdr_svma,
            eh_frame_hdr,
            ..Default::default()
        };
        let mut unwinder = UnwinderX86_64::new();
        unwinder.add_module(Module::new(String::new(), 0..u64::from(u32::MAX), 0, sections));
        Unwinder(unwinder, CacheX86_64::new())
    }

    /// Moves `frame` to the caller of the code at `address`, and returns where that goes on.
    /// `is_exact` says that the code was interrupted there, and not that a call ends there.
    pub fn caller(
        &mut self,
        address: u64,
        is_exact: bool,
        frame: &mut UnwindRegisters,
        read: ReadWord,
    ) -> Option<u64> {
        let address = match is_exact {
            true => FrameAddress::from_instruction_pointer(address),
            false => FrameAddress::from_return_address(address + 1)?,
        };
        self.0.unwind_frame(address, frame, &mut self.1, &mut |at| read(at).ok_or(())).ok()?
    }
}

/// A frame of which only these two registers are known. The others hold `unknown`.
pub fn partly_known_frame(ip: u64, sp: u64, unknown: u64) -> UnwindRegisters {
    UnwindRegisters::new(ip, sp, unknown)
}

/// The frame that a signal interrupted, from the `ucontext_t` at its handler's return.
pub fn interrupted_frame(frame: &UnwindRegisters, read: ReadWord) -> Option<UnwindRegisters> {
    let saved = |index: i32| read(frame.sp() + 40 + 8 * index as u64);
    Some(UnwindRegisters::new(saved(libc::REG_RIP)?, saved(libc::REG_RSP)?, saved(libc::REG_RBP)?))
}

/// The caller's frame, if the function has pushed nothing yet.
pub fn caller_of_leaf(frame: &UnwindRegisters, read: ReadWord) -> Option<UnwindRegisters> {
    Some(UnwindRegisters::new(read(frame.sp())?, frame.sp() + 8, frame.bp()))
}

/// The caller's frame, if the function keeps a frame pointer.
pub fn caller_by_frame_pointer(frame: &UnwindRegisters, read: ReadWord) -> Option<UnwindRegisters> {
    let base = Some(frame.bp()).filter(|&base| base >= frame.sp())?;
    Some(UnwindRegisters::new(read(base.checked_add(8)?)?, base + 16, read(base)?))
}
