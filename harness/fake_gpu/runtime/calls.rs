//! What every call of the runtime does: it initialises the driver, and keeps its error for later.

use std::cell::Cell;
use std::ffi::{CStr, c_char, c_int, c_uint};
use std::hint::black_box;
use std::mem::MaybeUninit;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::driver::context::{self, Context};
use crate::driver::{errors, events, init, lookup, streams};
use crate::status::*;

/// A fork inherits this, and with it the answers that the runtime keeps.
static HAS_STARTED: AtomicBool = AtomicBool::new(false);

thread_local! {
    static LAST_ERROR: Cell<Status> = const { Cell::new(Ok(())) };
}

// The tracer has breakpoints on the driver's functions. `black_box` keeps these two calls real ones.

pub fn start() -> Status {
    if !HAS_STARTED.load(Ordering::SeqCst) {
        black_box(init::cuInit as extern "C" fn(c_uint) -> Status)(0)?;
        HAS_STARTED.store(true, Ordering::SeqCst);
    }
    Ok(())
}

pub fn current_context() -> Result<Context, Error> {
    start()?;
    let mut context = MaybeUninit::new(0);
    black_box(context::cuCtxGetCurrent as extern "C" fn(Out<Context>) -> Status)(Some(
        &mut context,
    ))?;
    // SAFETY: it has had a value from the start.
    Ok(unsafe { context.assume_init() })
}

pub fn keep_error(work: impl FnOnce() -> Status) -> Status {
    let status = work();
    if status.is_err() && status != Err(NOT_READY) {
        LAST_ERROR.set(status);
    }
    status
}

/// For a call that needs no context.
pub fn ask(work: impl FnOnce() -> Status) -> Status {
    keep_error(|| current_context().and_then(|_| work()))
}

/// For a call that needs a context. A thread that has none gets that of the first device.
pub fn call(work: impl FnOnce() -> Status) -> Status {
    keep_error(|| {
        if current_context()? == 0 {
            context::cuCtxSetCurrent(context::retain_primary(0)?)?;
        }
        work()
    })
}

/// For a call that frees something. In a fork it fails, and the tracer takes that for no use of CUDA.
pub fn release(work: impl FnOnce() -> Status) -> Status {
    let is_fork = HAS_STARTED.load(Ordering::SeqCst) && init::check().is_err();
    if is_fork { keep_error(init::check) } else { call(work) }
}

#[unsafe(no_mangle)]
extern "C" fn cudaGetLastError() -> Status {
    LAST_ERROR.replace(Ok(()))
}

#[unsafe(no_mangle)]
extern "C" fn cudaPeekAtLastError() -> Status {
    LAST_ERROR.get()
}

const UNKNOWN: &CStr = c"unrecognized error code";

#[unsafe(no_mangle)]
extern "C" fn cudaGetErrorName(code: c_int) -> *const c_char {
    errors::describe(code, "cuda").map_or(UNKNOWN, |(name, _)| name).as_ptr()
}

#[unsafe(no_mangle)]
extern "C" fn cudaGetErrorString(code: c_int) -> *const c_char {
    errors::describe(code, "cuda").map_or(UNKNOWN, |(_, text)| text).as_ptr()
}

/// The version of the runtime that the program has loaded.
pub fn loaded_version() -> c_int {
    let real = [c"libcudart.so.13", c"libcudart.so.12"]
        .into_iter()
        .find_map(|library| crate::libc::hidden_function(library, c"cudaRuntimeGetVersion"));
    let mut version = 13_000;
    if let Some(real) = real {
        // SAFETY: that is the function's type. It asks the driver nothing.
        unsafe {
            std::mem::transmute::<*mut _, extern "C" fn(&mut c_int) -> c_int>(real)(&mut version)
        };
    }
    version
}

#[unsafe(no_mangle)]
extern "C" fn cudaDriverGetVersion(version: Out<c_int>) -> Status {
    give(version, crate::device::CUDA_VERSION)
}

#[unsafe(no_mangle)]
extern "C" fn cudaRuntimeGetVersion(version: Out<c_int>) -> Status {
    give(version, loaded_version())
}

#[unsafe(no_mangle)]
extern "C" fn cudaGetDriverEntryPointByVersion(
    name: Text,
    function: Out<usize>,
    version: c_int,
    flags: u64,
    is_missing: Out<c_int>,
) -> Status {
    keep_error(|| {
        start()
            .and_then(|()| lookup::cuGetProcAddress_v2(name, function, version, flags, is_missing))
    })
}

#[unsafe(no_mangle)]
extern "C" fn cudaGetDriverEntryPoint(
    name: Text,
    function: Out<usize>,
    flags: u64,
    is_missing: Out<c_int>,
) -> Status {
    cudaGetDriverEntryPointByVersion(name, function, loaded_version(), flags, is_missing)
}

#[unsafe(no_mangle)]
extern "C" fn cudaStreamCreate(handle: Out<streams::Handle>) -> Status {
    call(|| streams::cuStreamCreate(handle, 0))
}

#[unsafe(no_mangle)]
extern "C" fn cudaEventCreate(handle: Out<usize>) -> Status {
    call(|| events::cuEventCreate(handle, 0))
}

/// In a fork, the real one says that an inherited event is complete.
#[unsafe(no_mangle)]
extern "C" fn cudaEventQuery(handle: usize) -> Status {
    keep_error(|| {
        start().and_then(|()| init::check().map_or(Ok(()), |()| events::cuEventQuery(handle)))
    })
}

#[unsafe(no_mangle)]
extern "C" fn cudaThreadExchangeStreamCaptureMode(mode: &mut c_int) -> Status {
    thread_local! {
        static MODE: Cell<c_int> = const { Cell::new(0) };
    }
    *mode = MODE.replace(*mode);
    Ok(())
}
