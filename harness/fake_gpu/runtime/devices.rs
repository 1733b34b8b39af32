//! The runtime's current device, and what it keeps of each. A fork still gets those kept answers.

use std::ffi::c_int;

use super::calls::{ask, current_context, keep_error, start};
use super::properties;
use crate::driver::context;
use crate::driver::init::VISIBLE;
use crate::status::*;

#[unsafe(no_mangle)]
extern "C" fn cudaGetDeviceCount(count: Out<c_int>) -> Status {
    keep_error(|| {
        let started = start();
        give(count, if started.is_ok() { VISIBLE.len() as c_int } else { 0 })?;
        started
    })
}

#[unsafe(no_mangle)]
extern "C" fn cudaGetDevice(ordinal: Out<c_int>) -> Status {
    keep_error(|| give(ordinal, context::ordinal_of(current_context()?)))
}

#[unsafe(no_mangle)]
extern "C" fn cudaSetDevice(ordinal: c_int) -> Status {
    ask(|| context::cuCtxSetCurrent(context::retain_primary(ordinal)?))
}

fn give_properties(out: Answer, ordinal: c_int, release: u32) -> Status {
    keep_error(|| {
        start()?;
        let device = *VISIBLE.get(ordinal as usize).ok_or(INVALID_DEVICE)?;
        out.give(properties::of(device, release))
    })
}

#[unsafe(no_mangle)]
extern "C" fn cudaGetDeviceProperties(out: Answer, ordinal: c_int) -> Status {
    give_properties(out, ordinal, 13)
}

/// The headers of CUDA 12 give the function this name.
#[unsafe(no_mangle)]
extern "C" fn cudaGetDeviceProperties_v2(out: Answer, ordinal: c_int) -> Status {
    give_properties(out, ordinal, 12)
}
