//! Like NVIDIA's driver, this one works only in the process that first initialised it, and in no fork
//! of that one. A fork therefore never reaches a lock of the stand-in.

use std::ffi::{CStr, c_int, c_uint, c_void};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, Ordering};

use crate::device::{CUDA_VERSION, Device};
use crate::notes;
use crate::status::*;

/// The process in which `cuInit` succeeded, or 0.
static OWNER: AtomicU32 = AtomicU32::new(0);
pub static VISIBLE: LazyLock<Vec<Device>> = LazyLock::new(Device::visible);

pub fn check() -> Status {
    require(OWNER.load(Ordering::SeqCst) == std::process::id(), NOT_INITIALIZED)
}

pub fn device(ordinal: c_int) -> Result<Device, Error> {
    check()?;
    VISIBLE.get(ordinal as usize).copied().ok_or(INVALID_DEVICE)
}

#[inline(never)]
pub fn refuse(what: &CStr) -> Status {
    check()?;
    notes::refusal(what);
    Err(NOT_SUPPORTED)
}

/// Refuses one of the things that a function can be asked for.
pub fn refuse_number(function: &str, number: impl std::fmt::Display) -> Status {
    refuse(&std::ffi::CString::new(format!("{function} of {number}")).unwrap_or_default())
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn cuInit(flags: c_uint) -> Status {
    require(flags == 0, INVALID_VALUE)?;
    if OWNER.load(Ordering::SeqCst) == 0 {
        require(!Device::visible().is_empty(), NO_DEVICE)?;
        OWNER.store(std::process::id(), Ordering::SeqCst);
        LazyLock::force(&VISIBLE);
    }
    check()
}

#[unsafe(no_mangle)]
extern "C" fn cuDriverGetVersion(version: Out<c_int>) -> Status {
    give(version, CUDA_VERSION)
}

/// The tables are not in the public reference. A runtime asks for them before `cuInit` too.
#[unsafe(no_mangle)]
extern "C" fn cuGetExportTable(table: Out<*const c_void>, _id: *const c_void) -> Status {
    offer(table, std::ptr::null());
    notes::refusal(c"cuGetExportTable");
    Err(NOT_SUPPORTED)
}
