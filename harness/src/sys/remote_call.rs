//! Has a stopped thread make a system call or call a function, and then puts it back as it was.

use nix::libc;
use nix::sys::ptrace;
use nix::unistd::Pid;
use procfs::process::MMapPath;

use super::arch::{self, RED_ZONE, Registers, SYSCALL_INSTRUCTION, Syscall};
use super::proc;
use super::ptrace::{Stop, Stopped, await_stop, interrupt, signal_thread, swap_mask};

const SIGNAL_SET_SIZE: u64 = 8;

/// A borrowed thread. Afterwards the thread is in [`Stop::Paused`], and a signal that it had stopped
/// for is pending again.
pub struct RemoteCall<'a> {
    thread: &'a mut Stopped,
    saved: Registers,
    mask: u64,
    /// The address of an instruction that makes a system call, so that no code has to be written.
    instruction: u64,
}

impl<'a> RemoteCall<'a> {
    pub fn new(thread: &'a mut Stopped) -> Option<RemoteCall<'a>> {
        let (tid, saved) = (thread.tid(), thread.registers()?);
        let maps = proc::maps(tid);
        let (start, end) = maps.iter().find(|map| map.pathname == MMapPath::Vdso)?.address;
        let code = proc::memory(tid, start, (end - start) as usize);
        let offset =
            code.windows(SYSCALL_INSTRUCTION.len()).position(|at| at == SYSCALL_INSTRUCTION)?;
        // Signals stay pending meanwhile, so no handler runs on the borrowed registers.
        let mask = swap_mask(tid, u64::MAX)?;
        if let Stop::Signal(signal) = std::mem::replace(&mut thread.stop, Stop::Paused) {
            signal_thread(tid, signal);
        }
        Some(RemoteCall { thread, saved, mask, instruction: start + offset as u64 })
    }

    pub fn tid(&self) -> Pid {
        self.thread.tid()
    }

    /// An address on the thread's stack with 64 bytes free above it.
    pub fn spare_stack(&self) -> u64 {
        (self.saved.sp() - RED_ZONE - 64) & !15
    }

    /// Returns `None` if the call failed.
    pub fn syscall(&self, call: Syscall, arguments: [u64; 6]) -> Option<u64> {
        self.saved.making(call, arguments, self.instruction).write(self.tid())?;
        self.next_syscall_stop()?;
        let result = self.next_syscall_stop()?.result();
        (!(-4095..0).contains(&result)).then_some(result as u64)
    }

    /// Maps fresh private memory in the process.
    pub fn map(&self, size: u64, protection: i32) -> Option<u64> {
        let flags = (libc::MAP_PRIVATE | libc::MAP_ANONYMOUS) as u64;
        self.syscall(Syscall::mmap, [0, size, protection as u64, flags, u64::MAX, 0])
    }

    /// An option of one of the process's sockets, as two words. `None` for any other descriptor.
    pub fn socket_option(&self, socket: u64, option: i32) -> Option<[u64; 2]> {
        let (value, length) = (self.spare_stack(), self.spare_stack() + 16);
        for (address, word) in [(value, 0), (value + 8, 0), (length, 16)] {
            ptrace::write(self.tid(), address as _, word).ok()?;
        }
        let arguments = [socket, libc::SOL_SOCKET as u64, option as u64, value, length, 0];
        self.syscall(Syscall::getsockopt, arguments)?;
        Some([proc::word(self.tid(), value)?, proc::word(self.tid(), value + 8)?])
    }

    /// The address of the process's handler for a signal, and its flags.
    pub fn signal_handler(&self, signal: i32) -> Option<(u64, u64)> {
        let action = self.spare_stack();
        self.syscall(Syscall::rt_sigaction, [signal as u64, 0, action, SIGNAL_SET_SIZE, 0, 0])?;
        Some((proc::word(self.tid(), action)?, proc::word(self.tid(), action + 8)?))
    }

    /// Has the process outlive the breakpoints in its libraries, should its tracer be killed.
    pub fn add_breakpoint_repair(&self) -> Option<()> {
        self.signal_handler(libc::SIGTRAP)
            .filter(|(handler, _)| *handler == libc::SIG_DFL as u64)?;
        let size = procfs::page_size();
        let page = self.map(size, libc::PROT_READ | libc::PROT_WRITE)?;
        let (code, action) = arch::breakpoint_repair(page);
        proc::write_memory(self.tid(), page, &code)?;
        proc::write_memory(
            self.tid(),
            self.spare_stack(),
            action.map(u64::to_ne_bytes).as_flattened(),
        )?;
        self.syscall(
            Syscall::mprotect,
            [page, size, (libc::PROT_READ | libc::PROT_EXEC) as u64, 0, 0, 0],
        )?;
        let arguments = [libc::SIGTRAP as u64, self.spare_stack(), 0, SIGNAL_SET_SIZE, 0, 0];
        self.syscall(Syscall::rt_sigaction, arguments).map(drop)
    }

    /// Calls a function on the stack that ends at `top`, until it returns a value, faults or blocks.
    pub fn call(&self, function: u64, arguments: [u64; 4], top: u64) -> Option<u64> {
        const MOST_STOPS: usize = 400_000;
        // The function returns to the instruction of a system call, where the thread stops.
        self.saved.call(self.tid(), function, arguments, top, self.instruction)?;
        let end = self.instruction + SYSCALL_INSTRUCTION.len() as u64;
        let mut stops = std::iter::from_fn(|| self.next_syscall_stop()).take(MOST_STOPS);
        let returned = stops.find(|registers| registers.ip() == end && registers.sp() == top)?;
        returned.outside_syscall().write(self.tid())?;
        self.next_syscall_stop().map(|_| returned.result_taken_for_syscall())
    }

    fn next_syscall_stop(&self) -> Option<Registers> {
        loop {
            ptrace::syscall(self.tid(), None).ok()?;
            match await_stop(self.tid()) {
                Some(Stop::Syscall) => return self.thread.registers(),
                // An interrupt that was asked for while the thread was stopping anyway.
                Some(Stop::Paused) => continue,
                // The call is one of those that the thread's filter stops.
                Some(Stop::Event(libc::PTRACE_EVENT_SECCOMP)) => continue,
                // SIGSTOP cannot be blocked, and must not be lost.
                Some(Stop::Signal(libc::SIGSTOP)) => signal_thread(self.tid(), libc::SIGSTOP),
                Some(_) => {}
                None => _ = interrupt(self.tid()).then(|| await_stop(self.tid())),
            }
            return None;
        }
    }
}

impl Drop for RemoteCall<'_> {
    fn drop(&mut self) {
        // The kernel restarts an interrupted call only on the way out of a stop of this kind.
        if ptrace::interrupt(self.tid()).and_then(|()| ptrace::cont(self.tid(), None)).is_ok() {
            await_stop(self.tid());
        }
        // Restoring the thread fails only if it has been killed.
        self.thread.set_registers(self.saved);
        swap_mask(self.tid(), self.mask);
    }
}
