//! A seccomp filter that stops a tracee where it may create a file, and lets other calls run free.
//!
//! The filter is written out because a library's would kill a 32-bit program.

use nix::libc::{self, BPF_ABS, BPF_JEQ, BPF_JMP, BPF_JSET, BPF_LD, BPF_RET, BPF_W, sock_filter};

use super::arch::{AUDIT_ARCH, Syscall, syscall};

/// Offsets in `struct seccomp_data`.
const NUMBER: u32 = 0;
const ARCHITECTURE: u32 = 4;
const ARGUMENTS: u32 = 16;

fn instruction(code: u32, operand: u32, skip_if_true: u8, skip_if_false: u8) -> sock_filter {
    sock_filter { code: code as u16, jt: skip_if_true, jf: skip_if_false, k: operand }
}

pub fn creation_filter() -> Vec<sock_filter> {
    use Syscall::{Creat, Link, Linkat, Mkdir, Mkdirat, Open, Openat, Symlink, Symlinkat};
    let load = |offset| instruction(BPF_LD | BPF_W | BPF_ABS, offset, 0, 0);
    let skip_unless = |call: Syscall, count| instruction(BPF_JMP | BPF_JEQ, call as u32, 0, count);
    let allow = instruction(BPF_RET, libc::SECCOMP_RET_ALLOW, 0, 0);
    let stop = instruction(BPF_RET, libc::SECCOMP_RET_TRACE, 0, 0);
    let is_native = instruction(BPF_JMP | BPF_JEQ, AUDIT_ARCH, 1, 0);
    let mut filter = vec![load(ARCHITECTURE), is_native, allow, load(NUMBER)];
    for call in [Creat, Link, Linkat, Mkdir, Mkdirat, Symlink, Symlinkat] {
        filter.extend([skip_unless(call, 1), stop]);
    }
    for (call, flags_index) in [(Open, 1), (Openat, 2)] {
        let creates = instruction(BPF_JMP | BPF_JSET, libc::O_CREAT as u32, 0, 1);
        filter.extend([
            skip_unless(call, 4),
            load(ARGUMENTS + 8 * flags_index),
            creates,
            stop,
            allow,
        ]);
    }
    filter.push(allow);
    filter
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
