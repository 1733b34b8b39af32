//! A seccomp filter that stops a tracee at a few kinds of system call, and lets the others run free.
//!
//! The filter is written out because a library's would kill a 32-bit program.

use nix::libc::{
    self, BPF_ABS, BPF_ALU, BPF_AND, BPF_JEQ, BPF_JGT, BPF_JMP, BPF_JSET, BPF_LD, BPF_RET, BPF_W,
    sock_filter,
};

use super::arch::{AUDIT_ARCH, Syscall, syscall};
use super::calls::NEWEST_KNOWN;
use super::calls::row::{
    CHANGING_FLAGS, Detail, FILE_REQUEST_TYPES, LOCK_COMMANDS, LOCK_TESTS, Row, Verb, Waits,
};
use super::missed;
use nix::errno::Errno;

/// Offsets in `struct seccomp_data`.
const NUMBER: u32 = 0;
const ARCHITECTURE: u32 = 4;
const ARGUMENTS: u32 = 16;

const ALLOW: sock_filter = instruction(BPF_RET, libc::SECCOMP_RET_ALLOW, 0, 0);
const STOP: sock_filter = instruction(BPF_RET, libc::SECCOMP_RET_TRACE, 0, 0);

const fn instruction(code: u32, operand: u32, skip_if_so: u8, skip_if_not: u8) -> sock_filter {
    sock_filter { code: code as u16, jt: skip_if_so, jf: skip_if_not, k: operand }
}

fn load(offset: u32) -> sock_filter {
    instruction(BPF_LD | BPF_W | BPF_ABS, offset, 0, 0)
}

fn argument(index: usize) -> sock_filter {
    load(ARGUMENTS + 8 * index as u32)
}

fn equals(value: u32, skip_if_so: u8, skip_if_not: u8) -> sock_filter {
    instruction(BPF_JMP | BPF_JEQ, value, skip_if_so, skip_if_not)
}

fn has_flag(flag: i32, skip_if_so: u8, skip_if_not: u8) -> sock_filter {
    instruction(BPF_JMP | BPF_JSET, flag as u32, skip_if_so, skip_if_not)
}

fn exceeds(value: u32, skip_if_so: u8, skip_if_not: u8) -> sock_filter {
    instruction(BPF_JMP | BPF_JGT, value, skip_if_so, skip_if_not)
}

/// Stops the call if what was loaded has one of these values, and else lets it run.
fn stop_at_any(values: impl IntoIterator<Item = u32>) -> Vec<sock_filter> {
    values.into_iter().flat_map(|value| [equals(value, 0, 1), STOP]).chain([ALLOW]).collect()
}

pub(super) type Programs = [Vec<sock_filter>; 10];

/// The calls at which a program is to stop.
#[derive(Clone, Copy, Default)]
pub struct Filter {
    /// Those that may create a file.
    pub creations: bool,
    /// Those that map a file as code, as the loader does once for each library, but for libc.
    pub code_mappings: bool,
    /// Those that may change a file, but for the writes to one that is open for writing.
    pub changes: bool,
    /// Those that look a path up or open it, and all of the above.
    pub lookups: bool,
    /// All that use a file or sleep, which includes all of the above.
    pub file_calls: bool,
}

impl Filter {
    pub fn union(self, other: Filter) -> Filter {
        Filter {
            creations: self.creations || other.creations,
            code_mappings: self.code_mappings || other.code_mappings,
            changes: self.changes || other.changes,
            lookups: self.lookups || other.lookups,
            file_calls: self.file_calls || other.file_calls,
        }
    }

    /// The filter's place in [`Self::programs`]. The first stops nothing.
    pub(super) fn index(self) -> u8 {
        match self.file_calls {
            true => 8,
            false if self.lookups => 9,
            false => {
                u8::from(self.creations)
                    + 2 * u8::from(self.code_mappings)
                    + 4 * u8::from(self.changes)
            }
        }
    }

    pub(super) fn programs() -> Programs {
        let filter = |index: usize| Filter {
            creations: index & 1 != 0,
            code_mappings: index & 2 != 0 || index == 9,
            changes: index & 4 != 0 || index == 9,
            lookups: index == 9,
            file_calls: index == 8,
        };
        std::array::from_fn(|index| filter(index).program())
    }

