//! The calls on memory whose arguments are not the driver's.

use std::ffi::c_int;

use super::calls::{ask, call};
use crate::driver::copies::{cuMemcpy, cuMemcpyAsync};
use crate::driver::memory::{self, Kind};
use crate::driver::streams::Handle;
use crate::status::*;

#[unsafe(no_mangle)]
extern "C" fn cudaMalloc(address: Out<usize>, size: usize) -> Status {
    call(|| if size == 0 { give(address, 0) } else { memory::cuMemAlloc_v2(address, size) })
}

#[unsafe(no_mangle)]
extern "C" fn cudaMallocHost(address: Out<usize>, size: usize) -> Status {
    call(|| if size == 0 { give(address, 0) } else { memory::cuMemAllocHost_v2(address, size) })
}

/// The addresses show the direction.
#[unsafe(no_mangle)]
extern "C" fn cudaMemcpyAsync(
    to: usize,
    from: usize,
    size: usize,
    _direction: c_int,
    stream: Handle,
) -> Status {
    call(|| cuMemcpyAsync(to, from, size, stream))
}

#[unsafe(no_mangle)]
extern "C" fn cudaMemcpyPeer(to: usize, _: c_int, from: usize, _: c_int, size: usize) -> Status {
    call(|| cuMemcpy(to, from, size))
}

#[unsafe(no_mangle)]
extern "C" fn cudaMemcpyPeerAsync(
    to: usize,
    _: c_int,
    from: usize,
    _: c_int,
    size: usize,
    stream: Handle,
) -> Status {
    call(|| cuMemcpyAsync(to, from, size, stream))
}

#[unsafe(no_mangle)]
extern "C" fn cudaMemcpy2DAsync(
    to: usize,
    to_pitch: usize,
    from: usize,
    from_pitch: usize,
    width: usize,
    height: usize,
    _direction: c_int,
    stream: Handle,
) -> Status {
    let copy_row = |row| cuMemcpyAsync(to + row * to_pitch, from + row * from_pitch, width, stream);
    call(|| (0..height).try_for_each(copy_row))
}

/// The start of a `cudaPointerAttributes`.
#[repr(C)]
struct Pointer {
    kind: c_int,
    ordinal: c_int,
    on_device: usize,
    on_host: usize,
}

#[unsafe(no_mangle)]
extern "C" fn cudaPointerGetAttributes(out: Out<Pointer>, address: usize) -> Status {
    const ON_NO_DEVICE: c_int = -2;
    ask(|| {
        let Some(found) = memory::find(address) else {
            return give(
                out,
                Pointer { kind: 0, ordinal: ON_NO_DEVICE, on_device: 0, on_host: address },
            );
        };
        let (kind, on_host) = match found.kind {
            Kind::Pinned | Kind::Registered => (1, address),
            Kind::Device | Kind::Reserved => (2, 0),
            Kind::Managed => (3, address),
        };
        give(out, Pointer { kind, ordinal: found.ordinal, on_device: address, on_host })
    })
}
