//! Sorts the takings of locks into sites.
//!
//! A site is a caller and a lock. A compile makes thousands of locks of its own, which no child can
//! need, so those count as one. They are told by their place: a new thread allocates in new memory.

use std::collections::HashMap;
use std::rc::Rc;

use procfs::process::{MMPermissions, MMapPath, MemoryMap};

use crate::checks::sweep::site::{Site, SiteProgress};
use crate::inspect::stack::AddressSpace;
use crate::model::{Frame, LockKind};
use crate::sys::arch::Registers;
use crate::sys::proc;
use crate::sys::ptrace::Stopped;

/// Enough to get past the wrappers of an unoptimised `std::lock_guard`, and of Rust's `OnceLock`.
const FRAMES: usize = 9;
pub const ATOMIC_FRAMES: usize = 16;
/// The most shared locks on the heap that are tried for one caller.
const SHARED_LIMIT: usize = 32;

pub struct SiteIndex {
    pub sites: Vec<Site>,
    /// A lock on the main heap goes by its offset there, and not by the order in which threads came to it.
    pub names_by_offset: bool,
    /// The mappings from before the second thread began.
    old: Rc<[MemoryMap]>,
    by_id: HashMap<String, usize>,
    /// By return address and lock, where the runtime is not in between.
    by_call: HashMap<(u64, u64), usize>,
    shared: HashMap<String, Vec<u64>>,
    /// For the address of each lock that has been a site's first, the id of the earliest such site.
    lock_names: HashMap<u64, String>,
}

impl SiteIndex {
    pub fn new(old: Rc<[MemoryMap]>) -> SiteIndex {
        let (sites, names_by_offset, by_id, by_call, shared, lock_names) = Default::default();
        SiteIndex { sites, names_by_offset, old, by_id, by_call, shared, lock_names }
    }

    /// `held` has the addresses of the locks that the thread is known to hold, the site's own last.
    pub fn index_of(&mut self, mut site: Site, held: &[u64]) -> usize {
        *self.by_id.entry(site.id.clone()).or_insert_with(|| {
            if let Some((&own, outer)) = held.split_last() {
                site.lock = Some(self.lock_names.entry(own).or_insert(site.id.clone()).clone());
                site.outer_locks =
                    outer.iter().filter_map(|it| self.lock_names.get(it)).cloned().collect();
            }
            self.sites.push(site);
            self.sites.len() - 1
        })
    }

    /// The site of a thread that is about to take a lock, by the instruction or the call that ends at `from`.
    pub fn native(
        &mut self,
        thread: &Stopped,
        kind: LockKind,
        regs: &Registers,
        (from, lock): (u64, u64),
        space: AddressSpace,
    ) -> usize {
        if let Some(&site) = self.by_call.get(&(from, lock)) {
            return site;
        }
        let (variable, direct) =
            (space.variable_at(lock), space.name(&[vec![Some(from - 1)]]).concat().pop());
        // The runtime's own locks, such as the loader's, are one site whoever asks for them.
        let is_atomic = kind == LockKind::Atomic;
        let is_wrapper = direct.as_ref().is_some_and(Frame::is_runtime)
            && !variable.as_ref().is_some_and(Frame::is_in_runtime_library);
        let direct = direct.map(|frame| match frame.function {
            None if is_atomic && frame.is_in_runtime_library() => {
                name_inner(frame, from - 1, thread, &space)
            }
            _ => frame,
        });
        let outer = is_wrapper.then(|| {
            let trace = space.unwind(thread, if is_atomic { ATOMIC_FRAMES } else { FRAMES });
            space.name(&[trace]).concat().into_iter().skip(1).find(|frame| !frame.is_runtime())
        });
        let mut site = Site::native(kind, outer.flatten().or(direct), variable, None);
        if site.variable.is_none() && self.is_shared(lock, regs.sp()) {
            let known = self.shared.entry(site.id).or_default();
            if !known.contains(&lock) && known.len() < SHARED_LIMIT {
                known.push(lock);
            }
            let ordinal = known.iter().position(|&other| other == lock);
            let heap =
                proc::mapping_at(&self.old, lock).filter(|map| map.pathname == MMapPath::Heap);
            let offset = heap.filter(|_| self.names_by_offset).map(|heap| lock - heap.address.0);
            let name = ordinal.map(|ordinal| offset.map_or(ordinal, |offset| offset as usize));
            site = Site::native(kind, site.caller, None, Some(name.unwrap_or(SHARED_LIMIT)));
            if ordinal.is_none() {
                (site.progress, site.is_reached) = (SiteProgress::Excess, true);
            }
        }
        let site = self.index_of(site, &[lock]);
        if !is_wrapper || is_atomic {
            self.by_call.insert((from, lock), site);
        }
        site
    }

    fn is_shared(&self, lock: u64, stack: u64) -> bool {
        // A new thread may get the stack of one that has ended.
        let holds = |map: &MemoryMap| {
            map.perms.contains(MMPermissions::WRITE)
                && !(map.address.0..map.address.1).contains(&stack)
        };
        proc::mapping_at(&self.old, lock).is_some_and(holds)
    }
}

/// glibc's inner functions have no symbol, so one goes by the function that leads to it.
fn name_inner(frame: Frame, address: u64, thread: &Stopped, space: &AddressSpace) -> Frame {
    let caller = || {
        let frames = space.name(&[space.unwind(thread, FRAMES)]).concat().into_iter();
        frames.take_while(|outer| outer.library == frame.library).find_map(|outer| outer.function)
    };
    Frame { function: space.entry_to(address).or_else(caller), ..frame }
}