    fn program(self) -> Vec<sock_filter> {
        let mut program = vec![load(ARCHITECTURE), equals(AUDIT_ARCH, 1, 0), ALLOW, load(NUMBER)];
        for row in Row::all() {
            let test = self.test_for(row);
            if !test.is_empty() {
                program.push(equals(row.call as u32, 0, test.len() as u8));
                program.extend(test);
            }
        }
        if self.file_calls {
            program.extend([exceeds(NEWEST_KNOWN as u32, 0, 1), STOP]);
        }
        program.push(ALLOW);
        program
    }

    /// The instructions that decide about one call. There are none for a call that is never stopped.
    fn test_for(self, row: &Row) -> Vec<sock_filter> {
        let verb = row.file.map(|(verb, _)| verb);
        let may_sleep = matches!(row.waits, Some(Waits::Sleep | Waits::Select));
        let may_create =
            matches!(verb, Some(Verb::Open | Verb::Link | Verb::Symlink | Verb::Mkdir));
        match row.detail {
            Some(Detail::MapFlags(flags)) if self.file_calls => {
                vec![argument(flags), has_flag(libc::MAP_ANONYMOUS, 1, 0), STOP, ALLOW]
            }
            Some(Detail::MapFlags(flags)) if self.code_mappings => {
                let (length, offset) = code_of_libc().unwrap_or_default();
                let is_code = [argument(2), has_flag(libc::PROT_EXEC, 0, 7)];
                let is_file = [argument(flags), has_flag(libc::MAP_ANONYMOUS, 5, 0)];
                let is_libc =
                    [argument(1), equals(length, 0, 2), argument(5), equals(offset, 1, 0)];
                [&is_code[..], &is_file, &is_libc, &[STOP, ALLOW]].concat()
            }
            Some(Detail::LockCommand(command, _)) if self.file_calls => {
                let commands = LOCK_COMMANDS.into_iter().chain(LOCK_TESTS).map(|it| it as u32);
                [vec![argument(command)], stop_at_any(commands)].concat()
            }
            Some(Detail::Request(request, _)) if self.file_calls => {
                let load_type =
                    vec![argument(request), instruction(BPF_ALU | BPF_AND, 0xff00, 0, 0)];
                [load_type, stop_at_any(FILE_REQUEST_TYPES.map(|it| u32::from(it) << 8))].concat()
            }
            Some(Detail::SeekOrigin(origin)) if self.file_calls => {
                vec![argument(origin), exceeds(libc::SEEK_CUR as u32, 0, 1), STOP, ALLOW]
            }
            Some(Detail::HidesFileUse(_)) if self.file_calls || self.changes => vec![STOP],
            _ if self.file_calls && (verb.is_some() || row.closes.is_some() || may_sleep) => {
                vec![STOP]
            }
            _ if self.lookups && matches!(verb, Some(Verb::Stat | Verb::Open)) => vec![STOP],
            Some(Detail::OpenFlags(flags)) if self.changes => {
                vec![argument(flags), has_flag(CHANGING_FLAGS, 0, 1), STOP, ALLOW]
            }
            _ if self.changes && row.may_change([0; 6]) => vec![STOP],
            Some(Detail::OpenFlags(flags)) if self.creations => {
                vec![argument(flags), has_flag(libc::O_CREAT, 0, 1), STOP, ALLOW]
            }
            _ if self.creations && may_create => vec![STOP],
            _ => Vec::new(),
        }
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
    unsafe { syscall(Syscall::seccomp, arguments) == 0 }
}

/// Installs a filter in this process, or notes that it could not. Nothing is allocated, and `errno`
/// is not touched. With no tracer, a call that the filter stops would fail.
pub fn install(filter: &[sock_filter]) {
    let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_ptr().cast_mut() };
    // Without this flag, older kernels slow a filtered process down to guard against speculation.
    let flags = libc::SECCOMP_FILTER_FLAG_SPEC_ALLOW as usize;
    let arguments = [libc::SECCOMP_SET_MODE_FILTER as usize, flags, &raw const program as usize];
    // SAFETY: the program and its instructions outlive the calls, and `prctl` takes no pointer here.
    let result = unsafe {
        match syscall(Syscall::seccomp, arguments) {
            refused if refused == -libc::EACCES as isize => {
                syscall(Syscall::prctl, [libc::PR_SET_NO_NEW_PRIVS as usize, 1]);
                syscall(Syscall::seccomp, arguments)
            }
            result => result,
        }
    };
    if result < 0 {
        missed::FILTER.note(Errno::from_raw(-result as i32));
    }
}
