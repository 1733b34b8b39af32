//! Moves processes that are running already into a private view.
//!
//! A new mount does not change what a process has open. So each is made to enter its working folder
//! again, and to open and map anew each file that it may write to.

use std::cell::RefCell;
use std::collections::HashSet;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::rc::{Rc, Weak};

use nix::libc;
use nix::unistd::Pid;
use procfs::process::{MMPermissions, MMapPath, MemoryMap};

use super::{PrivateView, is_bytecode};
use crate::sys::arch::Syscall;
use crate::sys::descriptors::Descriptor;
use crate::sys::ptrace::{Stop, Stopped};
use crate::sys::{RemoteCall, proc};
use crate::trace::Tracer;

/// What a view that opens at the first launch on a faked GPU is told before then.
#[derive(Default)]
pub struct AwaitedLaunch {
    /// The threads that are about to launch, each with its process. They go on once the view is open.
    pub threads: RefCell<Vec<(Pid, Stopped)>>,
    /// The device and inode of each file that stays as it is.
    spared: RefCell<HashSet<(u64, u64)>>,
}

impl AwaitedLaunch {
    /// It leads nowhere once the view is open, or if there is no such view.
    pub fn of(tracer: &mut Tracer) -> Weak<AwaitedLaunch> {
        let awaited = tracer.observer::<PrivateView>().and_then(|view| view.awaited.as_ref());
        awaited.map(Rc::downgrade).unwrap_or_default()
    }

    /// Spares the files that a command is started with, such as the target of `> log`.
    pub fn spare_files_of(&self, pid: Pid) {
        let facts =
            proc::descriptors(pid).filter_map(|number| Descriptor { pid, number }.metadata());
        self.spared.borrow_mut().extend(facts.map(|file| (file.dev(), file.ino())));
    }
}

/// How a process can change a file with no call that the view sees.
enum Writer {
    Descriptor(Descriptor),
    Mapping(Box<MemoryMap>),
}

/// Opens a file in the process, and gives `work` the descriptor.
fn with_open(
    remote: &RemoteCall,
    path: &Path,
    flags: i32,
    work: impl FnOnce(u64) -> Option<u64>,
) -> Option<()> {
    let name = [path.as_os_str().as_encoded_bytes(), &[0]].concat();
    let memory = remote.map(name.len() as u64, libc::PROT_READ | libc::PROT_WRITE)?;
    proc::write_memory(remote.tid(), memory, &name)?;
    let arguments = [libc::AT_FDCWD as u64, memory, (flags | libc::O_CLOEXEC) as u64, 0, 0, 0];
    let opened = remote.syscall(Syscall::openat, arguments);
    remote.syscall(Syscall::munmap, [memory, name.len() as u64, 0, 0, 0, 0]);
    let done = work(opened?);
    remote.syscall(Syscall::close, [opened?, 0, 0, 0, 0, 0]).and(done).map(drop)
}

impl Writer {
    fn renew(&self, remote: &RemoteCall, path: &Path) -> Option<()> {
        match self {
            Writer::Descriptor(old) => {
                let (flags, position) = (old.flags()?, old.position()? as u64);
                with_open(remote, path, flags, |new| {
                    remote
                        .syscall(Syscall::lseek, [new, position, libc::SEEK_SET as u64, 0, 0, 0])?;
                    let closes_at_exec = (flags & libc::O_CLOEXEC) as u64;
                    remote.syscall(Syscall::dup3, [new, old.number as u64, closes_at_exec, 0, 0, 0])
                })
            }
            Writer::Mapping(map) => with_open(remote, path, libc::O_RDWR, |new| {
                let (start, end) = map.address;
                let access = (libc::PROT_READ | libc::PROT_WRITE) as u64;
                let flags = (libc::MAP_SHARED | libc::MAP_FIXED) as u64;
                remote.syscall(Syscall::mmap, [start, end - start, access, flags, new, map.offset])
            }),
        }
    }
}

