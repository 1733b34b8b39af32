//! Questions about a device, which need no context.

use std::ffi::c_int;

use super::init::{self, VISIBLE, device};
use crate::device::{MAJOR, MINOR};
use crate::status::*;

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGetCount(count: Out<c_int>) -> Status {
    init::check()?;
    give(count, VISIBLE.len() as c_int)
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGet(handle: Out<c_int>, ordinal: c_int) -> Status {
    device(ordinal)?;
    give(handle, ordinal)
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGetName(name: TextBuffer, length: c_int, ordinal: c_int) -> Status {
    name.fill(&device(ordinal)?.name(), length)
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGetPCIBusId(id: TextBuffer, length: c_int, ordinal: c_int) -> Status {
    id.fill(&device(ordinal)?.bus_id(), length)
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceTotalMem_v2(bytes: Out<usize>, ordinal: c_int) -> Status {
    give(bytes, device(ordinal)?.memory())
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGetUuid(uuid: Out<[u8; 16]>, ordinal: c_int) -> Status {
    give(uuid, device(ordinal)?.uuid())
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceComputeCapability(
    major: Out<c_int>,
    minor: Out<c_int>,
    ordinal: c_int,
) -> Status {
    give(major, device(ordinal)?.get(MAJOR))?;
    give(minor, device(ordinal)?.get(MINOR))
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGetAttribute(value: Out<c_int>, attribute: c_int, ordinal: c_int) -> Status {
    match device(ordinal)?.attribute(attribute) {
        Some(known) => give(value, known),
        // A real driver gives this error for an attribute that is newer than it is.
        None => init::refuse_number("cuDeviceGetAttribute", attribute).or(Err(INVALID_VALUE)),
    }
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceCanAccessPeer(can: Out<c_int>, ordinal: c_int, peer: c_int) -> Status {
    give(can, (device(ordinal)? != device(peer)?).into())
}

/// Memory comes from no pool, so any handle will do.
#[unsafe(no_mangle)]
extern "C" fn cuDeviceGetDefaultMemPool(pool: Out<usize>, ordinal: c_int) -> Status {
    give(pool, device(ordinal)?.0 + 1)
}
