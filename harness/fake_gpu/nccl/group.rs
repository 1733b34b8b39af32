//! The calls between `ncclGroupStart` and `ncclGroupEnd`, which take effect together.

use std::cell::{Cell, RefCell};
use std::sync::Arc;

use super::errors::INVALID_USAGE;
use crate::driver::queue::{Queue, Work};
use crate::status::*;

pub enum Call {
    /// Waits for the other ranks, some of which this thread may have in the same group.
    Connect(Box<dyn FnOnce() -> Status + Send>),
    Send(Arc<Queue>, Work),
    Other(Arc<Queue>, Work),
}

thread_local! {
    static DEPTH: Cell<u32> = const { Cell::new(0) };
    static CALLS: RefCell<Vec<Call>> = const { RefCell::new(Vec::new()) };
}

pub fn add(call: Call) -> Status {
    ncclGroupStart()?;
    CALLS.with_borrow_mut(|calls| calls.push(call));
    ncclGroupEnd()
}

#[unsafe(no_mangle)]
pub extern "C" fn ncclGroupStart() -> Status {
    DEPTH.set(DEPTH.get() + 1);
    Ok(())
}

#[unsafe(no_mangle)]
pub extern "C" fn ncclGroupEnd() -> Status {
    DEPTH.set(DEPTH.get().checked_sub(1).ok_or(INVALID_USAGE)?);
    if DEPTH.get() > 0 {
        return Ok(());
    }
    let (mut calls, mut connects) = (CALLS.take(), Vec::new());
    // Ranks that each receive and then send must not wait for one another.
    calls.sort_by_key(|call| !matches!(call, Call::Send(..)));
    for call in calls {
        match call {
            Call::Connect(connect) => connects.push(connect),
            Call::Send(queue, work) | Call::Other(queue, work) => queue.submit(work),
        }
    }
    let last = connects.pop();
    let others = Vec::from_iter(connects.into_iter().map(std::thread::spawn));
    last.map_or(Ok(()), |connect| connect())?;
    others.into_iter().try_for_each(|thread| thread.join().expect("a panic aborts"))
}
