//! Native stacks, from the registers and memory of a stopped thread.

use std::cell::{Cell, RefMut};
use std::rc::Rc;

use nix::unistd::Pid;
use procfs::process::{MMPermissions, MMapPath, MemoryMap};

use super::library::Library;
use crate::model::{Frame, SIGNAL_FRAME, is_python};
use crate::sys::arch::{self, UnwindRegisters};
use crate::sys::proc;
use crate::sys::ptrace::Stopped;
use crate::trace::StackSnapshot;

pub const FRAME_LIMIT: usize = 200;

/// A place in the code; `None` marks a signal frame.
pub type Trace = Vec<Option<u64>>;

/// The address space of one process.
pub struct AddressSpace {
    pub tid: Pid,
    maps: Rc<[MemoryMap]>,
}

impl AddressSpace {
    pub fn of(tid: Pid) -> Self {
        AddressSpace::with(tid, proc::maps(tid).into())
    }

    /// For a caller that knows when the mappings change, as reading them is slow.
    pub fn with(tid: Pid, maps: Rc<[MemoryMap]>) -> Self {
        AddressSpace { tid, maps }
    }

    /// The innermost `frames` frames of a thread.
    pub fn unwind(&self, thread: &Stopped, frames: usize) -> Trace {
        let Some(top) = StackSnapshot::take(thread) else { return Vec::new() };
        self.walk(
            top.registers,
            &|at| top.word(at).or_else(|| proc::word(thread.tid(), at)),
            frames,
        )
    }

    /// The frames of a thread from the top of its stack. The rest is read as it is now.
    pub fn unwind_from(&self, top: &StackSnapshot) -> Trace {
        self.walk(
            top.registers,
            &|at| top.word(at).or_else(|| proc::word(self.tid, at)),
            FRAME_LIMIT,
        )
    }

    /// The frames of a thread that sleeps in a system call, without stopping it, and whether that is
    /// all of them. `/proc` shows no register but the stack pointer, and some functions need more.
    pub fn unwind_sleeper(&self, call: &proc::Call) -> (Trace, bool) {
        /// Stands for the other registers. No memory is at an address this high.
        const UNKNOWN: u64 = 1 << 62;
        let top = StackSnapshot::at(self.tid, arch::partly_known_frame(call.ip, call.sp, UNKNOWN));
        let is_whole = Cell::new(true);
        let read = |at: u64| {
            is_whole.set(is_whole.get() && at < UNKNOWN / 2);
            top.word(at).or_else(|| proc::word(self.tid, at))
        };
        let trace = self.walk(top.registers, &read, FRAME_LIMIT);
        // The innermost function may have its return address in a register.
        let is_whole = is_whole.get() && trace.len() > 1;
        (trace, is_whole)
    }

    /// The stack in a snapshot of this process, or of one that it was forked from.
    pub fn unwind_snapshot(&self, snapshot: &StackSnapshot) -> Trace {
        let (mut regs, read) = (snapshot.registers, |address| snapshot.word(address));
        // glibc's `clone` leaves a gap in its unwind table just here, and has pushed nothing.
        match arch::caller_of_leaf(&regs, &read).filter(|caller| self.is_code(caller.ip())) {
            Some(caller) => regs = caller,
            None => regs.set_ip(regs.ip() - 1),
        }
        self.walk(regs, &read, FRAME_LIMIT)
    }

    fn is_code(&self, address: u64) -> bool {
        let map = proc::mapping_at(&self.maps, address);
        map.is_some_and(|map| map.perms.contains(MMPermissions::EXECUTE))
    }

    fn walk(
        &self,
        mut regs: UnwindRegisters,
        read: &impl Fn(u64) -> Option<u64>,
        limit: usize,
    ) -> Trace {
        let mut trace = Vec::new();
        // Whether the code was interrupted here, as opposed to making a call just before here.
        let mut exact = true;
        while trace.len() < limit {
            if read(regs.ip()) == Some(arch::SIGNAL_RETURN) {
                trace.push(None);
                let Some(interrupted) = arch::interrupted_frame(&regs, read) else { break };
                (regs, exact) = (interrupted, true);
                continue;
            }
            let at = regs.ip() - u64::from(!exact);
            trace.push(Some(at));
            match self.caller(at, exact, &mut regs, read).filter(|&ip| self.is_code(ip)) {
                Some(ip) => regs.set_ip(ip),
                None => break,
            }
            exact = false;
        }
        trace
    }

    fn caller(
        &self,
        at: u64,
        exact: bool,
        regs: &mut UnwindRegisters,
        read: &impl Fn(u64) -> Option<u64>,
    ) -> Option<u64> {
        if let Some((mut library, own)) = self.library_at(at) {
            return library.unwinder.caller(own, exact, regs, read);
        }
        // No table: a call through a bad pointer, a JIT's code or the vDSO.
        let leaf =
            arch::caller_of_leaf(regs, read).filter(|caller| exact && self.is_code(caller.ip()));
        *regs = leaf.or_else(|| arch::caller_by_frame_pointer(regs, read))?;
        Some(regs.ip())
    }

