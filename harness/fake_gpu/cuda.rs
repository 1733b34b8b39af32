//! The stand-in for `libcuda.so.1`: one device that can be asked about, and never used.
//!
//! Like NVIDIA's driver, it works only in the process that first initialised it, and in no fork of
//! that one. `build.rs` adds each function of `cuda.txt` that is not written here, as a refusal,
//! and `FUNCTIONS`, the name and address of every one.
#![no_std]
#![allow(non_snake_case)]

mod common;

use core::ffi::{CStr, c_char, c_int, c_uint, c_void};
use core::sync::atomic::{AtomicI32, Ordering};

use common::{CAPABILITY, CUDA_VERSION, MEMORY, NAME, Out, SUCCESS};

include!(concat!(env!("OUT_DIR"), "/cuda_refusals.rs"));
include!(concat!(env!("OUT_DIR"), "/cuda_functions.rs"));

unsafe extern "C" {
    safe fn getpid() -> c_int;
    fn getenv(name: *const c_char) -> *const c_char;
}

const INVALID_VALUE: c_int = 1;
const NOT_INITIALIZED: c_int = 3;
const NO_DEVICE: c_int = 100;
const INVALID_DEVICE: c_int = 101;
const NOT_FOUND: c_int = 500;
const NOT_SUPPORTED: c_int = 801;

/// The process in which `cuInit` succeeded, or 0.
static OWNER: AtomicI32 = AtomicI32::new(0);

fn is_usable() -> bool {
    OWNER.load(Ordering::SeqCst) == getpid()
}

fn refuse(function: &CStr) -> c_int {
    if !is_usable() {
        return NOT_INITIALIZED;
    }
    common::note_refusal(function);
    NOT_SUPPORTED
}

fn give<T>(out: Out<T>, value: T) -> c_int {
    let Some(out) = out else { return INVALID_VALUE };
    out.write(value);
    SUCCESS
}

fn check_device(device: c_int) -> c_int {
    match (is_usable(), device) {
        (false, _) => NOT_INITIALIZED,
        (true, 0) => SUCCESS,
        (true, _) => INVALID_DEVICE,
    }
}

fn give_of_device<T>(device: c_int, out: Out<T>, value: T) -> c_int {
    match check_device(device) {
        SUCCESS => give(out, value),
        error => error,
    }
}

/// Any index or UUID names the device, so that a job's ranks may each choose their own.
fn is_visible() -> bool {
    // SAFETY: the name ends in NUL, and so does a value that `getenv` returns.
    let value = unsafe {
        let value = getenv(c"CUDA_VISIBLE_DEVICES".as_ptr());
        if value.is_null() {
            return true;
        }
        CStr::from_ptr(value).to_bytes().trim_ascii_start()
    };
    matches!(value, [b'0'..=b'9', ..] | [b'G', b'P', b'U', ..] | [b'M', b'I', b'G', ..])
}

#[unsafe(no_mangle)]
extern "C" fn cuInit(flags: c_uint) -> c_int {
    match OWNER.load(Ordering::SeqCst) {
        _ if flags != 0 => INVALID_VALUE,
        0 if !is_visible() => NO_DEVICE,
        0 => {
            OWNER.store(getpid(), Ordering::SeqCst);
            SUCCESS
        }
        _ => check_device(0),
    }
}

#[unsafe(no_mangle)]
extern "C" fn cuDriverGetVersion(version: Out<c_int>) -> c_int {
    give(version, CUDA_VERSION)
}

/// The tables are not in the public reference. A runtime asks for them before `cuInit` too.
#[unsafe(no_mangle)]
extern "C" fn cuGetExportTable(table: Out<*const c_void>, _id: *const c_void) -> c_int {
    give(table, core::ptr::null());
    common::note_refusal(c"cuGetExportTable");
    NOT_SUPPORTED
}

fn describe(error: c_int) -> Option<(&'static CStr, &'static CStr)> {
    Some(match error {
        SUCCESS => (c"CUDA_SUCCESS", c"no error"),
        INVALID_VALUE => (c"CUDA_ERROR_INVALID_VALUE", c"invalid argument"),
        NOT_INITIALIZED => (c"CUDA_ERROR_NOT_INITIALIZED", c"initialization error"),
        NO_DEVICE => (c"CUDA_ERROR_NO_DEVICE", c"CUDA_VISIBLE_DEVICES hides the faked GPU"),
        INVALID_DEVICE => (c"CUDA_ERROR_INVALID_DEVICE", c"invalid device ordinal"),
        NOT_FOUND => (c"CUDA_ERROR_NOT_FOUND", c"named symbol not found"),
        NOT_SUPPORTED => (c"CUDA_ERROR_NOT_SUPPORTED", c"forkcheck's faked GPU cannot do this"),
        _ => return None,
    })
}

fn give_text(out: Out<*const c_char>, text: Option<&'static CStr>) -> c_int {
    let given = give(out, text.map_or(core::ptr::null(), CStr::as_ptr));
    if text.is_some() { given } else { INVALID_VALUE }
}

