//! The breakpoints of one process: in NVIDIA's driver, in its stand-in, in PyTorch and in the loader.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use nix::unistd::Pid;
use procfs::process::{MMPermissions, MMapPath, MemoryMap};

use crate::inspect::Library;
use crate::sys::breakpoints::Breakpoints;
use crate::sys::proc;
use crate::sys::ptrace::Stopped;
use crate::text;

const DRIVER: &str = "libcuda.so";
const NVML: &str = "libnvidia-ml.so";
/// Only the stand-in has this function.
const REFUSAL: &str = "forkcheck_refuses";

#[derive(Clone)]
pub enum Hook {
    /// `cuInit`, in a process that has not initialised CUDA.
    Init { is_fake: bool },
    /// This function of the driver, in a fork of a process that has initialised it.
    Use(Rc<str>),
    /// PyTorch asks whether it is in such a fork.
    TorchCheck,
    /// The stand-in cannot do what its argument names.
    Refusal,
    /// Its NVML is initialised.
    Nvml,
    /// It is about to leave out a process's first launch.
    Launch,
    /// It gives the program a value that a launch should have computed.
    MadeUp,
    /// The loader has mapped or unmapped a library.
    Loader,
}

#[derive(Clone, Default)]
pub struct Hooks {
    pub breakpoints: Breakpoints,
    hooks: HashMap<u64, Hook>,
    /// The code of the drivers that have their hooks: where each mapping begins, and its file.
    drivers: Vec<(u64, u64)>,
}

fn has_name(path: &Path, start: &str) -> bool {
    path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(start.as_bytes()))
}

pub fn is_driver_or_nvml(path: &Path) -> bool {
    has_name(path, DRIVER) || has_name(path, NVML)
}

/// Far cheaper than parsing the mappings.
pub fn maps_driver_or_nvml(tid: Pid) -> bool {
    proc::read(tid, "maps").is_some_and(|maps| maps.contains(DRIVER) || maps.contains(NVML))
}

/// The mappings of code, each with its file.
fn code(maps: &[MemoryMap]) -> impl Iterator<Item = (&MemoryMap, &PathBuf)> {
    let executable = maps.iter().filter(|map| map.perms.contains(MMPermissions::EXECUTE));
    executable.filter_map(|map| match &map.pathname {
        MMapPath::Path(path) => Some((map, path)),
        _ => None,
    })
}

/// Whether a call of this function needs an initialised driver. Freeing what was inherited is left
/// out, as libraries try that and ignore the error.
fn is_use(function: &str) -> bool {
    const NEEDS_NO_DEVICE: [&str; 2] = ["cuGet", "cuDriverGetVersion"];
    const FREES: [&str; 6] = ["Destroy", "Free", "Release", "Unload", "Unregister", "Close"];
    let rest = function.strip_prefix("cu");
    rest.is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_uppercase()))
        && !NEEDS_NO_DEVICE.iter().any(|start| function.starts_with(start))
        && !FREES.iter().any(|word| function.contains(word))
}

impl Hooks {
    pub fn at(&self, address: u64) -> Option<Hook> {
        self.hooks.get(&address).cloned()
    }

    fn set(&mut self, thread: &Stopped, address: u64, hook: Hook) {
        self.hooks.insert(address, hook);
        self.breakpoints.set(thread, address);
    }

    pub fn remove(&mut self, thread: &Stopped, address: u64) {
        self.hooks.remove(&address);
        self.breakpoints.remove(thread, address);
    }

    pub fn withdraw(&mut self, pid: Pid) {
        self.hooks.clear();
        self.breakpoints.withdraw(pid);
    }

    /// Sets a hook on what a mapping's library exports under this name, if it does.
    fn set_export(&mut self, thread: &Stopped, map: &MemoryMap, name: &'static str, hook: Hook) {
        let library = Library::of(thread.tid(), map);
        if let Some(address) = library.and_then(|mut library| library.mapped_export(map, name)) {
            self.set(thread, address, hook);
        }
    }

    pub fn hook_loader(&mut self, thread: &Stopped) {
        let maps = proc::maps(thread.tid());
        for (map, _) in code(&maps).filter(|(_, path)| has_name(path, "ld-")) {
            self.set_export(thread, map, "_dl_debug_state", Hook::Loader);
        }
    }

    /// Hooks the drivers that are new in the process. Returns the path of one that is no stand-in.
    pub fn hook_drivers(&mut self, thread: &Stopped) -> Option<PathBuf> {
        let (maps, mut real) = (proc::maps(thread.tid()), None);
        let earlier = std::mem::take(&mut self.drivers);
        for (map, path) in code(&maps).filter(|(_, path)| is_driver_or_nvml(path)) {
            let Some(is_fake) =
                Library::of(thread.tid(), map).map(|mut library| library.export(REFUSAL).is_some())
            else {
                continue;
            };
            self.drivers.push((map.address.0, map.inode));
            if !earlier.contains(&(map.address.0, map.inode)) {
                self.set_export(thread, map, "cuInit", Hook::Init { is_fake });
                let of_stand_in = [
                    (REFUSAL, Hook::Refusal),
                    ("nvmlInit_v2", Hook::Nvml),
                    ("nvmlInitWithFlags", Hook::Nvml),
                    ("forkcheck_launches", Hook::Launch),
                    ("forkcheck_makes_up", Hook::MadeUp),
                ];
                for (name, hook) in of_stand_in.into_iter().filter(|_| is_fake) {
                    self.set_export(thread, map, name, hook);
                }
            }
            if !is_fake && has_name(path, DRIVER) {
                real = Some(path.clone());
            }
        }
        real
    }

    /// With the stand-in loaded, on a machine that has no GPU, no other driver is to come.
    pub fn needs_loader(&self) -> bool {
        crate::gpu::has_device_file()
            || !self.hooks.values().any(|hook| matches!(hook, Hook::Refusal))
    }

    /// The next [`Self::hook_drivers`] hooks every driver, as one may be back at its old address.
    pub fn forget_drivers(&mut self) {
        self.drivers.clear();
    }

    /// Hooks every way into the driver. `cuGetProcAddress` hands out these same addresses.
    pub fn hook_uses(&mut self, thread: &Stopped) {
        let of_driver = |name: &[u8]| {
            let name = text::from_bytes(name);
            is_use(&name).then(|| Hook::Use(name.into()))
        };
        for (map, path) in code(&proc::maps(thread.tid())) {
            if has_name(path, DRIVER) {
                let library = Library::of(thread.tid(), map);
                let found = library.map(|library| library.functions(map, of_driver));
                for (address, hook) in found.unwrap_or_default() {
                    self.set(thread, address, hook);
                }
            } else if has_name(path, "libtorch_python.so") {
                self.hook_torch(thread, map);
            }
        }
    }

    fn hook_torch(&mut self, thread: &Stopped, map: &MemoryMap) {
        /// From PyTorch 2.7 on, the check calls this export, which even a stripped build has.
        const NEW: &str = "_ZN5torch5utils21is_device_in_bad_forkEN3c1010DeviceTypeE";
        const OLD: &[u8] = b"_ZL22THCPModule_isInBadForkP7_objectS0_";
        let Some(mut library) = Library::of(thread.tid(), map) else { return };
        let address = library.mapped_export(map, NEW).or_else(|| {
            Some(library.functions(map, |name| (name == OLD).then_some(())).first()?.0)
        });
        if let Some(address) = address {
            self.set(thread, address, Hook::TorchCheck);
        }
    }
}
