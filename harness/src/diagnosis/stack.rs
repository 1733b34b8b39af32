//! Native stacks, from the registers and memory of a stopped thread.

use std::rc::Rc;

use framehop::FrameAddress;
use framehop::x86_64::UnwindRegsX86_64 as Regs;
use nix::unistd::Pid;
use procfs::process::{MMPermissions, MMapPath, MemoryMap};

use super::Libraries;
use crate::model::{Frame, SIGNAL_FRAME, is_python};
use crate::sys::proc;

const FRAME_LIMIT: usize = 200;
/// `mov $15, %rax; syscall`, less its last byte: what a signal handler returns to.
const SIGRETURN: u64 = 0x0f00_0000_0fc0_c748;

/// The top of a thread's stack at one moment, to be unwound later if anyone asks.
pub struct Snapshot {
    regs: Regs,
    bytes: Vec<u8>,
}

impl Snapshot {
    /// Enough to get from `clone` to the code that wanted a thread, even in a debug build.
    const SIZE: usize = 16 << 10;

    pub fn take(tid: Pid) -> Option<Snapshot> {
        let regs = registers(tid)?;
        Some(Snapshot { regs, bytes: proc::memory(tid, regs.sp(), Snapshot::SIZE) })
    }

    fn word(&self, address: u64) -> Option<u64> {
        let offset = address.checked_sub(self.regs.sp())? as usize;
        Some(u64::from_ne_bytes(*self.bytes.get(offset..)?.first_chunk()?))
    }
}

fn registers(tid: Pid) -> Option<Regs> {
    let regs = nix::sys::ptrace::getregs(tid).ok()?;
    Some(Regs::new(regs.rip, regs.rsp, regs.rbp))
}

/// A place in the code; `None` marks a signal frame.
pub type Trace = Vec<Option<u64>>;

/// The address space of one process.
pub struct Space<'a> {
    tid: Pid,
    maps: Rc<[MemoryMap]>,
    libraries: &'a mut Libraries,
}

impl<'a> Space<'a> {
    pub fn of(tid: Pid, libraries: &'a mut Libraries) -> Self {
        Space::with(tid, proc::maps(tid).into(), libraries)
    }

    /// For a caller that knows when the mappings change, as reading them is slow.
    pub fn with(tid: Pid, maps: Rc<[MemoryMap]>, libraries: &'a mut Libraries) -> Self {
        Space { tid, maps, libraries }
    }

    /// The innermost frames of a thread that is stopped now.
    pub fn unwind_top(&mut self, tid: Pid, frames: usize) -> Trace {
        let Some(top) = Snapshot::take(tid) else { return Vec::new() };
        self.walk(top.regs, &|at| top.word(at).or_else(|| proc::word(tid, at)), frames)
    }

    /// The stack of a thread that is stopped now.
    pub fn unwind(&mut self, tid: Pid) -> Trace {
        let read = |address| proc::word(tid, address);
        registers(tid).map_or_else(Vec::new, |regs| self.walk(regs, &read, FRAME_LIMIT))
    }

    /// The stack in a snapshot of this process, or of one that it was forked from.
    pub fn unwind_snapshot(&mut self, snapshot: &Snapshot) -> Trace {
        let mut regs = snapshot.regs;
        // glibc's `clone` leaves a gap in its unwind table just here, and has pushed nothing.
        match snapshot.word(regs.sp()).filter(|&caller| self.is_code(caller)) {
            Some(caller) => regs = Regs::new(caller, regs.sp() + 8, regs.bp()),
            None => regs.set_ip(regs.ip() - 1),
        }
        self.walk(regs, &|address| snapshot.word(address), FRAME_LIMIT)
    }

    fn is_code(&self, address: u64) -> bool {
        let map = proc::mapping_at(&self.maps, address);
        map.is_some_and(|map| map.perms.contains(MMPermissions::EXECUTE))
    }