#[unsafe(no_mangle)]
extern "C" fn cuGetErrorName(error: c_int, name: Out<*const c_char>) -> c_int {
    give_text(name, describe(error).map(|(name, _)| name))
}

#[unsafe(no_mangle)]
extern "C" fn cuGetErrorString(error: c_int, meaning: Out<*const c_char>) -> c_int {
    give_text(meaning, describe(error).map(|(_, meaning)| meaning))
}

/// Of a function with two forms, the second is meant; but for `cuGetProcAddress` before CUDA 12.
fn find(name: &[u8], version: c_int) -> Option<*const c_void> {
    let with_suffix = |suffix: &[u8]| {
        let is_it = |known: &CStr| known.to_bytes().strip_prefix(name) == Some(suffix);
        FUNCTIONS.iter().find(|(known, _)| is_it(known)).map(|(_, address)| *address)
    };
    let wants_first = name == b"cuGetProcAddress" && version < 12_000;
    with_suffix(b"_v2").filter(|_| !wants_first).or_else(|| with_suffix(b""))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuGetProcAddress_v2(
    name: *const c_char,
    function: Out<*const c_void>,
    version: c_int,
    _flags: u64,
    is_missing: Out<c_int>,
) -> c_int {
    if name.is_null() {
        return INVALID_VALUE;
    }
    // SAFETY: the caller passes a string that ends in NUL.
    let found = find(unsafe { CStr::from_ptr(name) }.to_bytes(), version);
    give(is_missing, found.is_none().into());
    give(function, found.unwrap_or_default())
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuGetProcAddress(
    name: *const c_char,
    function: Out<*const c_void>,
    version: c_int,
    _flags: u64,
) -> c_int {
    if name.is_null() {
        return INVALID_VALUE;
    }
    // SAFETY: the caller passes a string that ends in NUL.
    let found = find(unsafe { CStr::from_ptr(name) }.to_bytes(), version);
    let given = give(function, found.unwrap_or_default());
    if found.is_some() { given } else { NOT_FOUND }
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGetCount(count: Out<c_int>) -> c_int {
    give_of_device(0, count, 1)
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGet(device: Out<c_int>, ordinal: c_int) -> c_int {
    give_of_device(ordinal, device, 0)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuDeviceGetName(name: *mut c_char, length: c_int, device: c_int) -> c_int {
    match check_device(device) {
        // SAFETY: the caller's buffer has that length.
        SUCCESS if unsafe { common::copy_text(NAME, name, length.max(0) as usize) } => SUCCESS,
        SUCCESS => INVALID_VALUE,
        error => error,
    }
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceTotalMem_v2(bytes: Out<u64>, device: c_int) -> c_int {
    give_of_device(device, bytes, MEMORY)
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGetUuid(uuid: Out<[u8; 16]>, device: c_int) -> c_int {
    give_of_device(device, uuid, [0xfc; 16])
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGetUuid_v2(uuid: Out<[u8; 16]>, device: c_int) -> c_int {
    cuDeviceGetUuid(uuid, device)
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceComputeCapability(
    major: Out<c_int>,
    minor: Out<c_int>,
    device: c_int,
) -> c_int {
    match give_of_device(device, major, CAPABILITY.0) {
        SUCCESS => give(minor, CAPABILITY.1),
        error => error,
    }
}

/// The sizes are those of an H100, and every other attribute is 0.
#[unsafe(no_mangle)]
extern "C" fn cuDeviceGetAttribute(value: Out<c_int>, attribute: c_int, device: c_int) -> c_int {
    const THREADS_PER_BLOCK: c_int = 1;
    const SHARED_MEMORY_PER_BLOCK: c_int = 8;
    const WARP_SIZE: c_int = 10;
    const REGISTERS_PER_BLOCK: c_int = 12;
    const MULTIPROCESSORS: c_int = 16;
    const THREADS_PER_MULTIPROCESSOR: c_int = 39;
    const MAJOR: c_int = 75;
    const MINOR: c_int = 76;
    const SHARED_MEMORY_ON_REQUEST: c_int = 97;
    let answer = match attribute {
        THREADS_PER_BLOCK => 1024,
        SHARED_MEMORY_PER_BLOCK => 49_152,
        WARP_SIZE => 32,
        REGISTERS_PER_BLOCK => 65_536,
        MULTIPROCESSORS => 132,
        THREADS_PER_MULTIPROCESSOR => 2048,
        MAJOR => CAPABILITY.0,
        MINOR => CAPABILITY.1,
        SHARED_MEMORY_ON_REQUEST => 232_448,
        _ => 0,
    };
    give_of_device(device, value, answer)
}

/// There is never a context.
#[unsafe(no_mangle)]
extern "C" fn cuCtxGetCurrent(context: Out<*const c_void>) -> c_int {
    give_of_device(0, context, core::ptr::null())
}
