//! The name and the text of each error, from `errors.txt`.

use std::ffi::{CStr, c_char, c_int};

use crate::generated::ERRORS;
use crate::status::*;

/// The names of the driver's errors begin with `CUDA_`, and those of the runtime's with `cuda`.
pub fn describe(code: c_int, start: &str) -> Option<(&'static CStr, &'static CStr)> {
    let mut known =
        ERRORS.iter().filter(|(_, name, _)| name.to_bytes().starts_with(start.as_bytes()));
    known.find(|(number, ..)| *number == code).map(|&(_, name, text)| (name, text))
}

fn give_text(out: Out<*const c_char>, text: Option<&'static CStr>) -> Status {
    give(out, text.map_or(std::ptr::null(), CStr::as_ptr))?;
    require(text.is_some(), INVALID_VALUE)
}

#[unsafe(no_mangle)]
extern "C" fn cuGetErrorName(code: c_int, name: Out<*const c_char>) -> Status {
    give_text(name, describe(code, "CUDA_").map(|(name, _)| name))
}

#[unsafe(no_mangle)]
extern "C" fn cuGetErrorString(code: c_int, text: Out<*const c_char>) -> Status {
    give_text(text, describe(code, "CUDA_").map(|(_, text)| text))
}

/// The driver's log of errors is always empty.
#[unsafe(no_mangle)]
extern "C" fn cuLogsDumpToMemory(_position: usize, _buffer: usize, size: Out<usize>) -> Status {
    give(size, 0)
}
