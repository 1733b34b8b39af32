//! Modules, their kernels, and launches, which compute nothing.

use std::collections::BTreeMap;
use std::ffi::{OsStr, c_int, c_uint};
use std::os::unix::ffi::OsStrExt;
use std::sync::Mutex;

use super::cubin::{self, Needs};
use super::queue::lock;
use super::streams::{self, Handle};
use super::{context, init};
use crate::device::*;
use crate::notes;
use crate::status::*;

/// What is taken for a kernel whose binary is not at hand: one in PTX, in a fat binary or in the program.
const USUAL: Needs = Needs { registers: 32, shared_bytes: 0, local_bytes: 0, threads: None };

/// The handle of each kernel of a module. `None` if its kernels are not known.
type Module = Option<BTreeMap<Vec<u8>, usize>>;

static MODULES: Mutex<BTreeMap<usize, Module>> = Mutex::new(BTreeMap::new());
static KERNELS: Mutex<BTreeMap<usize, Needs>> = Mutex::new(BTreeMap::new());

pub fn needs(kernel: usize) -> Needs {
    lock(&KERNELS).get(&kernel).copied().unwrap_or(USUAL)
}

fn current_device() -> Result<Device, Error> {
    init::device(context::current()?)
}

/// `binary` is `None` for an image of any other kind.
fn load(module: Out<usize>, binary: Option<&[u8]>) -> Status {
    init::check()?;
    let kernels = binary.map(|it| cubin::kernels(it).ok_or(INVALID_IMAGE)).transpose()?;
    let register = |(name, needs)| {
        let handle = streams::new_handle();
        lock(&KERNELS).insert(handle, needs);
        (name, handle)
    };
    let (new, handles) =
        (streams::new_handle(), kernels.map(|all| all.into_iter().map(register).collect()));
    lock(&MODULES).insert(new, handles);
    give(module, new)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuModuleLoadData(module: Out<usize>, image: *const u8) -> Status {
    require(!image.is_null(), INVALID_VALUE)?;
    // SAFETY: every image is longer than the mark of its kind, and a binary is as long as its header says.
    let first = |length| unsafe { std::slice::from_raw_parts(image, length) };
    let is_binary = first(cubin::MAGIC.len()) == cubin::MAGIC;
    load(module, is_binary.then(|| cubin::length(first(cubin::HEADER_SIZE))).flatten().map(first))
}

#[unsafe(no_mangle)]
extern "C" fn cuModuleLoad(module: Out<usize>, path: Text) -> Status {
    init::check()?;
    let image = std::fs::read(OsStr::from_bytes(path.bytes()?)).or(Err(FILE_NOT_FOUND))?;
    require(!image.is_empty(), INVALID_IMAGE)?;
    load(module, image.starts_with(cubin::MAGIC).then_some(&image))
}

#[unsafe(no_mangle)]
extern "C" fn cuModuleUnload(module: usize) -> Status {
    init::check()?;
    let kernels = lock(&MODULES).remove(&module).ok_or(INVALID_HANDLE)?;
    for handle in kernels.unwrap_or_default().into_values() {
        lock(&KERNELS).remove(&handle);
    }
    Ok(())
}

#[unsafe(no_mangle)]
extern "C" fn cuModuleGetFunction(kernel: Out<usize>, module: usize, name: Text) -> Status {
    init::check()?;
    match lock(&MODULES).get(&module).ok_or(INVALID_HANDLE)? {
        Some(kernels) => give(kernel, *kernels.get(name.bytes()?).ok_or(NOT_FOUND)?),
        None => give(kernel, streams::new_handle()),
    }
}

/// A kernel of a library has one handle for all contexts.
#[unsafe(no_mangle)]
extern "C" fn cuKernelGetFunction(function: Out<usize>, kernel: usize) -> Status {
    init::check()?;
    give(function, kernel)
}

/// The registers of a warp are given out in blocks of 256, and those of a block for four warps at once.
fn warps_with_registers(device: Device, needs: Needs) -> c_int {
    let of_warp = (needs.registers.max(1) as u32 * 32).next_multiple_of(256) as c_int;
    device.get(REGISTERS_PER_BLOCK) / of_warp / 4 * 4
}

pub fn attribute(kernel: usize, number: c_int) -> Result<Option<c_int>, Error> {
    let (device, needs) = (current_device()?, needs(kernel));
    let most_threads = device.get(THREADS_PER_BLOCK).min(32 * warps_with_registers(device, needs));
    // In the order of `CUfunction_attribute`, up to the preferred share of shared memory.
    let known = [
        most_threads.min(needs.threads.unwrap_or(c_int::MAX)),
        needs.shared_bytes,
        0,
        needs.local_bytes,
        needs.registers,
        10 * device.get(MAJOR) + device.get(MINOR),
        10 * device.get(MAJOR) + device.get(MINOR),
        0,
        49_152 - needs.shared_bytes,
        -1,
    ];
    Ok(known.get(number as usize).copied())
}

#[unsafe(no_mangle)]
extern "C" fn cuFuncGetAttribute(value: Out<c_int>, number: c_int, kernel: usize) -> Status {
    match attribute(kernel, number)? {
        Some(known) => give(value, known),
        None => init::refuse_number("cuFuncGetAttribute", number),
    }
}

#[unsafe(no_mangle)]
extern "C" fn cuOccupancyMaxActiveBlocksPerMultiprocessor(
    blocks: Out<c_int>,
    kernel: usize,
    threads: c_int,
    shared_bytes: usize,
) -> Status {
    let (device, needs) = (current_device()?, needs(kernel));
    require(threads > 0, INVALID_VALUE)?;
    let warps = (threads + 31) / 32;
    let shared = shared_bytes as c_int + needs.shared_bytes + device.get(RESERVED_SHARED_MEMORY);
    let bounds = [
        device.get(BLOCKS_PER_MULTIPROCESSOR),
        device.get(THREADS_PER_MULTIPROCESSOR) / 32 / warps,
        warps_with_registers(device, needs) / warps,
        device.get(SHARED_MEMORY_PER_MULTIPROCESSOR) / shared,
    ];
    give(blocks, bounds.into_iter().min().unwrap_or_default())
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Sides(pub [c_uint; 3]);

/// Refuses the sizes that every device of the table refuses.
pub fn launch(Sides(grid): Sides, Sides(block): Sides, stream: Handle) -> Status {
    streams::queue(stream)?;
    let threads: u64 = block.map(u64::from).iter().product();
    let is_within = |sides: [c_uint; 3], most: [c_uint; 3]| {
        (0..3).all(|at| (1..=most[at]).contains(&sides[at]))
    };
    let fits = is_within(grid, [c_int::MAX as c_uint, 65_535, 65_535])
        && is_within(block, [1024, 1024, 64]);
    require(fits && threads <= 1024, INVALID_VALUE)?;
    notes::launch();
    Ok(())
}

#[unsafe(no_mangle)]
extern "C" fn cuLaunchKernel(
    _kernel: usize,
    grid_x: c_uint,
    grid_y: c_uint,
    grid_z: c_uint,
    block_x: c_uint,
    block_y: c_uint,
    block_z: c_uint,
    _shared_bytes: c_uint,
    stream: Handle,
) -> Status {
    launch(Sides([grid_x, grid_y, grid_z]), Sides([block_x, block_y, block_z]), stream)
}

/// The start of a `CUlaunchConfig`.
#[repr(C)]
struct Configuration {
    grid: Sides,
    block: Sides,
    shared_bytes: c_uint,
    stream: Handle,
}

/// The runtime's configuration has its stream at the same place.
#[unsafe(no_mangle)]
extern "C" fn cuLaunchKernelEx(configuration: &Configuration) -> Status {
    launch(configuration.grid, configuration.block, configuration.stream)
}
