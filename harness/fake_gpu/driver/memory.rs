//! Allocations. The memory of a device is that of the host, and costs nothing until it is written.

use std::collections::BTreeMap;
use std::ffi::{c_int, c_uint};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use super::queue::{Work, lock};
use super::{context, init, streams};
use crate::status::*;
use crate::{libc, notes};

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Device,
    /// Addresses of a device, which `cuMemMap` is to back.
    Reserved,
    Managed,
    Pinned,
    /// The program's own memory, which it has pinned.
    Registered,
}

#[derive(Clone, Copy)]
pub struct Allocation {
    pub start: usize,
    pub size: usize,
    pub kind: Kind,
    pub ordinal: c_int,
    /// At most so many of its bytes take real memory.
    pub written: usize,
}

pub struct Memory {
    allocations: BTreeMap<usize, Allocation>,
    /// The bytes in use, for the ordinal of each device.
    used: BTreeMap<c_int, usize>,
    /// The sum of `written`.
    pub written: usize,
}

pub static MEMORY: Mutex<Memory> =
    Mutex::new(Memory { allocations: BTreeMap::new(), used: BTreeMap::new(), written: 0 });
/// The host has been given addresses that a kernel can write to, so it needs no copy to read a result.
static IS_SHARED_WITH_HOST: AtomicBool = AtomicBool::new(false);

impl Allocation {
    pub fn is_on_device(&self) -> bool {
        matches!(self.kind, Kind::Device | Kind::Reserved)
    }
}

impl Memory {
    pub fn at(&mut self, address: usize) -> Option<&mut Allocation> {
        let (_, last) = self.allocations.range_mut(..=address).next_back()?;
        (address < last.start + last.size).then_some(last)
    }

    pub fn take(&mut self, ordinal: c_int, size: usize) -> Status {
        let (total, used) =
            (init::device(ordinal)?.memory(), self.used.entry(ordinal).or_default());
        require(size <= total - *used, OUT_OF_MEMORY)?;
        *used += size;
        Ok(())
    }

    pub fn give_back(&mut self, ordinal: c_int, size: usize) {
        *self.used.entry(ordinal).or_default() -= size;
    }
}

pub fn find(address: usize) -> Option<Allocation> {
    lock(&MEMORY).at(address).copied()
}

/// For a call by which the host waits for the device.
pub fn note_wait() {
    if IS_SHARED_WITH_HOST.load(Ordering::SeqCst) {
        notes::read();
    }
}

pub fn allocate(address: Out<usize>, size: usize, kind: Kind, ordinal: c_int) -> Status {
    let (address, mut memory) = (address.ok_or(INVALID_VALUE)?, lock(&MEMORY));
    require(size > 0, INVALID_VALUE)?;
    let on_device = if kind == Kind::Device { size } else { 0 };
    memory.take(ordinal, on_device)?;
    let Some(start) = libc::map(size) else {
        memory.give_back(ordinal, on_device);
        notes::refusal(c"an allocation, as this machine gives no such address space");
        return Err(OUT_OF_MEMORY);
    };
    let new = Allocation { start, size, kind, ordinal, written: 0 };
    if new.is_on_device() {
        // SAFETY: the mapping is new. A fork has none of a real device's memory either.
        unsafe { libc::madvise(start, size, libc::MADV_DONTFORK) };
    }
    memory.allocations.insert(start, new);
    address.write(start);
    Ok(())
}

fn release(address: usize) -> Status {
    let mut memory = lock(&MEMORY);
    let old = memory.allocations.remove(&address).ok_or(INVALID_VALUE)?;
    memory.written -= old.written;
    memory.give_back(old.ordinal, if old.kind == Kind::Device { old.size } else { 0 });
    if old.kind != Kind::Registered {
        // SAFETY: `allocate` has mapped this range.
        unsafe { libc::munmap(old.start, old.size) };
    }
    Ok(())
}

#[unsafe(no_mangle)]
pub extern "C" fn cuMemAlloc_v2(address: Out<usize>, size: usize) -> Status {
    allocate(address, size, Kind::Device, context::current()?)
}

#[unsafe(no_mangle)]
pub extern "C" fn cuMemAllocHost_v2(address: Out<usize>, size: usize) -> Status {
    allocate(address, size, Kind::Pinned, context::current()?)
}

#[unsafe(no_mangle)]
extern "C" fn cuMemAllocManaged(address: Out<usize>, size: usize) -> Status {
    IS_SHARED_WITH_HOST.store(true, Ordering::SeqCst);
    allocate(address, size, Kind::Managed, context::current()?)
}

