//! Has a stopped thread make a system call or call a function, and then puts it back as it was.

use nix::libc::{self, user_regs_struct};
use nix::sys::ptrace;
use nix::unistd::Pid;
use procfs::process::MMapPath;

use super::proc;
use super::ptrace::{Stop, await_stop, halt, signal_thread, swap_mask};

const SYSCALL_INSTRUCTION: [u8; 2] = [0x0f, 0x05];
/// Below the stack pointer, past what a function may use without moving it.
const RED_ZONE: u64 = 256;
/// In `orig_rax`: the kernel must neither make nor restart a call.
const NO_CALL: u64 = u64::MAX;

/// Dropping it leaves the thread in [`Stop::Paused`]. A signal that it had stopped for is lost.
pub struct Puppet {
    tid: Pid,
    saved: user_regs_struct,
    mask: u64,
    /// The address of a `syscall` instruction, so that no code has to be written.
    gadget: u64,
}

impl Puppet {
    pub fn new(tid: Pid) -> Option<Puppet> {
        let saved = ptrace::getregs(tid).ok()?;
        let maps = proc::maps(tid);
        let (start, end) = maps.iter().find(|map| map.pathname == MMapPath::Vdso)?.address;
        let code = proc::memory(tid, start, (end - start) as usize);
        let gadget = start + code.windows(2).position(|pair| pair == SYSCALL_INSTRUCTION)? as u64;
        // Signals stay pending meanwhile, so no handler runs on our registers.
        let mask = swap_mask(tid, u64::MAX)?;
        Some(Puppet { tid, saved, mask, gadget })
    }

    /// An address on the thread's stack with 64 bytes free above it.
    pub fn spare_stack(&self) -> u64 {
        (self.saved.rsp - RED_ZONE - 64) & !15
    }

    /// Returns `None` if the call failed.
    pub fn syscall(&self, number: i64, arguments: [u64; 6]) -> Option<u64> {
        let [rdi, rsi, rdx, r10, r8, r9] = arguments;
        let (rip, rax, orig_rax) = (self.gadget, number as u64, NO_CALL);
        let regs =
            user_regs_struct { rip, rax, orig_rax, rdi, rsi, rdx, r10, r8, r9, ..self.saved };
        ptrace::setregs(self.tid, regs).ok()?;
        self.next_syscall_stop()?;
        let result = self.next_syscall_stop()?.rax;
        (!(-4095..0).contains(&(result as i64))).then_some(result)
    }

    /// Calls a function on the stack that ends at `top`, until it returns a value, faults or blocks.
    pub fn call(&self, function: u64, arguments: [u64; 4], top: u64) -> Option<u64> {
        const MOST_STOPS: usize = 400_000;
        let [rdi, rsi, rdx, rcx] = arguments;
        let (rip, rsp, orig_rax) = (function, top - 8, NO_CALL);
        // It returns to the gadget, where it stops like at any system call.
        ptrace::write(self.tid, rsp as _, self.gadget as _).ok()?;
        let regs = user_regs_struct { rip, rsp, orig_rax, rdi, rsi, rdx, rcx, ..self.saved };
        ptrace::setregs(self.tid, regs).ok()?;
        let mut stops = std::iter::from_fn(|| self.next_syscall_stop()).take(MOST_STOPS);
        let regs = stops.find(|regs| regs.rip == self.gadget + 2 && regs.rsp == top)?;
        ptrace::setregs(self.tid, user_regs_struct { orig_rax, ..regs }).ok()?;
        // What it returned is taken for the number of that call.
        self.next_syscall_stop().map(|_| regs.orig_rax)
    }

    fn next_syscall_stop(&self) -> Option<user_regs_struct> {
        loop {
            ptrace::syscall(self.tid, None).ok()?;
            match await_stop(self.tid) {
                Some(Stop::Syscall) => return ptrace::getregs(self.tid).ok(),
                // An interrupt that was asked for while the thread was stopping anyway.
                Some(Stop::Paused) => continue,
                // It cannot be blocked, and must not be lost.
                Some(Stop::Signal(libc::SIGSTOP)) => signal_thread(self.tid, libc::SIGSTOP),
                Some(_) => {}
                None => drop(halt(self.tid)),
            }
            return None;
        }
    }
}

impl Drop for Puppet {
    fn drop(&mut self) {
        // The kernel restarts an interrupted call only on the way out of a stop of this kind.
        if ptrace::interrupt(self.tid).and_then(|()| ptrace::cont(self.tid, None)).is_ok() {
            await_stop(self.tid);
        }
        // These fail only if the thread has been killed.
        let _ = ptrace::setregs(self.tid, self.saved);
        swap_mask(self.tid, self.mask);
    }
}
