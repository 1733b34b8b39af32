//! Contexts. One only names its device: all those of a process share their memory and streams.

use std::cell::{Cell, RefCell};
use std::ffi::{c_int, c_uint};
use std::mem::ManuallyDrop;
use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering::SeqCst};

use super::init;
use crate::status::*;

/// Its lowest byte is the ordinal of its device. 0 is no context.
pub type Context = usize;
const PRIMARY: Context = 0x100;

/// One bit for each device whose primary context has been retained.
static ACTIVE: AtomicU32 = AtomicU32::new(0);
static NEXT_CREATED: AtomicUsize = AtomicUsize::new(2 * PRIMARY);

thread_local! {
    static CURRENT: Cell<Context> = const { Cell::new(0) };
    /// The contexts below the current one. Exit handlers use CUDA too, so this is never dropped.
    static PUSHED: ManuallyDrop<RefCell<Vec<Context>>> = const { ManuallyDrop::new(RefCell::new(Vec::new())) };
}

pub fn ordinal_of(context: Context) -> c_int {
    (context % PRIMARY) as c_int
}

/// The ordinal of the current context's device.
pub fn current() -> Result<c_int, Error> {
    init::check()?;
    require(CURRENT.get() != 0, INVALID_CONTEXT)?;
    Ok(ordinal_of(CURRENT.get()))
}

pub fn retain_primary(ordinal: c_int) -> Result<Context, Error> {
    init::device(ordinal)?;
    ACTIVE.fetch_or(1 << ordinal, SeqCst);
    Ok(PRIMARY + ordinal as usize)
}

#[unsafe(no_mangle)]
extern "C" fn cuDevicePrimaryCtxRetain(context: Out<Context>, ordinal: c_int) -> Status {
    give(context, retain_primary(ordinal)?)
}

#[unsafe(no_mangle)]
extern "C" fn cuDevicePrimaryCtxGetState(
    ordinal: c_int,
    flags: Out<c_uint>,
    is_active: Out<c_int>,
) -> Status {
    init::device(ordinal)?;
    give(flags, 0)?;
    give(is_active, (ACTIVE.load(SeqCst) >> ordinal & 1) as c_int)
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxCreate_v2(context: Out<Context>, _flags: c_uint, ordinal: c_int) -> Status {
    init::device(ordinal)?;
    let new = NEXT_CREATED.fetch_add(PRIMARY, SeqCst) + ordinal as usize;
    give(context, new)?;
    cuCtxPushCurrent_v2(new)
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxCreate_v3(
    context: Out<Context>,
    _: usize,
    _: c_int,
    flags: c_uint,
    ordinal: c_int,
) -> Status {
    cuCtxCreate_v2(context, flags, ordinal)
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxCreate_v4(
    context: Out<Context>,
    _: usize,
    flags: c_uint,
    ordinal: c_int,
) -> Status {
    cuCtxCreate_v2(context, flags, ordinal)
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxDestroy_v2(context: Context) -> Status {
    init::check()?;
    if CURRENT.get() == context { cuCtxPopCurrent_v2(None) } else { Ok(()) }
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn cuCtxGetCurrent(context: Out<Context>) -> Status {
    init::check()?;
    give(context, CURRENT.get())
}

#[unsafe(no_mangle)]
pub extern "C" fn cuCtxSetCurrent(context: Context) -> Status {
    init::check()?;
    CURRENT.set(context);
    Ok(())
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxPushCurrent_v2(context: Context) -> Status {
    init::check()?;
    PUSHED.with(|pushed| pushed.borrow_mut().push(CURRENT.replace(context)));
    Ok(())
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxPopCurrent_v2(context: Out<Context>) -> Status {
    current()?;
    let below = PUSHED.with(|pushed| pushed.borrow_mut().pop());
    offer(context, CURRENT.replace(below.unwrap_or_default()));
    Ok(())
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxGetDevice(ordinal: Out<c_int>) -> Status {
    give(ordinal, current()?)
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxGetDevice_v2(ordinal: Out<c_int>, context: Context) -> Status {
    init::check()?;
    give(ordinal, if context == 0 { current()? } else { ordinal_of(context) })
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxGetStreamPriorityRange(least: Out<c_int>, greatest: Out<c_int>) -> Status {
    current()?;
    offer(least, 0);
    offer(greatest, -5);
    Ok(())
}

/// The limits are those of a new context on an H200. Setting one has no effect.
#[unsafe(no_mangle)]
extern "C" fn cuCtxGetLimit(value: Out<usize>, limit: c_int) -> Status {
    current()?;
    match limit {
        0 => give(value, 1024),
        1 => give(value, 8_650_752),
        2 => give(value, 8_388_608),
        4 => give(value, 2048),
        5 => give(value, 64),
        _ => init::refuse_number("cuCtxGetLimit", limit),
    }
}
