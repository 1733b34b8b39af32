//! The kernels that are compiled into a program, and the calls that `nvcc` writes for them.

use std::cell::Cell;
use std::ffi::c_int;

use super::calls::call;
use crate::driver::kernels::{self, Sides};
use crate::driver::streams::Handle;
use crate::status::*;

/// What a launch with `<<<...>>>` has between those marks.
type Configuration = (Sides, Sides, usize, Handle);

thread_local! {
    static PUSHED: Cell<Configuration> = const { Cell::new((Sides([1; 3]), Sides([1; 3]), 0, 0)) };
}

#[unsafe(no_mangle)]
extern "C" fn __cudaPushCallConfiguration(
    grid: Sides,
    block: Sides,
    shared_bytes: usize,
    stream: Handle,
) -> Status {
    PUSHED.set((grid, block, shared_bytes, stream));
    Ok(())
}

#[unsafe(no_mangle)]
extern "C" fn __cudaPopCallConfiguration(
    grid: Out<Sides>,
    block: Out<Sides>,
    shared_bytes: Out<usize>,
    stream: Out<Handle>,
) -> Status {
    let pushed = PUSHED.get();
    give(grid, pushed.0)?;
    give(block, pushed.1)?;
    give(shared_bytes, pushed.2)?;
    give(stream, pushed.3)
}

#[unsafe(no_mangle)]
extern "C" fn __cudaGetKernel(kernel: Out<usize>, function: usize) -> Status {
    give(kernel, function)
}

#[unsafe(no_mangle)]
extern "C" fn __cudaLaunchKernel(
    kernel: usize,
    grid: Sides,
    block: Sides,
    arguments: usize,
    shared_bytes: usize,
    stream: Handle,
) -> Status {
    cudaLaunchKernel(kernel, grid, block, arguments, shared_bytes, stream)
}

#[unsafe(no_mangle)]
extern "C" fn cudaLaunchKernel(
    _kernel: usize,
    grid: Sides,
    block: Sides,
    _arguments: usize,
    _shared_bytes: usize,
    stream: Handle,
) -> Status {
    call(|| kernels::launch(grid, block, stream))
}

/// The start of a `cudaFuncAttributes`.
#[repr(C)]
struct Attributes {
    sizes: [usize; 3],
    numbers: [c_int; 7],
}

#[unsafe(no_mangle)]
extern "C" fn cudaFuncGetAttributes(out: Out<Attributes>, kernel: usize) -> Status {
    call(|| {
        // Each field, by its number in the driver's `CUfunction_attribute`.
        let get = |number| kernels::attribute(kernel, number).ok().flatten().unwrap_or_default();
        let sizes = [1, 2, 3].map(|number| get(number) as usize);
        give(out, Attributes { sizes, numbers: [0, 4, 5, 6, 7, 8, 9].map(get) })
    })
}
