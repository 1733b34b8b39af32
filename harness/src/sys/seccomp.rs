//! A seccomp filter that stops a tracee at a few kinds of system call, and lets the others run free.
//!
//! The filter is written out because a library's would kill a 32-bit program.

use nix::libc::{self, BPF_ABS, BPF_JEQ, BPF_JMP, BPF_JSET, BPF_LD, BPF_RET, BPF_W, sock_filter};

use super::arch::{AUDIT_ARCH, Syscall, syscall};
use super::file_calls;

/// Offsets in `struct seccomp_data`.
const NUMBER: u32 = 0;
const ARCHITECTURE: u32 = 4;
const ARGUMENTS: u32 = 16;

fn instruction(code: u32, operand: u32, skip_if_true: u8, skip_if_false: u8) -> sock_filter {
    sock_filter { code: code as u16, jt: skip_if_true, jf: skip_if_false, k: operand }
}

pub(super) type Programs = [Vec<sock_filter>; 5];

/// The calls at which a program is to stop.
#[derive(Clone, Copy, Default)]
pub struct Filter {
    /// Those that may create a file.
    pub creations: bool,
    /// Those that map a file as code, as the loader does once for each library, but for libc.
    pub code_mappings: bool,
    /// All that use a file or sleep, which includes both of the above.
    pub file_calls: bool,
}

impl Filter {
    pub fn union(self, other: Filter) -> Filter {
        Filter {
            creations: self.creations || other.creations,
            code_mappings: self.code_mappings || other.code_mappings,
            file_calls: self.file_calls || other.file_calls,
        }
    }

    /// The filter's place in [`Self::programs`]. The first stops nothing.
    pub(super) fn index(self) -> u8 {
        match self.file_calls {
            true => 4,
            false => u8::from(self.creations) + 2 * u8::from(self.code_mappings),
        }
    }

    pub(super) fn programs() -> Programs {
        let filter = |index: usize| Filter {
            creations: index & 1 != 0,
            code_mappings: index & 2 != 0,
            file_calls: index & 4 != 0,
        };
        std::array::from_fn(|index| filter(index).program())
    }

    fn program(self) -> Vec<sock_filter> {
        use Syscall::{
            Creat, Fcntl, IoUringSetup, Link, Linkat, Mkdir, Mkdirat, Mmap, Open, Openat, Symlink,
            Symlinkat,
        };
        let load = |offset| instruction(BPF_LD | BPF_W | BPF_ABS, offset, 0, 0);
        let argument = |index: u32| load(ARGUMENTS + 8 * index);
        let skip_unless =
            |call: Syscall, count| instruction(BPF_JMP | BPF_JEQ, call as u32, 0, count);
        let has_flag = |flag: i32, skip_if_so, skip_if_not| {
            instruction(BPF_JMP | BPF_JSET, flag as u32, skip_if_so, skip_if_not)
        };
        let equals = |value: u32, skip_if_so, skip_if_not| {
            instruction(BPF_JMP | BPF_JEQ, value, skip_if_so, skip_if_not)
        };
        let allow = instruction(BPF_RET, libc::SECCOMP_RET_ALLOW, 0, 0);
        let stop = instruction(BPF_RET, libc::SECCOMP_RET_TRACE, 0, 0);
        let is_native = instruction(BPF_JMP | BPF_JEQ, AUDIT_ARCH, 1, 0);
        let mut program = vec![load(ARCHITECTURE), is_native, allow, load(NUMBER)];
        if self.file_calls {
            for &call in [file_calls::CALLS, file_calls::SLEEPS, &[IoUringSetup]].concat().iter() {
                program.extend([skip_unless(call, 1), stop]);
            }
            let is_anonymous = has_flag(libc::MAP_ANONYMOUS, 1, 0);
            program.extend([skip_unless(Mmap, 4), argument(3), is_anonymous, stop, allow]);
            program.extend([equals(Fcntl as u32, 1, 0), allow, argument(1)]);
            for command in file_calls::LOCK_COMMANDS {
                program.extend([equals(command as u32, 0, 1), stop]);
            }
        }
        if self.creations {
            for call in [Creat, Link, Linkat, Mkdir, Mkdirat, Symlink, Symlinkat] {
                program.extend([skip_unless(call, 1), stop]);
            }
            for (call, flags) in [(Open, argument(1)), (Openat, argument(2))] {
                let creates = has_flag(libc::O_CREAT, 0, 1);
                program.extend([skip_unless(call, 4), flags, creates, stop, allow]);
            }
        }
        if self.code_mappings {
            let (length, offset) = code_of_libc().unwrap_or_default();
            program.push(skip_unless(Mmap, 9));
            program.extend([argument(2), has_flag(libc::PROT_EXEC, 0, 7)]);
            program.extend([argument(3), has_flag(libc::MAP_ANONYMOUS, 5, 0)]);
            program.extend([argument(1), equals(length, 0, 2), argument(5), equals(offset, 1, 0)]);
            program.push(stop);
        }
        program.push(allow);
        program
    }
}

/// The length and the offset with which the loader maps the code of this machine's libc. That is
/// the only library of most short commands, so passing over it saves them their one stop.
fn code_of_libc() -> Option<(u32, u32)> {
    let maps = super::proc::maps(nix::unistd::getpid());
    let code = super::proc::mapping_at(&maps, libc::gnu_get_libc_version as *const () as u64)?;
    Some(((code.address.1 - code.address.0).try_into().ok()?, code.offset.try_into().ok()?))
}

/// Whether the kernel takes filters that stop a tracee.
pub fn can_filter() -> bool {
    let action = libc::SECCOMP_RET_TRACE;
    let arguments = [libc::SECCOMP_GET_ACTION_AVAIL as usize, 0, &raw const action as usize];
    // SAFETY: the kernel only reads `action`.
    unsafe { syscall(Syscall::Seccomp, arguments) == 0 }
}

/// Installs a filter in this process, if the kernel lets it. Nothing is allocated, and `errno` is
/// not touched. With no tracer, a call that the filter stops would fail.
pub fn install(filter: &[sock_filter]) {
    let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_ptr().cast_mut() };
    // Without this flag, older kernels slow a filtered process down to guard against speculation.
    let flags = libc::SECCOMP_FILTER_FLAG_SPEC_ALLOW as usize;
    let arguments = [libc::SECCOMP_SET_MODE_FILTER as usize, flags, &raw const program as usize];
    // SAFETY: the program and its instructions outlive the calls, and `prctl` takes no pointer here.
    unsafe {
        if syscall(Syscall::Seccomp, arguments) == -libc::EACCES as isize {
            syscall(Syscall::Prctl, [libc::PR_SET_NO_NEW_PRIVS as usize, 1]);
            syscall(Syscall::Seccomp, arguments);
        }
    }
}
