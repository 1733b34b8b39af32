//! NVML. As with NVIDIA's, a fork does it no harm, and it shows the devices that CUDA hides.

use std::ffi::{CStr, c_char, c_int, c_uint};
use std::sync::atomic::{AtomicU32, Ordering};

use crate::device::{self, CUDA_VERSION, Device};
use crate::notes;
use crate::status::{self, Error, Out, Status, Text, TextBuffer, error, require};

const UNINITIALIZED: Error = error(1);
const INVALID_ARGUMENT: Error = error(2);
const NOT_SUPPORTED: Error = error(3);
const NOT_FOUND: Error = error(6);
const INSUFFICIENT_SIZE: Error = error(7);

/// One more than the device's index.
type Handle = usize;

/// The calls of `nvmlInit` that no `nvmlShutdown` has matched.
static USERS: AtomicU32 = AtomicU32::new(0);

fn check() -> Status {
    require(USERS.load(Ordering::SeqCst) > 0, UNINITIALIZED)
}

#[inline(never)]
pub fn refuse(function: &CStr) -> Status {
    check()?;
    notes::refusal(function);
    Err(NOT_SUPPORTED)
}

fn give<T>(out: Out<T>, value: T) -> Status {
    check()?;
    status::give(out, value).or(Err(INVALID_ARGUMENT))
}

fn give_text(buffer: TextBuffer, length: c_int, text: &str) -> Status {
    check()?;
    buffer.fill(text, length).or(Err(INSUFFICIENT_SIZE))
}

fn device(handle: Handle) -> Result<Device, Error> {
    check()?;
    Device::all().nth(handle.wrapping_sub(1)).ok_or(INVALID_ARGUMENT)
}

#[unsafe(no_mangle)]
extern "C" fn nvmlInit_v2() -> Status {
    USERS.fetch_add(1, Ordering::SeqCst);
    Ok(())
}

#[unsafe(no_mangle)]
extern "C" fn nvmlShutdown() -> Status {
    let left = USERS.fetch_update(Ordering::SeqCst, Ordering::SeqCst, |users| users.checked_sub(1));
    require(left.is_ok(), UNINITIALIZED)
}

#[unsafe(no_mangle)]
extern "C" fn nvmlErrorString(status: Status) -> *const c_char {
    let meaning = match status {
        Ok(()) => c"Success",
        Err(UNINITIALIZED) => c"Uninitialized",
        Err(INVALID_ARGUMENT) => c"Invalid Argument",
        Err(NOT_SUPPORTED) => c"forkcheck's faked GPU cannot do this",
        Err(NOT_FOUND) => c"Not Found",
        Err(INSUFFICIENT_SIZE) => c"Insufficient Size",
        Err(_) => c"Unknown Error",
    };
    meaning.as_ptr()
}

#[unsafe(no_mangle)]
extern "C" fn nvmlSystemGetDriverVersion(version: TextBuffer, length: c_int) -> Status {
    give_text(version, length, "999.0.0")
}

#[unsafe(no_mangle)]
extern "C" fn nvmlSystemGetCudaDriverVersion(version: Out<c_int>) -> Status {
    give(version, CUDA_VERSION)
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetCount(count: Out<c_uint>) -> Status {
    give(count, Device::all().len() as c_uint)
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetHandleByIndex(index: c_uint, handle: Out<Handle>) -> Status {
    give(handle, device(index as usize + 1)?.0 + 1)
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetHandleByUUID(uuid: Text, handle: Out<Handle>) -> Status {
    let uuid = uuid.bytes().or(Err(INVALID_ARGUMENT))?;
    // As in `CUDA_VISIBLE_DEVICES`, the UUID of a real device names the first.
    give(handle, Device::all().position(|it| it.uuid_text().as_bytes() == uuid).unwrap_or(0) + 1)
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetHandleByPciBusId(id: Text, handle: Out<Handle>) -> Status {
    let id = id.bytes().or(Err(INVALID_ARGUMENT))?.to_ascii_uppercase();
    give(
        handle,
        Device::all().position(|it| id.ends_with(it.bus_id().as_bytes())).ok_or(NOT_FOUND)? + 1,
    )
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetIndex(handle: Handle, index: Out<c_uint>) -> Status {
    give(index, device(handle)?.0 as c_uint)
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetName(handle: Handle, name: TextBuffer, length: c_int) -> Status {
    give_text(name, length, &device(handle)?.name())
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetUUID(handle: Handle, uuid: TextBuffer, length: c_int) -> Status {
    give_text(uuid, length, &device(handle)?.uuid_text())
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetCudaComputeCapability(
    handle: Handle,
    major: Out<c_int>,
    minor: Out<c_int>,
) -> Status {
    give(major, device(handle)?.get(device::MAJOR))?;
    give(minor, device(handle)?.get(device::MINOR))
}

/// The bytes in all, free and used.
#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetMemoryInfo(handle: Handle, memory: Out<[usize; 3]>) -> Status {
    let total = device(handle)?.memory();
    give(memory, [total, total, 0])
}

/// In megahertz. The kinds of clock are graphics, multiprocessor, memory and video.
#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetMaxClockInfo(handle: Handle, kind: c_int, rate: Out<c_int>) -> Status {
    match kind {
        0 | 1 => give(rate, device(handle)?.get(device::CLOCK_RATE) / 1000),
        2 => give(rate, device(handle)?.get(device::MEMORY_CLOCK_RATE) / 1000),
        _ => refuse(c"nvmlDeviceGetMaxClockInfo"),
    }
}

/// No process is ever listed.
#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetComputeRunningProcesses(handle: Handle, count: Out<c_uint>) -> Status {
    device(handle)?;
    give(count, 0)
}
