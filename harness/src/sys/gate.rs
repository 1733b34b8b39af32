//! Starts a program that waits for its parent's word before its first instruction.
//!
//! The child shares its parent's memory until `exec`, as copying that memory is an eighth of the cost
//! of a short case. Unlike `vfork`, the parent goes on meanwhile, and so can begin to trace the child.

use std::ffi::{CString, OsStr, c_char, c_int, c_void};
use std::io::{self, Read, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::process::Command;
use std::sync::LazyLock;

use nix::errno::Errno;
use nix::libc;
use nix::unistd::Pid;

use super::arch::{Syscall, syscall};
use super::seccomp::{self, Filter, Programs};
use super::signals::{self, Inherited};

const STACK_SIZE: usize = 64 << 10;
static FILTERS: LazyLock<Programs> = LazyLock::new(Filter::programs);

/// What a program starts with, besides the words, variables and folder of its [`Command`].
#[derive(Default)]
pub struct Surroundings {
    /// Standard input, output and error. `None` keeps the parent's.
    pub streams: [Option<OwnedFd>; 3],
    pub has_own_group: bool,
    pub inherited: Inherited,
}

/// A child that is held before `exec`. If the gate is dropped unopened, the program never runs.
pub struct Gate {
    pub pid: Pid,
    socket: UnixStream,
    prepared: Option<Box<Preparation>>,
    /// The calls at which the program is to stop for its tracer.
    pub filter: Filter,
}

/// All that the child reads. The child allocates nothing and never touches `errno`, as both are shared.
struct Preparation {
    path: CString,
    folder: Option<CString>,
    /// The words, after one spare place for a shell, and the variables. Each list ends in null.
    words: Vec<*const c_char>,
    variables: Vec<*const c_char>,
    _strings: [Vec<CString>; 2],
    streams: [Option<c_int>; 3],
    parents_end: c_int,
    childs_end: c_int,
    has_own_group: bool,
    inherited: Inherited,
    filters: &'static Programs,
    stack: Vec<u128>,
}

fn assignment(name: &OsStr, value: &OsStr) -> io::Result<CString> {
    Ok(CString::new([name.as_bytes(), b"=", value.as_bytes()].concat())?)
}

impl Gate {
    pub fn start(command: &Command, surroundings: Surroundings) -> io::Result<Gate> {
        static OWN_VARIABLES: LazyLock<Vec<(std::ffi::OsString, CString)>> = LazyLock::new(|| {
            std::env::vars_os()
                .filter_map(|(name, value)| Some((name.clone(), assignment(&name, &value).ok()?)))
                .collect()
        });
        let text = |word: &OsStr| CString::new(word.as_bytes());
        let program = command.get_program();
        let searched =
            (!program.as_bytes().contains(&b'/')).then(|| which::which(program).ok()).flatten();
        let name = if program == super::THIS_PROGRAM { "forkcheck".as_ref() } else { program };
        let words = [name, name]
            .into_iter()
            .chain(command.get_args())
            .map(text)
            .collect::<Result<Vec<_>, _>>()?;
        let set = command.get_envs().filter_map(|(name, value)| Some(assignment(name, value?)));
        let set = set.collect::<io::Result<Vec<_>>>()?;
        let kept =
            OWN_VARIABLES.iter().filter(|(own, _)| command.get_envs().all(|(name, _)| name != own));
        let variables = kept.map(|(_, assignment)| assignment).chain(&set);
        let (socket, childs_end) = UnixStream::pair()?;
        socket.set_nonblocking(true)?;
        let mut prepared = Box::new(Preparation {
            path: text(searched.as_ref().map_or(program, |path| path.as_os_str()))?,
            folder: command.get_current_dir().map(|folder| text(folder.as_os_str())).transpose()?,
            words: words.iter().map(|word| word.as_ptr()).chain([std::ptr::null()]).collect(),
            variables: variables
                .map(|variable| variable.as_ptr())
                .chain([std::ptr::null()])
                .collect(),
            _strings: [words, set],
            streams: surroundings
                .streams
                .each_ref()
                .map(|stream| stream.as_ref().map(AsRawFd::as_raw_fd)),
            parents_end: socket.as_raw_fd(),
            childs_end: childs_end.as_raw_fd(),
            has_own_group: surroundings.has_own_group,
            inherited: surroundings.inherited,
            filters: &FILTERS,
            stack: Vec::with_capacity(STACK_SIZE / size_of::<u128>()),
        });
        let top = prepared.stack.spare_capacity_mut().as_mut_ptr_range().end;
        // A signal must not run one of the parent's handlers in the child.
        let blocked = signals::swap_blocked(u64::MAX);
        // SAFETY: the child uses only its own stack and the preparation, which is not freed while it may.
        let pid = unsafe {
            libc::clone(
                child,
                top.cast(),
                libc::CLONE_VM | libc::SIGCHLD,
                (&raw mut *prepared).cast(),
            )
        };
        signals::swap_blocked(blocked);
        Ok(Gate {
            pid: Pid::from_raw(Errno::result(pid)?),
            socket,
            prepared: Some(prepared),
            filter: Filter::default(),
        })
    }

    pub fn open(&mut self) {
        // Writing fails only if the child has ended, which its parent is told anyway.
        let _ = self.socket.write_all(&[self.filter.index()]);
    }

    /// After the child has ended: the program's path and the error, if `exec` failed.
    pub fn failure(&mut self) -> Option<String> {
        let mut code = [0];
        self.socket.read_exact(&mut code).ok()?;
        let error = io::Error::from_raw_os_error(code[0].into());
        Some(format!("{}: {error}", self.prepared.as_ref()?.path.to_string_lossy()))
    }
}

impl Drop for Gate {
    fn drop(&mut self) {
        // The child's end closes when it has left the shared memory, by `exec` or by ending.
        if !matches!(self.socket.read(&mut [0]), Ok(0)) {
            std::mem::forget(self.prepared.take());
        }
    }
}

extern "C" fn child(prepared: *mut c_void) -> c_int {
    // SAFETY: the parent keeps the preparation alive, and reads only its `path`. Each pointer that is passed
    // is to a string or a list of the preparation, or to `code`.
    unsafe {
        let (prepared, mut code) = (&mut *prepared.cast::<Preparation>(), 0u8);
        syscall(Syscall::close, [prepared.parents_end as usize]);
        if prepared.has_own_group {
            syscall(Syscall::setpgid, [0, 0]);
        }
        if syscall(Syscall::read, [prepared.childs_end as usize, &raw mut code as usize, 1]) != 1 {
            return 126;
        }
        if code != 0 {
            seccomp::install(&prepared.filters[usize::from(code)]);
        }
        for (target, source) in prepared.streams.into_iter().enumerate() {
            source.map(|source| syscall(Syscall::dup3, [source as usize, target, 0]));
        }
        let mut result = prepared
            .folder
            .as_ref()
            .map_or(0, |folder| syscall(Syscall::chdir, [folder.as_ptr() as usize]));
        let variables = prepared.variables.as_ptr() as usize;
        if result == 0 {
            prepared.inherited.restore();
            result = syscall(
                Syscall::execve,
                [prepared.path.as_ptr() as usize, prepared.words[1..].as_ptr() as usize, variables],
            );
        }
        // As in `execvp`, a script with no `#!` line goes to the shell.
        if result == -libc::ENOEXEC as isize {
            (prepared.words[0], prepared.words[1]) = (c"/bin/sh".as_ptr(), prepared.path.as_ptr());
            syscall(
                Syscall::execve,
                [prepared.words[0] as usize, prepared.words.as_ptr() as usize, variables],
            );
        }
        code = -result as u8;
        syscall(Syscall::write, [prepared.childs_end as usize, &raw const code as usize, 1]);
        126
    }
}
