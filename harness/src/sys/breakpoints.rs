//! Software breakpoints in one process. Its forks inherit them, and lose each when they first hit it.

use std::collections::HashMap;
use std::ops::Range;

use nix::libc::{self, user_regs_struct};
use nix::sys::ptrace;
use nix::unistd::Pid;

use super::ptrace::{Stop, await_stop};
use super::puppet::Puppet;

const INT3: u8 = 0xcc;
/// `jmp *0(%rip)`, which takes its target from the 8 bytes after it.
const JUMP: [u8; 6] = [0xff, 0x25, 0, 0, 0, 0];
const DETOUR_SIZE: u64 = 24;
const PAGE: u64 = 4096;

/// Each method takes a thread of the process that is stopped now.
#[derive(Default)]
pub struct Breakpoints {
    /// Kept for good, as a fork may still hold a breakpoint that was cleared here.
    originals: HashMap<u64, u8>,
    users: HashMap<u64, usize>,
    /// Copies of the instructions under breakpoints, each with a jump back. They save a second stop.
    detours: HashMap<u64, u64>,
    /// What is free of the page that holds them.
    room: Range<u64>,
}

impl Breakpoints {
    pub fn new(tid: Pid) -> Breakpoints {
        let (protection, flags) =
            (libc::PROT_READ | libc::PROT_EXEC, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        let arguments = [0, PAGE, protection as u64, flags as u64, u64::MAX, 0];
        let page = Puppet::new(tid).and_then(|thread| thread.syscall(libc::SYS_mmap, arguments));
        Breakpoints { room: page.map_or(0..0, |page| page..page + PAGE), ..Breakpoints::default() }
    }

    pub fn set(&mut self, tid: Pid, address: u64) {
        if let Some(old) = swap_byte(tid, address, INT3) {
            if old != INT3 {
                self.originals.insert(address, old);
                self.detours.remove(&address);
                self.users.remove(&address);
            }
            *self.users.entry(address).or_default() += 1;
        }
    }

    pub fn is_set(&self, address: u64) -> bool {
        self.users.contains_key(&address)
    }

    pub fn clear(&mut self, tid: Pid, address: u64) {
        match self.users.get_mut(&address) {
            Some(users @ 2..) => *users -= 1,
            Some(_) => {
                self.users.remove(&address);
                self.restore(tid, address);
            }
            None => {}
        }
    }

    /// If a thread that got SIGTRAP hit one of ours, its registers, wound back to the breakpoint.
    pub fn hit(&self, tid: Pid) -> Option<user_regs_struct> {
        let mut regs = ptrace::getregs(tid).ok()?;
        regs.rip = Some(regs.rip.wrapping_sub(1)).filter(|at| self.originals.contains_key(at))?;
        ptrace::setregs(tid, regs).ok()?;
        Some(regs)
    }

    /// Takes a breakpoint out of the memory that this thread sees.
    pub fn restore(&self, tid: Pid, address: u64) {
        self.originals.get(&address).and_then(|&original| swap_byte(tid, address, original));
    }

    /// Moves a thread past the breakpoint that it hit, and returns the stop to resume from.
    /// `is_entry` says that a function begins there, and so no conditional jump.
    pub fn step_over(&mut self, tid: Pid, regs: user_regs_struct, is_entry: bool) -> Stop {
        let address = regs.rip;
        if let Some(&rip) = self.detours.get(&address) {
            let _ = ptrace::setregs(tid, user_regs_struct { rip, ..regs });
            return Stop::Paused;
        }
        self.restore(tid, address);
        if !self.is_set(address) {
            return Stop::Paused;
        }
        let stop = loop {
            match ptrace::step(tid, None).ok().and_then(|()| await_stop(tid)) {
                // An interrupt that was asked for earlier. The step's own trap is yet to come.
                Some(Stop::Paused) => {}
                Some(Stop::Signal(libc::SIGTRAP)) | None => break Stop::Paused,
                // A signal came first. After its handler, the thread hits the breakpoint again.
                Some(other) => break other,
            }
        };
        if is_entry && stop == Stop::Paused {
            self.add_detour(tid, address);
        }
        swap_byte(tid, address, INT3);
        stop
    }

    /// For a thread that has just stepped over the instruction at `address`, which shows its length.
    fn add_detour(&mut self, tid: Pid, address: u64) -> Option<()> {
        const BRANCHES: [u8; 3] = [0xe8, 0xe9, 0xeb];
        let next = ptrace::getregs(tid).ok()?.rip;
        // An instruction that reads memory relative to itself has 6 bytes or more.
        let length = next.checked_sub(address).filter(|length| (1..6).contains(length))?;
        let mut code = super::proc::memory(tid, address, length as usize);
        if BRANCHES.contains(code.first()?) || self.room.end - self.room.start < DETOUR_SIZE {
            return None;
        }
        code.extend(JUMP.into_iter().chain(next.to_ne_bytes()));
        for (at, byte) in (self.room.start..).zip(code) {
            swap_byte(tid, at, byte)?;
        }
        self.detours.insert(address, self.room.start);
        self.room.start += DETOUR_SIZE;
        Some(())
    }
}

fn swap_byte(tid: Pid, address: u64, new: u8) -> Option<u8> {
    // A whole word is read and written, and an aligned one never leaves its page.
    let (word, index) = ((address & !7) as ptrace::AddressType, address as usize % 8);
    let mut bytes = ptrace::read(tid, word).ok()?.to_ne_bytes();
    let old = std::mem::replace(&mut bytes[index], new);
    ptrace::write(tid, word, i64::from_ne_bytes(bytes)).ok()?;
    Some(old)
}