impl PrivateView {
    /// `tid` is a living thread of the process.
    fn writers(&self, tid: Pid, spared: &HashSet<(u64, u64)>) -> Vec<(PathBuf, Writer)> {
        let of_descriptor = |number| {
            let open = Descriptor { pid: tid, number };
            let file = open.metadata().filter(|file| file.is_file() && file.nlink() > 0)?;
            let writes = open.flags()? & libc::O_ACCMODE != libc::O_RDONLY;
            let path = std::fs::read_link(open.link()).ok()?;
            (writes && !spared.contains(&(file.dev(), file.ino())))
                .then_some((path, Writer::Descriptor(open)))
        };
        let of_mapping = |map: MemoryMap| match map.pathname.clone() {
            MMapPath::Path(path)
                if map.perms.contains(MMPermissions::SHARED | MMPermissions::WRITE)
                    && path.is_file() =>
            {
                Some((path, Writer::Mapping(Box::new(map))))
            }
            _ => None,
        };
        let all = proc::descriptors(tid)
            .filter_map(of_descriptor)
            .chain(proc::maps(tid).into_iter().filter_map(of_mapping));
        all.filter(|(path, _)| self.is_the_users(path) && !is_bytecode(path)).collect()
    }

    fn take_in(&mut self, thread: &mut Stopped, spared: &HashSet<(u64, u64)>) -> Option<()> {
        let (tid, remote) = (thread.tid(), RemoteCall::new(thread)?);
        for (path, writer) in self.writers(tid, spared) {
            let failure = || io::Error::other("it has the file open, and could not open it anew");
            let moved = self
                .divert(tid, &[], &path)
                .and_then(|()| writer.renew(&remote, &path).ok_or_else(failure));
            self.note_change(&path, moved);
        }
        // A process that keeps its old working folder is refused each change through that.
        let working = std::fs::read_link(format!("/proc/{tid}/cwd")).ok()?;
        if self.is_the_users(&working) && self.cover(&working).is_ok() {
            let enter = |folder| remote.syscall(Syscall::fchdir, [folder, 0, 0, 0, 0, 0]);
            with_open(&remote, &working, libc::O_PATH, enter);
        }
        Some(())
    }

    /// Opens a view that waits for a launch, if one has come.
    pub fn open_at_launch(tracer: &mut Tracer) -> io::Result<()> {
        let awaited = AwaitedLaunch::of(tracer).upgrade();
        let Some(awaited) = awaited.filter(|it| !it.threads.borrow().is_empty()) else {
            return Ok(());
        };
        let mut held = awaited.threads.take();
        let opened = PrivateView::take_in_running(tracer, &mut held, &awaited.spared.take());
        // No thread may go on that still has one of the user's files open.
        if opened.is_err()
            || tracer.observer::<PrivateView>().is_some_and(|view| view.refusal.is_some())
        {
            tracer.end_all();
        }
        opened
    }

    fn take_in_running(
        tracer: &mut Tracer,
        held: &mut [(Pid, Stopped)],
        spared: &HashSet<(u64, u64)>,
    ) -> io::Result<()> {
        /// Each round finds the processes that were started, or were busy, during the last.
        const ROUNDS: usize = 16;
        fn view(tracer: &mut Tracer) -> &mut PrivateView {
            tracer.observer().expect("the view has awaited the launch")
        }
        view(tracer).open()?;
        let mut done = HashSet::new();
        for (pid, thread) in held {
            done.extend(view(tracer).take_in(thread, spared).map(|()| *pid));
        }
        let living_thread =
            |pid| proc::threads(pid).into_iter().find(|&tid| proc::living_name(tid).is_some());
        let mut left = Vec::new();
        for _ in 0..ROUNDS {
            tracer.take_news();
            left = tracer.table.living();
            left.retain(|pid| !done.contains(pid));
            for &pid in &left {
                let Some(mut thread) = living_thread(pid).and_then(|tid| tracer.halt(tid)) else {
                    continue;
                };
                if thread.stop() == Stop::Paused {
                    done.extend(view(tracer).take_in(&mut thread, spared).map(|()| pid));
                }
                tracer.resume(thread);
            }
        }
        for tid in left.into_iter().filter(|pid| !done.contains(pid)).filter_map(living_thread) {
            for (path, _) in view(tracer).writers(tid, spared) {
                let why = io::Error::other("a process that has it open could not be stopped");
                view(tracer).note_change(&path, Err(why));
            }
        }
        Ok(())
    }
}
