//! The guard that runs the busy kernel in the caller's context.

use std::time::Duration;

use crate::model::{Error, ErrorKind};
use crate::pool::busy_kernel::for_device;

/// A guard that keeps multiprocessors of the first GPU busy, in this process's primary context.
///
/// Only this form really takes them away: between processes, NVIDIA's GPUs share by time slice.
/// While it lives, loading a module or freeing device memory blocks, so launch each kernel once
/// beforehand. It initialises the driver here, so no child forked afterwards can use the GPU.
#[must_use = "the multiprocessors are let go when this is dropped"]
pub struct BusyKernel(crate::gpu::hold::Hold);

impl BusyKernel {
    /// Returns once one block is resident on each of `count` multiprocessors. The kernel ends by
    /// itself after `limit`. The first use compiles it, which needs [`Setup`](crate::Setup) and NVRTC.
    pub fn hold(count: u32, limit: Duration) -> Result<BusyKernel, Error> {
        crate::subject::Registry::installed()?;
        let artifact = for_device()?;
        crate::gpu::hold::Hold::start(artifact.binary().unwrap_or_default(), count, limit)
            .map(BusyKernel)
            .map_err(|why| Error::new(ErrorKind::Setup, why))
    }

    /// The ids of the multiprocessors that it holds.
    pub fn multiprocessors(&self) -> Vec<u32> {
        self.0.multiprocessors().into_iter().collect()
    }

    /// False once it has reached its time limit.
    pub fn is_running(&self) -> bool {
        self.0.is_running()
    }
}

impl std::fmt::Debug for BusyKernel {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("BusyKernel").field(&self.multiprocessors()).finish()
    }
}
