//! NCCL's errors.

use std::ffi::CStr;

use crate::status::{Error, Status, error};

pub const CUDA_ERROR: Error = error(1);
pub const SYSTEM_ERROR: Error = error(2);
pub const INVALID_ARGUMENT: Error = error(4);
pub const INVALID_USAGE: Error = error(5);

pub fn refuse(function: &CStr) -> Status {
    crate::notes::refusal(function);
    Err(INVALID_USAGE)
}
