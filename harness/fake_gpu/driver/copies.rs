//! Copies and fills. Small ones are always made. Large ones into a device are made only up to a limit,
//! so that a large model takes little real memory; one that is left out counts as a launch.

use std::ffi::c_uint;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::memory::{self, Allocation, MEMORY};
use super::queue::{Work, lock};
use super::streams::{self, Handle};
use crate::status::*;
use crate::{libc, notes};

pub const SMALL: usize = 1 << 20;
const LIMIT: usize = 512 << 20;
const DEFAULT_STREAM: Handle = 0;

/// The allocation that holds a range. `None` for the program's ordinary memory.
pub fn check_range(address: usize, size: usize) -> Result<Option<Allocation>, Error> {
    let found = memory::find(address);
    let fits = found.is_none_or(|it| !it.is_on_device() || size <= it.start + it.size - address);
    require(fits && (address != 0 || size == 0), INVALID_VALUE)?;
    Ok(found)
}

/// Sets a range of a device's memory to zero, and frees its whole pages.
pub fn clear(address: usize, size: usize) {
    let (page, end) = (libc::getpagesize() as usize, address + size);
    let first = address.next_multiple_of(page).min(end);
    let last = (end / page * page).max(first);
    // SAFETY: the range is within a private, anonymous mapping of ours.
    unsafe {
        (address as *mut u8).write_bytes(0, first - address);
        libc::madvise(first, last - first, libc::MADV_DONTNEED);
        (last as *mut u8).write_bytes(0, end - last);
    }
}

/// Whether a range is to be written. If not, it is cleared.
fn has_room(address: usize, size: usize) -> bool {
    let mut memory = lock(&MEMORY);
    let all = memory.written;
    let Some(target) = memory.at(address).filter(|it| it.is_on_device()) else { return true };
    let added = size.min(target.size - target.written);
    if size > SMALL && added > 0 && all + added > LIMIT {
        drop(memory);
        notes::launch();
        clear(address, size);
        return false;
    }
    target.written += added;
    memory.written += added;
    true
}

/// For ranges that have been checked.
pub fn copy(to: usize, from: usize, size: usize) {
    let [target, source] = [to, from].map(|it| memory::find(it).filter(Allocation::is_on_device));
    if target.is_some() && source.is_some_and(|it| it.written == 0) {
        clear(to, size);
    } else if size > 0 && has_room(to, size) {
        // SAFETY: the program has named both ranges.
        unsafe { std::ptr::copy(from as *const u8, to as *mut u8, size) };
    }
}

/// For a range that has been checked.
pub fn bytes_at(address: usize, size: usize) -> Vec<u8> {
    let mut bytes = vec![0; size];
    copy(bytes.as_mut_ptr() as usize, address, size);
    bytes
}

/// A loop that waits for a kernel to set a flag, as the generation of text does, would never end. So
/// after many made-up flags, a few are given the other value.
fn is_time_to_invert_flags() -> bool {
    const PLAIN: usize = 256;
    const INVERTED: usize = 16;
    static FLAGS: AtomicUsize = AtomicUsize::new(0);
    FLAGS.fetch_add(1, Ordering::Relaxed) % (PLAIN + INVERTED) >= PLAIN
}

#[unsafe(no_mangle)]
pub extern "C" fn cuMemcpyAsync(to: usize, from: usize, size: usize, stream: Handle) -> Status {
    let queue = streams::queue(stream)?;
    let (target, source) = (check_range(to, size)?, check_range(from, size)?);
    let is_read = source.is_some_and(|it| it.kind != memory::Kind::Pinned)
        && !target.is_some_and(|it| it.is_on_device());
    let is_asserted = is_read && notes::read();
    let is_made_up_flag = is_read && size == 1 && notes::has_launched();
    let inverts = is_made_up_flag && is_time_to_invert_flags();
    let transfer = move || {
        copy(to, from, size);
        if is_made_up_flag && (is_asserted || inverts) {
            // SAFETY: the byte has just been written.
            unsafe { *(to as *mut u8) = u8::from(is_asserted || *(to as *const u8) == 0) };
        }
    };
    // The program may use its ordinary memory as soon as the call returns.
    if target.is_none() {
        queue.mark_for_host()?.wait();
        transfer();
    } else if source.is_none() && !queue.is_idle() {
        let bytes = bytes_at(from, size);
        queue.submit(Work::quick(move || copy(to, bytes.as_ptr() as usize, size)));
    } else {
        queue.submit(Work::quick(transfer));
    }
    Ok(())
}

#[unsafe(no_mangle)]
pub extern "C" fn cuMemcpy(to: usize, from: usize, size: usize) -> Status {
    streams::queue(DEFAULT_STREAM)?.mark_for_host()?.wait();
    cuMemcpyAsync(to, from, size, DEFAULT_STREAM)
}

fn fill<T: Copy + Default + PartialEq + Send + Sync + 'static>(
    address: usize,
    value: T,
    count: usize,
    stream: Handle,
) -> Status {
    let (queue, size) = (streams::queue(stream)?, count.saturating_mul(size_of::<T>()));
    if size == 0 {
        return Ok(());
    }
    let is_on_device = check_range(address, size)?.ok_or(INVALID_VALUE)?.is_on_device();
    queue.submit(Work::quick(move || {
        if is_on_device && value == T::default() {
            clear(address, size);
        } else if has_room(address, size) {
            // SAFETY: the range is within an allocation.
            (0..count)
                .for_each(|index| unsafe { (address as *mut T).add(index).write_unaligned(value) });
        }
    }));
    Ok(())
}

/// The runtime passes the byte as an `int`.
#[unsafe(no_mangle)]
extern "C" fn cuMemsetD8Async(
    address: usize,
    byte: c_uint,
    count: usize,
    stream: Handle,
) -> Status {
    fill(address, byte as u8, count, stream)
}

#[unsafe(no_mangle)]
extern "C" fn cuMemsetD8_v2(address: usize, byte: c_uint, count: usize) -> Status {
    fill(address, byte as u8, count, DEFAULT_STREAM)
}

#[unsafe(no_mangle)]
extern "C" fn cuMemsetD32Async(address: usize, value: u32, count: usize, stream: Handle) -> Status {
    fill(address, value, count, stream)
}

#[unsafe(no_mangle)]
extern "C" fn cuMemsetD32_v2(address: usize, value: u32, count: usize) -> Status {
    fill(address, value, count, DEFAULT_STREAM)
}
