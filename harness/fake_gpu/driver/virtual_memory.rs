//! Addresses that are reserved first and backed later, as by PyTorch's `expandable_segments`.

use std::ffi::c_int;

use super::memory::{self, Kind, MEMORY};
use super::queue::lock;
use super::{context, copies, init};
use crate::status::*;

/// What `cuMemCreate` gives a handle for.
struct Backing {
    ordinal: c_int,
    size: usize,
}

#[unsafe(no_mangle)]
extern "C" fn cuMemGetAllocationGranularity(size: Out<usize>) -> Status {
    init::check()?;
    give(size, 2 << 20)
}

#[unsafe(no_mangle)]
extern "C" fn cuMemAddressReserve(address: Out<usize>, size: usize) -> Status {
    init::check()?;
    memory::allocate(address, size, Kind::Reserved, context::current().unwrap_or_default())
}

/// The fourth number of the properties is the ordinal of the device.
#[unsafe(no_mangle)]
extern "C" fn cuMemCreate(
    handle: Out<Box<Backing>>,
    size: usize,
    properties: &[c_int; 4],
) -> Status {
    init::check()?;
    lock(&MEMORY).take(properties[3], size)?;
    give(handle, Box::new(Backing { ordinal: properties[3], size }))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemRelease(handle: Option<Box<Backing>>) -> Status {
    init::check()?;
    let backing = handle.ok_or(INVALID_VALUE)?;
    lock(&MEMORY).give_back(backing.ordinal, backing.size);
    Ok(())
}

#[unsafe(no_mangle)]
extern "C" fn cuMemUnmap(address: usize, size: usize) -> Status {
    init::check()?;
    copies::check_range(address, size)?.ok_or(INVALID_VALUE)?;
    copies::clear(address, size);
    Ok(())
}