    fn walk(&mut self, mut regs: Regs, read: &impl Fn(u64) -> Option<u64>, limit: usize) -> Trace {
        let mut trace = Vec::new();
        // Whether the code was interrupted here, as opposed to making a call just before here.
        let mut exact = true;
        while trace.len() < limit {
            if read(regs.ip()) == Some(SIGRETURN) {
                trace.push(None);
                // The `ucontext_t` at the stack pointer holds the interrupted registers.
                let saved = |index: i32| read(regs.sp() + 40 + 8 * index as u64);
                let all = [nix::libc::REG_RIP, nix::libc::REG_RSP, nix::libc::REG_RBP].map(saved);
                let [Some(ip), Some(sp), Some(bp)] = all else {
                    break;
                };
                (regs, exact) = (Regs::new(ip, sp, bp), true);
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
        &mut self,
        at: u64,
        exact: bool,
        regs: &mut Regs,
        read: &impl Fn(u64) -> Option<u64>,
    ) -> Option<u64> {
        if let Some((library, own)) = self.library_at(at) {
            let address = match exact {
                true => FrameAddress::from_instruction_pointer(own),
                false => FrameAddress::from_return_address(own + 1)?,
            };
            return library.caller(address, regs, read);
        }
        // No table: a call through a bad pointer, a JIT's code or the vDSO.
        let (sp, bp) = (regs.sp(), regs.bp());
        if let Some(ip) = read(sp).filter(|&ip| exact && self.is_code(ip)) {
            regs.set_sp(sp + 8);
            return Some(ip);
        }
        let ip = read(bp.checked_add(8)?).filter(|_| bp >= sp)?;
        *regs = Regs::new(ip, bp + 16, read(bp)?);
        Some(ip)
    }

    fn library_at(&mut self, at: u64) -> Option<(&mut super::library::Library, u64)> {
        let map = proc::mapping_at(&self.maps, at)?;
        let library = self.libraries.of(self.tid, map)?;
        let own = library.address_of(map, at)?;
        Some((library, own))
    }

    /// Names the frames of several traces, with one pass over each library's symbols.
    pub fn name(&mut self, traces: &[Trace]) -> Vec<Vec<Frame>> {
        let all: Vec<u64> = traces.iter().flatten().flatten().copied().collect();
        for map in self.maps.iter() {
            let mut inside = all.iter().filter(|at| (map.address.0..map.address.1).contains(at));
            if inside.clone().next().is_some()
                && let Some(library) = self.libraries.of(self.tid, map)
            {
                let own: Vec<u64> =
                    (&mut inside).filter_map(|&at| library.address_of(map, at)).collect();
                library.learn_names(own.into_iter());
            }
        }
        let mut frames = |trace: &Trace| trace.iter().map(|&at| self.frame(at)).collect();
        traces.iter().map(&mut frames).collect()
    }

    fn frame(&mut self, at: Option<u64>) -> Frame {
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

    /// The static variable at an address, in the form of a frame. `None` for a heap or a stack.
    pub fn variable_at(&mut self, address: u64) -> Option<Frame> {
        let below = &self.maps[..self.maps.partition_point(|map| map.address.0 <= address)];
        // A library's zeroed data is in no file, so it is found from the library's first mapping.
        let first = below
            .iter()
            .rfind(|map| map.offset == 0 && matches!(map.pathname, MMapPath::Path(_)))?;
        let library = self.libraries.of(self.tid, first)?;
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

    /// The address of a function of the Python interpreter, if the process holds one.
    pub fn python_function(&mut self, name: &str) -> Option<u64> {
        let code =
            |map: &&MemoryMap| map.perms.contains(MMPermissions::EXECUTE) && holds_python(map);
        self.maps.iter().filter(code).find_map(|map| {
            let named = |symbol: &[u8]| (symbol == name.as_bytes()).then_some(());
            Some(self.libraries.of(self.tid, map)?.functions(map, named).first()?.0)
        })
    }
}

pub fn holds_python(map: &MemoryMap) -> bool {
    matches!(&map.pathname, MMapPath::Path(path)
        if path.file_name().and_then(|name| name.to_str()).is_some_and(is_python))
}
