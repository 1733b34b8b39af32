//! Kernels that a pool's parent holds, and that its user calls.

use std::sync::Arc;

use serde_json::Value;

use super::connection::PoolConnection;
use super::job::{KernelCall, KernelNews};
use crate::artifact::{Artifact, Producer};
use crate::model::{Error, ErrorKind, Kernel};
use crate::protocol::Handle;
use crate::targets::agents::SwapProgress;

/// A kernel in the parent, which is dropped there with this.
struct Remote {
    connection: Arc<PoolConnection>,
    handle: Handle,
}

fn value_of(result: Option<String>) -> Result<Option<Value>, Error> {
    let value = result.map(|result| serde_json::from_str(&result)).transpose();
    value.map_err(|error| {
        Error::new(ErrorKind::Compiler, format!("the result is not strict JSON: {error}"))
    })
}

impl Drop for Remote {
    fn drop(&mut self) {
        // If the pool is gone, so is the kernel.
        let _ = self.connection.forget(self.handle);
    }
}

impl std::fmt::Debug for Remote {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "kernel {}", self.handle)
    }
}

/// A saved artifact that is ready to call. [`Pool::load`](crate::Pool::load) makes one.
#[derive(Debug)]
pub struct Loaded {
    remote: Remote,
    rebuilt: Option<String>,
    warnings: Vec<String>,
}

impl Loaded {
    pub(super) fn open(
        connection: &Arc<PoolConnection>,
        producer: &Producer,
        artifact: &Artifact,
    ) -> Result<Loaded, Error> {
        let rebuilt = artifact.mismatch(producer);
        let handle = connection
            .on_kernel(KernelCall::Load(Box::new(artifact.into()), rebuilt.is_none()))?
            .handle;
        let warnings = rebuilt.iter().filter_map(|_| artifact.missing_options(producer)).collect();
        Ok(Loaded { remote: Remote { connection: connection.clone(), handle }, rebuilt, warnings })
    }

    /// Runs it. `None` means that the subject does not run kernels.
    pub fn call(&self) -> Result<Option<Value>, Error> {
        value_of(self.remote.connection.on_kernel(KernelCall::Run(self.remote.handle))?.result)
    }

    /// Why the kernel was compiled from its recipe, or `None` if its binary was used.
    pub fn rebuilt(&self) -> Option<&str> {
        self.rebuilt.as_deref()
    }

    /// What a rebuild had to assume, such as options that the recipe lacks.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }
}

/// A kernel that moves to better tiers as they are ready. [`Pool::hot_swap`](crate::Pool::hot_swap)
/// makes one.
#[derive(Debug)]
pub struct HotSwap {
    remote: Remote,
    progress: SwapProgress,
    failures: Vec<(usize, Error)>,
}

/// What a [`HotSwap`] had done by its last call or wait.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counters {
    /// Compiles that were begun, the first tier's included.
    pub started: u64,
    /// Compiles that ended, well or badly. One that was dropped unfinished is not among them.
    pub finished: u64,
    /// Calls on each tier.
    pub calls: Vec<u64>,
}

impl HotSwap {
    pub(super) fn open(connection: &Arc<PoolConnection>, kernel: Kernel) -> Result<HotSwap, Error> {
        let KernelNews { handle, progress, failures, .. } =
            connection.on_kernel(KernelCall::OpenSwap(Box::new(kernel)))?;
        let failures = failures.into_iter().map(|(tier, failure)| (tier, failure.into())).collect();
        Ok(HotSwap {
            remote: Remote { connection: connection.clone(), handle },
            progress,
            failures,
        })
    }

    fn ask(&mut self, call: KernelCall) -> Result<Option<String>, Error> {
        let news = self.remote.connection.on_kernel(call)?;
        self.progress = news.progress;
        self.failures
            .extend(news.failures.into_iter().map(|(tier, failure)| (tier, failure.into())));
        Ok(news.result)
    }

    /// Takes the best tier that is ready, drops those below it, finished or not, and runs it.
    ///
    /// It never waits for a compile, and never goes back to a lower tier. `None` means that the
    /// subject does not run this tier.
    pub fn call(&mut self) -> Result<Option<Value>, Error> {
        value_of(self.ask(KernelCall::Run(self.remote.handle))?)
    }

    /// Waits until one more tier has compiled or failed. Returns false at once if none is pending.
    pub fn wait(&mut self) -> Result<bool, Error> {
        let pending = self.progress.pending > 0;
        self.ask(KernelCall::Wait(self.remote.handle)).map(|_| pending)
    }

    /// The tier of the last call, as an index into [`Pool::tiers`](crate::Pool::tiers).
    pub fn tier(&self) -> usize {
        self.progress.tier
    }

    /// The counters of the kernel's calls and compiles.
    pub fn counters(&self) -> Counters {
        let SwapProgress { started, finished, calls, .. } = self.progress.clone();
        Counters { started, finished, calls }
    }

    /// The tiers that failed to compile or to load. Each left the current tier in place.
    pub fn failures(&self) -> &[(usize, Error)] {
        &self.failures
    }
}
