//! The breakpoints on the locking functions of every library that a process has loaded.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use procfs::process::{MMPermissions, MemoryMap};

use crate::inspect::Library;
use crate::inspect::stack::{AddressSpace, holds_python};
use crate::model::LockKind;
use crate::sys::breakpoints::Breakpoints;
use crate::sys::proc;
use crate::sys::ptrace::Stopped;

#[derive(Clone, Copy, PartialEq)]
pub enum Hook {
    Takes(LockKind),
    Releases,
    /// An instruction that may take a lock.
    Swaps,
    /// The loader has mapped or unmapped a library.
    Loads,
    /// The call through which `forkcheck_locks.py` reports a Python lock.
    Reports,
    DropsGil,
    /// No hook, but a function of Python's that the tracer calls or looks for.
    Python(PythonFunction),
}

#[derive(Clone, Copy, PartialEq)]
pub enum PythonFunction {
    /// Gives the state of the thread that has the GIL, or from 3.12 on this thread's if it has.
    RunningState,
    OwnState,
    RetakeGil,
    /// Only a free-threaded build has it.
    DropSharedReference,
}

fn hook_of(symbol: &[u8]) -> Option<Hook> {
    let name = std::str::from_utf8(symbol).ok()?;
    let family = |prefix: &str| name.strip_prefix(prefix).filter(|rest| rest.ends_with("lock"));
    let kind = match name {
        "_dl_debug_state" => return Some(Hook::Loads),
        "statvfs" | "statvfs64" => return Some(Hook::Reports),
        "PyEval_SaveThread" => return Some(Hook::DropsGil),
        "_PyThreadState_UncheckedGet" | "PyThreadState_GetUnchecked" => {
            return Some(Hook::Python(PythonFunction::RunningState));
        }
        "PyGILState_GetThisThreadState" => return Some(Hook::Python(PythonFunction::OwnState)),
        "PyEval_RestoreThread" => return Some(Hook::Python(PythonFunction::RetakeGil)),
        "_Py_DecRefShared" => return Some(Hook::Python(PythonFunction::DropSharedReference)),
        "pthread_mutex_unlock"
        | "pthread_rwlock_unlock"
        | "pthread_spin_unlock"
        | "sem_post"
        | "__cxa_guard_release" => return Some(Hook::Releases),
        "pthread_once" => LockKind::Once,
        "__cxa_guard_acquire" => LockKind::StaticGuard,
        "sem_wait" | "sem_trywait" | "sem_timedwait" | "sem_clockwait" => LockKind::Semaphore,
        _ if family("pthread_mutex_").is_some() => LockKind::Mutex,
        _ if family("pthread_spin_").is_some() => LockKind::SpinLock,
        _ if family("pthread_rwlock_")?.ends_with("rdlock") => LockKind::ReadLock,
        _ => LockKind::WriteLock,
    };
    Some(Hook::Takes(kind))
}

#[derive(Default)]
pub struct Hooks {
    pub breakpoints: Breakpoints,
    pub maps: Rc<[MemoryMap]>,
    hooks: HashMap<u64, Hook>,
    /// The code that was searched: where each mapping begins, and its file.
    searched: HashSet<(u64, u64)>,
    hears_releases: bool,
    sees_swaps: bool,
}

impl Hooks {
    pub fn new(thread: &Stopped, sees_swaps: bool) -> Hooks {
        let sees_swaps = sees_swaps && Breakpoints::can_trap_swaps();
        let mut hooks =
            Hooks { breakpoints: Breakpoints::with_detours(), sees_swaps, ..Hooks::default() };
        hooks.refresh(thread);
        hooks
    }

    /// Hooks the libraries that are new, and forgets those that are gone.
    pub fn refresh(&mut self, thread: &Stopped) {
        self.maps = proc::maps(thread.tid()).into();
        let maps = self.maps.clone();
        let code = maps.iter().filter(|map| map.perms.contains(MMPermissions::EXECUTE));
        let key = |map: &MemoryMap| (map.address.0, map.inode);
        let searched = std::mem::replace(&mut self.searched, code.clone().map(key).collect());
        let is_old = |map: &MemoryMap| searched.contains(&key(map));
        self.hooks.retain(|&address, _| proc::mapping_at(&maps, address).is_some_and(is_old));
        for map in code.filter(|map| !is_old(map)) {
            let Some(mut library) = Library::of(thread.tid(), map) else { continue };
            let mut found = library.functions(map, hook_of);
            // The interpreter and the loader make their own locks anew after a fork.
            if self.sees_swaps && !holds_python(map) && !library.name.starts_with("ld-") {
                let hooked = HashSet::<u64>::from_iter(found.iter().map(|(address, _)| *address));
                let swaps =
                    library.swaps(map).into_iter().filter(|address| !hooked.contains(address));
                found.extend(swaps.map(|address| (address, Hook::Swaps)));
            }
            for (address, hook) in found {
                let is_set = !matches!(hook, Hook::Python(_))
                    && (hook != Hook::Releases || self.hears_releases);
                if self.hooks.insert(address, hook).is_none() && is_set {
                    self.breakpoints.set(thread, address);
                }
            }
        }
    }

    pub fn at(&self, address: u64) -> Option<Hook> {
        self.hooks.get(&address).copied()
    }

    fn all(&self, wanted: Hook) -> Vec<u64> {
        self.hooks
            .iter()
            .filter(|(_, hook)| **hook == wanted)
            .map(|(&address, _)| address)
            .collect()
    }

    /// Whether the C library's locks were found. Without them a sweep would see nothing, and pass.
    pub fn are_set(&self) -> bool {
        self.all(Hook::Takes(LockKind::Mutex))
            .iter()
            .any(|&address| self.breakpoints.is_set(address))
    }

    /// Releases matter only while a fork waits for one, and hearing them doubles the stops.
    pub fn hear_releases(&mut self, thread: &Stopped, hear: bool) {
        if std::mem::replace(&mut self.hears_releases, hear) != hear {
            for address in self.all(Hook::Releases) {
                match hear {
                    true => self.breakpoints.set(thread, address),
                    false => self.breakpoints.clear(thread, address),
                }
            }
        }
    }

    /// Takes the breakpoints off all that takes a lock, so that the rest of a compile runs freely.
    pub fn stand_down(&mut self, thread: &Stopped) {
        for (address, _) in self
            .hooks
            .extract_if(|_, hook| matches!(hook, Hook::Takes(_) | Hook::Swaps | Hook::Reports))
        {
            self.breakpoints.clear(thread, address);
        }
    }

    pub fn space(&self, thread: &Stopped) -> AddressSpace {
        AddressSpace::with(thread.tid(), self.maps.clone())
    }

    pub fn is_interpreter(&self, address: u64) -> bool {
        proc::mapping_at(&self.maps, address).is_some_and(holds_python)
    }

    pub fn address_of(&self, wanted: Hook) -> Option<u64> {
        self.all(wanted).first().copied()
    }
}
