//! Software breakpoints in one process. Its forks inherit them, and lose each when they first hit it.

use std::collections::HashMap;
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use nix::libc;
use nix::sys::ptrace;
use nix::unistd::Pid;

use super::arch::{self, BREAKPOINT, Registers, Swap};
use super::missed;
use super::ptrace::PATIENCE;
use super::ptrace::{Stop, Stopped, await_stop};
use super::remote_call::RemoteCall;
use nix::errno::Errno;
use std::time::Instant;

/// As much of an instruction as a breakpoint replaces.
type Code = [u8; BREAKPOINT.len()];

#[derive(Clone, Default)]
pub struct Breakpoints {
    /// Kept for good, as a fork may still hold a breakpoint that was cleared here.
    originals: HashMap<u64, Code>,
    users: HashMap<u64, usize>,
    /// Copies of the instructions under breakpoints, each with a jump back. They save a second stop.
    detours: HashMap<u64, u64>,
    /// The free part of the page that holds the detours.
    room: Range<u64>,
    /// That page is yet to be mapped.
    wants_room: bool,
}

impl Breakpoints {
    /// For breakpoints that are hit often. The process gets one more page of memory.
    pub fn with_detours() -> Breakpoints {
        Breakpoints { wants_room: true, ..Breakpoints::default() }
    }

    /// Whether breakpoints can be set on swaps. If not, that is noted as missed.
    pub fn can_trap_swaps() -> bool {
        if !arch::can_step_swaps() {
            missed::SWAPS.note(Errno::ENOTSUP);
        }
        arch::can_step_swaps()
    }

    pub fn set(&mut self, thread: &Stopped, address: u64) {
        let old = match swap_code(thread, address, BREAKPOINT) {
            Ok(old) => old,
            // The thread was killed meanwhile.
            Err(Errno::ESRCH) => return,
            Err(error) => return missed::BREAKPOINT.note(error),
        };
        if old != BREAKPOINT {
            self.originals.insert(address, old);
            self.detours.remove(&address);
            self.users.remove(&address);
        }
        *self.users.entry(address).or_default() += 1;
    }

    pub fn is_set(&self, address: u64) -> bool {
        self.users.contains_key(&address)
    }

    pub fn clear(&mut self, thread: &Stopped, address: u64) {
        match self.users.get_mut(&address) {
            Some(users @ 2..) => *users -= 1,
            Some(_) => self.remove(thread, address),
            None => {}
        }
    }

    /// Clears a breakpoint however often it was set.
    pub fn remove(&mut self, thread: &Stopped, address: u64) {
        self.users.remove(&address);
        self.restore(thread, address);
    }

    /// Takes every breakpoint out of a tracee, which need not be stopped.
    pub fn withdraw(&mut self, pid: Pid) -> Option<()> {
        self.users.clear();
        let memory =
            File::options().read(true).write(true).open(format!("/proc/{pid}/mem")).ok()?;
        for (&address, &original) in &self.originals {
            let mut present = Code::default();
            if memory.read_exact_at(&mut present, address).is_ok() && present == BREAKPOINT {
                memory.write_all_at(&original, address).ok()?;
            }
        }
        Some(())
    }

    /// If a thread that got SIGTRAP hit one of these breakpoints, takes the signal away, winds the
    /// thread back to the breakpoint, and returns its registers.
    pub fn hit(&self, thread: &mut Stopped) -> Option<Registers> {
        let trapped = thread.registers()?;
        let address =
            Some(trapped.breakpoint_address()).filter(|at| self.originals.contains_key(at))?;
        thread.set_registers(trapped.with_ip(address));
        thread.stop = Stop::Paused;
        Some(trapped.with_ip(address))
    }

    /// For a thread that has hit a breakpoint: the compare-and-swap that it is about to make there.
    pub fn swap_at(&self, tid: Pid, registers: &Registers) -> Option<Swap> {
        registers.swap(tid, *self.originals.get(&registers.ip())?)
    }

    /// Takes a breakpoint out of the memory that this thread sees.
    pub fn restore(&self, thread: &Stopped, address: u64) {
        self.originals
            .get(&address)
            .and_then(|&original| swap_code(thread, address, original).ok());
    }

    /// Moves a thread past the breakpoint that it hit, unless a signal stops the thread first.
    /// `is_entry` says that a function begins there, and so no conditional jump.
    pub fn step_over(&mut self, thread: &mut Stopped, registers: Registers, is_entry: bool) {
        let (tid, address) = (thread.tid(), registers.ip());
        if let Some(&detour) = self.detours.get(&address) {
            return thread.set_registers(registers.with_ip(detour));
        }
        let Some(&original) = self.originals.get(&address).filter(|_| self.is_set(address)) else {
            return self.restore(thread, address);
        };
        let _ = swap_code(thread, address, arch::stepped_instruction(tid, address, original));
        let began = Instant::now();
        thread.stop = loop {
            match ptrace::step(tid, None).ok().and_then(|()| await_stop(tid)) {
                // An interrupt that was asked for earlier. The step's own trap is yet to come.
                Some(Stop::Paused) => {}
                Some(Stop::Signal(libc::SIGTRAP)) => break Stop::Paused,
                None => {
                    // A thread that was killed meanwhile has nothing more to show.
                    if super::proc::living_name(tid).is_some() && began.elapsed() >= PATIENCE {
                        missed::STEP.note(Errno::ETIMEDOUT);
                    }
                    break Stop::Paused;
                }
                // A signal came first. After its handler, the thread hits the breakpoint again.
                Some(other) => break other,
            }
        };
        if is_entry && thread.stop == Stop::Paused {
            self.add_detour(thread, address);
        }
        let _ = swap_code(thread, address, BREAKPOINT);
    }

    /// For a thread that has just stepped over the instruction at `address`, which shows its length.
    fn add_detour(&mut self, thread: &mut Stopped, address: u64) -> Option<()> {
        if std::mem::take(&mut self.wants_room) {
            let size = procfs::page_size();
            let page = RemoteCall::new(thread)?.map(size, libc::PROT_READ | libc::PROT_EXEC)?;
            self.room = page..page + size;
        }
        let next = thread.registers()?.ip();
        let length = next
            .checked_sub(address)
            .filter(|&length| length <= arch::LONGEST_INSTRUCTION as u64)?;
        let code =
            arch::relocated(super::proc::memory(thread.tid(), address, length as usize), next)?;
        let end = Some(self.room.start + code.len() as u64).filter(|&end| end <= self.room.end)?;
        for (at, &part) in (self.room.start..).step_by(BREAKPOINT.len()).zip(code.as_chunks().0) {
            swap_code(thread, at, part).ok()?;
        }
        self.detours.insert(address, std::mem::replace(&mut self.room.start, end));
        Some(())
    }
}

fn swap_code(thread: &Stopped, address: u64, mut code: Code) -> nix::Result<Code> {
    // A whole word is read and written, and an aligned one never leaves its page.
    let (word, index) = ((address & !7) as ptrace::AddressType, address as usize % 8);
    let mut bytes = ptrace::read(thread.tid(), word)?.to_ne_bytes();
    bytes[index..][..code.len()].swap_with_slice(&mut code);
    ptrace::write(thread.tid(), word, i64::from_ne_bytes(bytes))?;
    Ok(code)
}
