//! Finds the caller of a frame. framehop is not used, as it refuses the tables of code that signs
//! its return addresses.

use std::collections::HashMap;
use std::mem::offset_of;
use std::ops::Deref;

use gimli::{
    AArch64, BaseAddresses, CfaRule, EhFrame, EhFrameHdr, LittleEndian, RegisterRule,
    UnwindContext, UnwindSection, Vendor,
};
use nix::libc;

use crate::sys::arch::{FindSection, ReadWord};

/// The registers that tell where a frame and its caller are.
#[derive(Clone, Copy)]
pub struct UnwindRegisters {
    ip: u64,
    sp: u64,
    frame_pointer: u64,
    /// The return address, until the function has stored it.
    link: u64,
}

impl UnwindRegisters {
    pub(super) fn new(ip: u64, sp: u64, frame_pointer: u64, link: u64) -> UnwindRegisters {
        UnwindRegisters { ip, sp, frame_pointer, link }
    }

    pub fn ip(&self) -> u64 {
        self.ip
    }

    pub fn sp(&self) -> u64 {
        self.sp
    }

    pub fn set_ip(&mut self, ip: u64) {
        self.ip = ip;
    }

    fn returned_to(link: u64, sp: u64, frame_pointer: u64) -> UnwindRegisters {
        UnwindRegisters { ip: unsigned(link), sp, frame_pointer, link }
    }
}

/// A return address without its signature, which lies in the bits that no address uses.
pub(super) fn unsigned(address: u64) -> u64 {
    // The kernel's own name for this program lies at the top of the address space.
    // SAFETY: `getauxval` has no preconditions.
    let highest = unsafe { libc::getauxval(libc::AT_EXECFN) };
    address & u64::MAX >> highest.leading_zeros()
}

/// How to find the caller's registers from one place in the code.
#[derive(Clone, Copy)]
struct Rule {
    /// The caller's stack pointer lies this far above the frame pointer, or else above the stack pointer.
    size: i64,
    is_above_frame_pointer: bool,
    /// Where the caller's registers are stored, from its stack pointer.
    frame_pointer: Option<i64>,
    link: Option<i64>,
}

/// The unwind tables of one library, by the library's own addresses.
pub struct Unwinder<Bytes> {
    bases: BaseAddresses,
    table: Bytes,
    index: Bytes,
    rules: HashMap<u64, Option<Rule>>,
}

impl<Bytes: Deref<Target = [u8]> + Clone + Default> Unwinder<Bytes> {
    pub fn new(section: FindSection<Bytes>) -> Self {
        let [(table_at, table), (index_at, index)] =
            [".eh_frame", ".eh_frame_hdr"].map(|name| section(name).unwrap_or_default());
        let bases =
            BaseAddresses::default().set_eh_frame(table_at.start).set_eh_frame_hdr(index_at.start);
        Unwinder { bases, table, index, rules: HashMap::new() }
    }

    fn read_rule(&self, address: u64) -> Option<Rule> {
        let mut table = EhFrame::new(&self.table, LittleEndian);
        table.set_vendor(Vendor::AArch64);
        let index = EhFrameHdr::new(&self.index, LittleEndian).parse(&self.bases, 8).ok()?;
        let entry = index
            .table()?
            .fde_for_address(&table, &self.bases, address, EhFrame::cie_from_offset)
            .ok()?;
        let mut context = UnwindContext::new();
        let row = entry.unwind_info_for_address(&table, &self.bases, &mut context, address).ok()?;
        let &CfaRule::RegisterAndOffset { register, offset: size } = row.cfa() else { return None };
        let stored = |register| match row.register(register) {
            Some(RegisterRule::Offset(offset)) => Some(offset),
            _ => None,
        };
        [AArch64::SP, AArch64::X29].contains(&register).then(|| Rule {
            size,
            is_above_frame_pointer: register == AArch64::X29,
            frame_pointer: stored(AArch64::X29),
            link: stored(AArch64::X30),
        })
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
        let rule = self.rules.get(&address).copied().unwrap_or_else(|| self.read_rule(address));
        self.rules.insert(address, rule);
        *frame = match rule {
            Some(rule) => rule.caller(frame, is_exact, read)?,
            None if is_exact => caller_of_leaf(frame, read)?,
            None => caller_by_frame_pointer(frame, read)?,
        };
        Some(frame.ip)
    }
}

impl Rule {
    fn caller(
        self,
        frame: &UnwindRegisters,
        is_exact: bool,
        read: ReadWord,
    ) -> Option<UnwindRegisters> {
        let base = if self.is_above_frame_pointer { frame.frame_pointer } else { frame.sp };
        let sp = base.checked_add_signed(self.size)?;
        let stored = |offset: i64| read(sp.checked_add_signed(offset)?);
        // A function that has made a call and has not stored its return address begins a thread.
        let link = self.link.map_or(is_exact.then_some(frame.link), stored)?;
        let frame_pointer = self.frame_pointer.map_or(Some(frame.frame_pointer), stored)?;
        Some(UnwindRegisters::returned_to(link, sp, frame_pointer))
    }
}

/// A frame of which only these two registers are known. The others hold `unknown`.
pub fn partly_known_frame(ip: u64, sp: u64, unknown: u64) -> UnwindRegisters {
    UnwindRegisters::new(ip, sp, unknown, unknown)
}

/// The frame that a signal interrupted, from the `ucontext_t` at its handler's return.
pub fn interrupted_frame(frame: &UnwindRegisters, read: ReadWord) -> Option<UnwindRegisters> {
    let registers = size_of::<libc::siginfo_t>() + offset_of!(libc::ucontext_t, uc_mcontext.regs);
    // The stack pointer and the instruction pointer follow the 31 others.
    let [ip, sp, frame_pointer, link] =
        [32, 31, 29, 30].map(|index| read(frame.sp + registers as u64 + 8 * index));
    Some(UnwindRegisters::new(ip?, sp?, frame_pointer?, link?))
}

/// The caller's frame, if the function has stored nothing yet.
pub fn caller_of_leaf(frame: &UnwindRegisters, _: ReadWord) -> Option<UnwindRegisters> {
    Some(UnwindRegisters::returned_to(frame.link, frame.sp, frame.frame_pointer))
}

/// The caller's frame, if the function keeps a frame pointer.
pub fn caller_by_frame_pointer(frame: &UnwindRegisters, read: ReadWord) -> Option<UnwindRegisters> {
    let base = Some(frame.frame_pointer).filter(|&base| base >= frame.sp)?;
    Some(UnwindRegisters::returned_to(read(base.checked_add(8)?)?, base + 16, read(base)?))
}