#[unsafe(no_mangle)]
extern "C" fn cuMemHostRegister_v2(start: usize, size: usize) -> Status {
    const ALREADY_REGISTERED: Error = error(712);
    let ordinal = context::current()?;
    require(find(start).is_none(), ALREADY_REGISTERED)?;
    let new = Allocation { start, size, kind: Kind::Registered, ordinal, written: 0 };
    lock(&MEMORY).allocations.insert(start, new);
    Ok(())
}

#[unsafe(no_mangle)]
extern "C" fn cuMemHostGetDevicePointer_v2(on_device: Out<usize>, on_host: usize) -> Status {
    context::current()?;
    IS_SHARED_WITH_HOST.store(true, Ordering::SeqCst);
    give(on_device, find(on_host).map(|_| on_host).ok_or(INVALID_VALUE)?)
}

/// As the real one does, it first waits for the work that may use the memory.
#[unsafe(no_mangle)]
pub extern "C" fn cuMemFree_v2(address: usize) -> Status {
    init::check()?;
    if address == 0 {
        return Ok(());
    }
    streams::wait_for_device(find(address).ok_or(INVALID_VALUE)?.ordinal);
    release(address)
}

#[unsafe(no_mangle)]
extern "C" fn cuMemFreeAsync(address: usize, stream: streams::Handle) -> Status {
    let queue = streams::queue(stream)?;
    // A graph's own memory must be there for each of its launches.
    if queue.capture().is_none() {
        queue.submit(Work::quick(move || _ = release(address)));
    }
    Ok(())
}

#[unsafe(no_mangle)]
extern "C" fn cuMemGetInfo_v2(free: Out<usize>, total: Out<usize>) -> Status {
    /// What a context took on an H200.
    const OF_CONTEXT: usize = 552_402_944;
    let ordinal = context::current()?;
    let (all, used) = (init::device(ordinal)?.memory(), lock(&MEMORY).used.get(&ordinal).copied());
    offer(free, all.saturating_sub(OF_CONTEXT + used.unwrap_or_default()));
    offer(total, all);
    Ok(())
}

#[unsafe(no_mangle)]
extern "C" fn cuMemGetAddressRange_v2(
    start: Out<usize>,
    size: Out<usize>,
    address: usize,
) -> Status {
    init::check()?;
    let found = find(address).ok_or(NOT_FOUND)?;
    offer(start, found.start);
    offer(size, found.size);
    Ok(())
}

#[unsafe(no_mangle)]
extern "C" fn cuPointerGetAttribute(value: Answer, attribute: c_uint, address: usize) -> Status {
    const CONTEXT: c_uint = 1;
    const MEMORY_TYPE: c_uint = 2;
    const DEVICE_POINTER: c_uint = 3;
    const HOST_POINTER: c_uint = 4;
    const IS_MANAGED: c_uint = 8;
    const DEVICE_ORDINAL: c_uint = 9;
    init::check()?;
    let found = find(address).ok_or(INVALID_VALUE)?;
    let is_hosts = matches!(found.kind, Kind::Pinned | Kind::Registered);
    match attribute {
        CONTEXT => value.give(context::retain_primary(found.ordinal)?),
        MEMORY_TYPE => value.give::<c_int>(if is_hosts { 1 } else { 2 }),
        HOST_POINTER if found.is_on_device() => Err(INVALID_VALUE),
        DEVICE_POINTER | HOST_POINTER => {
            IS_SHARED_WITH_HOST.fetch_or(is_hosts, Ordering::SeqCst);
            value.give(address)
        }
        IS_MANAGED => value.give(c_int::from(found.kind == Kind::Managed)),
        DEVICE_ORDINAL => value.give(found.ordinal),
        _ => init::refuse_number("cuPointerGetAttribute", attribute),
    }
}

/// An address that is not the driver's is no error here, and leaves the answers as they were.
#[unsafe(no_mangle)]
unsafe extern "C" fn cuPointerGetAttributes(
    count: c_uint,
    attributes: *const c_uint,
    values: *const Answer,
    address: usize,
) -> Status {
    init::check()?;
    for index in (0..count as usize).filter(|_| find(address).is_some()) {
        // SAFETY: both arrays have `count` elements.
        let (attribute, value) =
            unsafe { (attributes.add(index).read(), values.add(index).read()) };
        require(
            cuPointerGetAttribute(value, attribute, address) != Err(NOT_SUPPORTED),
            NOT_SUPPORTED,
        )?;
    }
    Ok(())
}
