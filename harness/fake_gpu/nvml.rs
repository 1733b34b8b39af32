//! The stand-in for `libnvidia-ml.so.1`, with one device. As with NVIDIA's, a fork does it no harm.
//!
//! `build.rs` adds each function of `nvml.txt` that is not written here, as a refusal.
#![no_std]
#![allow(non_snake_case)]

mod common;

use core::ffi::{CStr, c_char, c_int, c_uint};
use core::sync::atomic::{AtomicU32, Ordering};

use common::{CAPABILITY, CUDA_VERSION, MEMORY, NAME, Out, SUCCESS};

include!(concat!(env!("OUT_DIR"), "/nvml_refusals.rs"));

const UNINITIALIZED: c_int = 1;
const INVALID_ARGUMENT: c_int = 2;
const NOT_SUPPORTED: c_int = 3;
const INSUFFICIENT_SIZE: c_int = 7;

/// Callers only hand a device's handle back.
type Device = usize;
const DEVICE: Device = 1;

/// The calls of `nvmlInit` that no `nvmlShutdown` has matched.
static USERS: AtomicU32 = AtomicU32::new(0);

fn is_initialised() -> bool {
    USERS.load(Ordering::SeqCst) > 0
}

fn refuse(function: &CStr) -> c_int {
    if !is_initialised() {
        return UNINITIALIZED;
    }
    common::note_refusal(function);
    NOT_SUPPORTED
}

fn give<T>(out: Out<T>, value: T) -> c_int {
    match out {
        _ if !is_initialised() => UNINITIALIZED,
        None => INVALID_ARGUMENT,
        Some(out) => {
            out.write(value);
            SUCCESS
        }
    }
}

/// # Safety
/// `buffer` is null, or has `length` bytes.
unsafe fn give_text(text: &CStr, buffer: *mut c_char, length: c_uint) -> c_int {
    if !is_initialised() {
        return UNINITIALIZED;
    }
    // SAFETY: the caller vouches for the buffer.
    let fits = unsafe { common::copy_text(text, buffer, length as usize) };
    if fits { SUCCESS } else { INSUFFICIENT_SIZE }
}

#[unsafe(no_mangle)]
extern "C" fn nvmlInit_v2() -> c_int {
    USERS.fetch_add(1, Ordering::SeqCst);
    SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn nvmlInit() -> c_int {
    nvmlInit_v2()
}

#[unsafe(no_mangle)]
extern "C" fn nvmlInitWithFlags(_flags: c_uint) -> c_int {
    nvmlInit_v2()
}

#[unsafe(no_mangle)]
extern "C" fn nvmlShutdown() -> c_int {
    let left = USERS.fetch_update(Ordering::SeqCst, Ordering::SeqCst, |users| users.checked_sub(1));
    if left.is_ok() { SUCCESS } else { UNINITIALIZED }
}

#[unsafe(no_mangle)]
extern "C" fn nvmlErrorString(error: c_int) -> *const c_char {
    let meaning = match error {
        SUCCESS => c"Success",
        UNINITIALIZED => c"Uninitialized",
        INVALID_ARGUMENT => c"Invalid Argument",
        NOT_SUPPORTED => c"forkcheck's faked GPU cannot do this",
        INSUFFICIENT_SIZE => c"Insufficient Size",
        _ => c"Unknown Error",
    };
    meaning.as_ptr()
}

#[unsafe(no_mangle)]
unsafe extern "C" fn nvmlSystemGetDriverVersion(version: *mut c_char, length: c_uint) -> c_int {
    // SAFETY: the caller's buffer has that length.
    unsafe { give_text(c"999.0.0", version, length) }
}

#[unsafe(no_mangle)]
extern "C" fn nvmlSystemGetCudaDriverVersion(version: Out<c_int>) -> c_int {
    give(version, CUDA_VERSION)
}

#[unsafe(no_mangle)]
extern "C" fn nvmlSystemGetCudaDriverVersion_v2(version: Out<c_int>) -> c_int {
    give(version, CUDA_VERSION)
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetCount(count: Out<c_uint>) -> c_int {
    give(count, 1)
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetCount_v2(count: Out<c_uint>) -> c_int {
    give(count, 1)
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetHandleByIndex(index: c_uint, device: Out<Device>) -> c_int {
    give(device.filter(|_| index == 0), DEVICE)
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetHandleByIndex_v2(index: c_uint, device: Out<Device>) -> c_int {
    nvmlDeviceGetHandleByIndex(index, device)
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetHandleByUUID(_uuid: *const c_char, device: Out<Device>) -> c_int {
    give(device, DEVICE)
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetIndex(_: Device, index: Out<c_uint>) -> c_int {
    give(index, 0)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn nvmlDeviceGetName(_: Device, name: *mut c_char, length: c_uint) -> c_int {
    // SAFETY: the caller's buffer has that length.
    unsafe { give_text(NAME, name, length) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn nvmlDeviceGetUUID(_: Device, uuid: *mut c_char, length: c_uint) -> c_int {
    // SAFETY: the caller's buffer has that length.
    unsafe { give_text(c"GPU-fcfcfcfc-fcfc-fcfc-fcfc-fcfcfcfcfcfc", uuid, length) }
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetCudaComputeCapability(
    _: Device,
    major: Out<c_int>,
    minor: Out<c_int>,
) -> c_int {
    match give(major, CAPABILITY.0) {
        SUCCESS => give(minor, CAPABILITY.1),
        error => error,
    }
}

/// The bytes in all, free and used.
#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetMemoryInfo(_: Device, memory: Out<[u64; 3]>) -> c_int {
    give(memory, [MEMORY, MEMORY, 0])
}