    fn library_at(&self, at: u64) -> Option<(RefMut<'static, Library>, u64)> {
        let map = proc::mapping_at(&self.maps, at)?;
        let library = Library::of(self.tid, map)?;
        let own = library.address_of(map, at)?;
        Some((library, own))
    }

    /// Names the frames of several traces, with one pass over each library's symbols.
    pub fn name(&self, traces: &[Trace]) -> Vec<Vec<Frame>> {
        let all: Vec<u64> = traces.iter().flatten().flatten().copied().collect();
        for map in self.maps.iter() {
            let mut inside = all.iter().filter(|at| (map.address.0..map.address.1).contains(at));
            if inside.clone().next().is_some()
                && let Some(mut library) = Library::of(self.tid, map)
            {
                let own: Vec<u64> =
                    (&mut inside).filter_map(|&at| library.address_of(map, at)).collect();
                library.learn_names(own.into_iter());
            }
        }
        traces.iter().map(|trace| trace.iter().map(|&at| self.frame(at)).collect()).collect()
    }

    fn frame(&self, at: Option<u64>) -> Frame {
        let Some(at) = at else {
            return Frame { function: Some(SIGNAL_FRAME.to_owned()), library: None, address: 0 };
        };
        if let Some((library, address)) = self.library_at(at) {
            let (function, library) = (library.name_at(address), Some(library.name.clone()));
            return Frame { function, library, address };
        }
        let library = match proc::mapping_at(&self.maps, at).map(|map| &map.pathname) {
            Some(MMapPath::Vdso) => Some("[vdso]".to_owned()),
            Some(MMapPath::Path(path)) => path.file_name().map(|n| n.to_string_lossy().into()),
            _ => None,
        };
        Frame { function: None, library, address: at }
    }

    /// The function through which the code at this address is entered, where the code has no symbol.
    pub fn entry_to(&self, at: u64) -> Option<String> {
        self.library_at(at).and_then(|(library, own)| library.entry_to(own))
    }

    /// The static variable at an address, in the form of a frame. `None` for a heap or a stack.
    pub fn variable_at(&self, address: u64) -> Option<Frame> {
        let below = &self.maps[..self.maps.partition_point(|map| map.address.0 <= address)];
        // A library's zeroed data is in no file, so it is found from the library's first mapping.
        let files = below.iter().rev().filter(|map| matches!(map.pathname, MMapPath::Path(_)));
        let nearest = files.clone().next()?;
        // With large pages, a small library's data is mapped from the start of the file too.
        let own = files.take_while(|map| map.pathname == nearest.pathname);
        let first = own.filter(|map| map.offset == 0).last()?;
        let mut library = Library::of(self.tid, first)?;
        let own = library.address_of(first, first.address.0)? + (address - first.address.0);
        (own < library.extent).then(|| {
            library.learn_names(std::iter::once(own));
            Frame {
                function: library.name_at(own),
                library: Some(library.name.clone()),
                address: own,
            }
        })
    }

    /// The address of what the Python interpreter exports, if the program or `libpython` is one.
    pub fn python_symbol(&self, name: &'static str) -> Option<u64> {
        let program =
            std::fs::read_link(format!("/proc/{}/exe", self.tid)).map(MMapPath::Path).ok();
        let may_be_python =
            |map: &&MemoryMap| holds_python(map) || Some(&map.pathname) == program.as_ref();
        self.symbol(name, may_be_python)
    }

    /// The address of what the library with this file name exports.
    pub fn symbol_in(&self, library: &str, name: &'static str) -> Option<u64> {
        self.symbol(name, |map| file_name(map) == Some(library))
    }

    fn symbol(&self, name: &'static str, may_have: impl Fn(&&MemoryMap) -> bool) -> Option<u64> {
        self.maps.iter().filter(|map| map.offset == 0).filter(may_have).find_map(|first| {
            let mut library = Library::of(self.tid, first)?;
            let start = library.address_of(first, first.address.0)?;
            Some(first.address.0 + library.export(name)?.checked_sub(start)?)
        })
    }

    /// `library` is the start of a file's name.
    pub fn has(&self, library: &str) -> bool {
        self.maps.iter().filter_map(file_name).any(|name| name.starts_with(library))
    }

    /// The innermost frame of a sleeping thread outside the C and C++ runtimes.
    pub fn caller_of_sleeper(&self, tid: Pid) -> Option<Frame> {
        let (trace, _) = self.unwind_sleeper(&proc::Call::of(tid)?);
        self.unnamed(trace).find(|frame| !frame.is_in_runtime_library())
    }

    /// The frames of a trace with their libraries. No symbols are read, so most have no name.
    pub fn unnamed(&self, trace: Trace) -> impl Iterator<Item = Frame> {
        trace.into_iter().map(|at| self.frame(at))
    }
}

fn file_name(map: &MemoryMap) -> Option<&str> {
    let MMapPath::Path(path) = &map.pathname else { return None };
    path.file_name()?.to_str()
}

pub fn holds_python(map: &MemoryMap) -> bool {
    file_name(map).is_some_and(is_python)
}
