//! Events.

use std::collections::BTreeMap;
use std::ffi::c_uint;
use std::sync::Mutex;

use super::queue::{Mark, SharedCapture, Work, lock};
use super::{context, init, memory, streams};
use crate::notes;
use crate::status::*;

/// The time between any two events. With equal times a tuner always picks its first configuration,
/// and with long ones it repeats each only a few times.
const MILLISECONDS: f32 = 50.0;

#[derive(Clone, Default)]
struct Event {
    mark: Option<Mark>,
    /// The capture that its stream was in. A stream that waits for the event joins it.
    capture: Option<SharedCapture>,
}

static EVENTS: Mutex<BTreeMap<usize, Event>> = Mutex::new(BTreeMap::new());

fn event(handle: usize) -> Result<Event, Error> {
    init::check()?;
    lock(&EVENTS).get(&handle).cloned().ok_or(INVALID_HANDLE)
}

#[unsafe(no_mangle)]
pub extern "C" fn cuEventCreate(handle: Out<usize>, _flags: c_uint) -> Status {
    context::current()?;
    let new = streams::new_handle();
    lock(&EVENTS).insert(new, Event::default());
    give(handle, new)
}

#[unsafe(no_mangle)]
extern "C" fn cuEventDestroy_v2(handle: usize) -> Status {
    init::check()?;
    lock(&EVENTS).remove(&handle).map(drop).ok_or(INVALID_HANDLE)
}

#[unsafe(no_mangle)]
extern "C" fn cuEventRecord(handle: usize, stream: streams::Handle) -> Status {
    let queue = streams::queue(stream)?;
    let recorded = Event { mark: Some(queue.mark()), capture: queue.capture() };
    *lock(&EVENTS).get_mut(&handle).ok_or(INVALID_HANDLE)? = recorded;
    Ok(())
}

#[unsafe(no_mangle)]
pub extern "C" fn cuEventQuery(handle: usize) -> Status {
    require(event(handle)?.mark.is_none_or(|mark| mark.is_reached()), NOT_READY)
}

#[unsafe(no_mangle)]
extern "C" fn cuEventSynchronize(handle: usize) -> Status {
    event(handle)?.mark.inspect(Mark::wait);
    memory::note_wait();
    Ok(())
}

#[unsafe(no_mangle)]
extern "C" fn cuEventElapsedTime(time: Out<f32>, start: usize, end: usize) -> Status {
    for handle in [start, end] {
        require(event(handle)?.mark.ok_or(INVALID_HANDLE)?.is_reached(), NOT_READY)?;
    }
    notes::launch();
    notes::read();
    give(time, MILLISECONDS)
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamWaitEvent(stream: streams::Handle, handle: usize) -> Status {
    let (queue, Event { mark, capture }) = (streams::queue(stream)?, event(handle)?);
    if let Some(capture) = capture.filter(|capture| !lock(capture).has_ended) {
        queue.join(capture);
    } else if let Some(mark) = mark.filter(|mark| !mark.is_reached()) {
        queue.submit(Work::blocking(move || mark.wait()));
    }
    Ok(())
}
