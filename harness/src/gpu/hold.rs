//! The busy kernel, resident on some multiprocessors of this process's own context.
#![allow(unsafe_code)]

use std::collections::BTreeSet;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use cudarc::driver::sys::{self, CUdevice_attribute as Attribute};

use super::Share;
use super::driver::{Function, attribute, cuda, note_drop};

const RESIDENT_WITHIN: Duration = Duration::from_secs(20);

/// Dropping it stops the kernel, and waits for that.
pub struct Hold {
    kernel: Function,
    stream: sys::CUstream,
    /// Mapped host memory, as `busy.cu` describes it.
    board: *mut AtomicU32,
    count: usize,
}

impl Hold {
    /// Returns once every block has reported from a multiprocessor of its own.
    pub fn start(image: &[u8], count: u32, limit: Duration) -> Result<Hold, String> {
        let kernel = Function::load(image, "busy")?;
        Share::Count(count).of(attribute(Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?)?;
        // With all of a multiprocessor's shared memory, no two blocks fit on one.
        let shared = attribute(Attribute::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)?;
        let (mut host, mut mapped, bytes) = (null_mut(), 0, 4 * (1 + count as usize));
        // SAFETY: `host` is a live pointer, and then points to that many bytes.
        unsafe {
            cuda!(cuMemHostAlloc(&mut host, bytes, sys::CU_MEMHOSTALLOC_DEVICEMAP))?;
            host.cast::<u8>().write_bytes(0, bytes);
        }
        let mut hold =
            Hold { kernel, stream: null_mut(), board: host.cast(), count: count as usize };
        // SAFETY: both take pointers to live variables, and `host` is mapped.
        unsafe {
            cuda!(cuMemHostGetDevicePointer_v2(&mut mapped, host, 0))?;
            cuda!(cuStreamCreate(
                &mut hold.stream,
                sys::CUstream_flags::CU_STREAM_NON_BLOCKING as u32
            ))?;
        }
        let limit = u64::try_from(limit.as_nanos()).unwrap_or(u64::MAX);
        hold.kernel.launch((count, 1024, shared), hold.stream, &mut [mapped, limit])?;
        let began = Instant::now();
        while hold.multiprocessors().len() < hold.count
            && began.elapsed() < RESIDENT_WITHIN
            && hold.is_running()
        {
            std::thread::sleep(Duration::from_millis(1));
        }
        match hold.multiprocessors().len() {
            held if held == hold.count => Ok(hold),
            held => Err(format!("the busy kernel got {held} of {count} multiprocessors")),
        }
    }

    fn board(&self) -> &[AtomicU32] {
        // SAFETY: the memory lives until `drop`, and the device writes only whole words of it.
        unsafe { std::slice::from_raw_parts(self.board, 1 + self.count) }
    }

    /// The ids that the blocks have reported.
    pub fn multiprocessors(&self) -> BTreeSet<u32> {
        self.board()[1..]
            .iter()
            .filter_map(|word| word.load(Ordering::Acquire).checked_sub(1))
            .collect()
    }

    /// False once it has reached its time limit.
    pub fn is_running(&self) -> bool {
        // SAFETY: the stream lives until `drop`.
        unsafe { sys::cuStreamQuery(self.stream) == sys::CUresult::CUDA_ERROR_NOT_READY }
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        // In a forked child this fails, and the board is not mapped there.
        if let Err(error) = self.kernel.enter() {
            return note_drop(Err(error));
        }
        self.board()[0].store(1, Ordering::Release);
        // SAFETY: both were made by `start`, and the kernel has ended before its board is freed.
        unsafe {
            if !self.stream.is_null() {
                note_drop(cuda!(cuStreamSynchronize(self.stream)));
                note_drop(cuda!(cuStreamDestroy_v2(self.stream)));
            }
            note_drop(cuda!(cuMemFreeHost(self.board.cast())));
        }
    }
}
