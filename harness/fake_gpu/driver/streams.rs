//! Streams, by their handles.

use std::collections::BTreeMap;
use std::ffi::{c_int, c_uint};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use super::queue::{Mark, Queue, Work, lock};
use super::{context, init, memory};
use crate::status::*;

#[derive(Clone, Default)]
struct Stream {
    queue: Arc<Queue>,
    ordinal: c_int,
    flags: c_uint,
    priority: c_int,
}

/// The handles 0, 1 and 2 all name the default stream of the current device.
pub type Handle = usize;
const LAST_DEFAULT: Handle = 2;

/// The default stream of a device is kept under the device's ordinal.
static STREAMS: Mutex<BTreeMap<Handle, Stream>> = Mutex::new(BTreeMap::new());

/// A handle for any object. It is above those of the default streams.
pub fn new_handle() -> usize {
    static NEXT: AtomicUsize = AtomicUsize::new(0x1000);
    NEXT.fetch_add(0x10, Ordering::Relaxed)
}

fn stream(handle: Handle) -> Result<Stream, Error> {
    init::check()?;
    if handle > LAST_DEFAULT {
        return lock(&STREAMS).get(&handle).cloned().ok_or(INVALID_HANDLE);
    }
    let ordinal = context::current()?;
    let new = || Stream { ordinal, ..Stream::default() };
    Ok(lock(&STREAMS).entry(ordinal as Handle).or_insert_with(new).clone())
}

pub fn queue(handle: Handle) -> Result<Arc<Queue>, Error> {
    Ok(stream(handle)?.queue)
}

pub fn wait_for_device(ordinal: c_int) {
    let of_device = |stream: &Stream| (stream.ordinal == ordinal).then(|| stream.queue.mark());
    let marks = Vec::from_iter(lock(&STREAMS).values().filter_map(of_device));
    marks.iter().for_each(Mark::wait);
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamCreateWithPriority(
    handle: Out<Handle>,
    flags: c_uint,
    priority: c_int,
) -> Status {
    let (ordinal, new) = (context::current()?, new_handle());
    lock(&STREAMS).insert(new, Stream { queue: Arc::default(), ordinal, flags, priority });
    give(handle, new)
}

#[unsafe(no_mangle)]
pub extern "C" fn cuStreamCreate(handle: Out<Handle>, flags: c_uint) -> Status {
    cuStreamCreateWithPriority(handle, flags, 0)
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamDestroy_v2(handle: Handle) -> Status {
    init::check()?;
    require(handle > LAST_DEFAULT && lock(&STREAMS).remove(&handle).is_some(), INVALID_HANDLE)
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamGetPriority(handle: Handle, priority: Out<c_int>) -> Status {
    give(priority, stream(handle)?.priority)
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamGetFlags(handle: Handle, flags: Out<c_uint>) -> Status {
    give(flags, stream(handle)?.flags)
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamGetDevice(handle: Handle, ordinal: Out<c_int>) -> Status {
    give(ordinal, stream(handle)?.ordinal)
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamGetCtx(handle: Handle, primary: Out<context::Context>) -> Status {
    give(primary, context::retain_primary(stream(handle)?.ordinal)?)
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamQuery(handle: Handle) -> Status {
    require(queue(handle)?.mark_for_host()?.is_reached(), NOT_READY)
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamSynchronize(handle: Handle) -> Status {
    queue(handle)?.mark_for_host()?.wait();
    memory::note_wait();
    Ok(())
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxSynchronize() -> Status {
    wait_for_device(context::current()?);
    memory::note_wait();
    Ok(())
}

#[unsafe(no_mangle)]
extern "C" fn cuLaunchHostFunc(
    handle: Handle,
    function: extern "C" fn(usize),
    data: usize,
) -> Status {
    // The caller may hold a lock that the function takes, such as Python's.
    queue(handle)?.submit(Work::blocking(move || function(data)));
    Ok(())
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamAddCallback(
    handle: Handle,
    function: extern "C" fn(Handle, c_int, usize),
    data: usize,
) -> Status {
    queue(handle)?.submit(Work::blocking(move || function(handle, 0, data)));
    Ok(())
}
