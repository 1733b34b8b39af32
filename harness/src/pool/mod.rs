//! The library's pool of compile workers.

pub mod busy_kernel;
mod callable;
mod connection;
pub mod job;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use crate::artifact::{Artifact, Producer};
use crate::model::{Error, ErrorKind, Kernel, Start};
use crate::runner::{Notes, ProgressListener, Settings, Slot};
use crate::subject::Spec;
use crate::targets::{Prepared, Readiness, Required};
use connection::PoolConnection;
use job::PoolJob;

pub use callable::{Counters, HotSwap, Loaded};

const WORKER_LIMIT: usize = 256;
const TIMEOUT_LIMIT: Duration = Duration::from_secs(30 * 24 * 3600);

/// Persistent processes that compile kernels for one subject.
///
/// The compiler is never loaded into your process. It lives in a *parent*, which starts the
/// workers and holds the kernels that you call, under a keeper that diagnoses whichever of them
/// dies or hangs. They all end when the pool and its kernels are dropped, or your process is killed.
///
/// ```no_run
/// use forkcheck::{Kernel, Pool, Setup};
///
/// fn main() -> Result<(), forkcheck::Error> {
///     Setup::new().init();
///     let mut pool = Pool::builder("nvrtc").workers(2).open()?;
///     for block in [64, 128] {
///         pool.submit(Kernel::from_file("scale.cu")?.with_constant("BLOCK", block));
///     }
///     while let Some((job, result)) = pool.next_result() {
///         result?.save(format!("scale-{job}.fka"))?;
///     }
///     Ok(())
/// }
/// ```
pub struct Pool {
    connection: Arc<PoolConnection>,
    producer: Producer,
    tiers: Vec<String>,
    submitted: u64,
    /// The jobs whose results have not been taken, and the error of any that could not be sent.
    outstanding: BTreeMap<u64, Kernel>,
    unsent: BTreeMap<u64, Error>,
}

/// The settings of a [`Pool`].
#[derive(Clone, Debug)]
#[must_use]
pub struct PoolBuilder {
    subject: String,
    workers: usize,
    start: Start,
    timeout: Duration,
}

impl PoolBuilder {
    /// How many workers there are, from 1 to 256. The default is the number of cores.
    pub fn workers(self, workers: usize) -> Self {
        PoolBuilder { workers, ..self }
    }

    /// How the parent starts them. The default is [`Start::Spawn`].
    pub fn start(self, start: Start) -> Self {
        PoolBuilder { start, ..self }
    }

    /// The bound on each job and each call. The default is 5 minutes.
    pub fn timeout(self, timeout: Duration) -> Self {
        PoolBuilder { timeout: timeout.min(TIMEOUT_LIMIT), ..self }
    }

    /// Loads the subject and starts the workers. A release that is not here yet is installed.
    pub fn open(self) -> Result<Pool, Error> {
        let registry = crate::subject::Registry::installed()?;
        self.open_with(Spec::parse(&self.subject, registry)?, &Notes)
    }

    pub(crate) fn open_with(
        &self,
        spec: Spec,

        progress: &dyn ProgressListener,
    ) -> Result<Pool, Error> {
        let PoolBuilder { workers, start, timeout, .. } = *self;
        if !(1..=WORKER_LIMIT).contains(&workers) {
            return Err(Error::new(
                ErrorKind::Input,
                format!("a pool has 1 to {WORKER_LIMIT} workers"),
            ));
        }
        let (subject, settings) = (Prepared::new(spec, &Required::default()), Settings::default());
        let launch = match subject.prepare(&mut Slot::new(&settings), progress) {
            Readiness::Ready(launch) => launch,
            Readiness::Absent(why) => return Err(Error::new(ErrorKind::Setup, why)),
            Readiness::Failed(error) => return Err(Error::new(ErrorKind::Setup, error.why())),
        };
        let job =
            PoolJob { launch: launch.clone(), start, workers, timeout, trace: settings.trace };
        let (connection, identity, traits) = PoolConnection::open(&job)?;
        let (tiers, outstanding, unsent) = (traits.tiers.clone(), BTreeMap::new(), BTreeMap::new());
        let producer = Producer::new(launch, identity, traits);
        Ok(Pool {
            connection: Arc::new(connection),
            producer,
            tiers,
            submitted: 0,
            outstanding,
            unsent,
        })
    }
}

impl Pool {
    /// Begins a pool for a subject, written as for `forkcheck run -s`.
    pub fn builder(subject: impl Into<String>) -> PoolBuilder {
        let workers = crate::sys::cores().min(WORKER_LIMIT);
        PoolBuilder {
            subject: subject.into(),
            workers,
            start: Start::Spawn,
            timeout: Duration::from_secs(300),
        }
    }

    /// Queues a compile, and returns its number. Jobs are numbered from 0.
    pub fn submit(&mut self, kernel: Kernel) -> u64 {
        let job = self.submitted;
        self.submitted += 1;
        match self.connection.submit(job, kernel.clone()) {
            Ok(()) => drop(self.outstanding.insert(job, kernel)),
            Err(error) => drop(self.unsent.insert(job, error)),
        }
        job
    }

    /// Waits for the next job to end. Each job comes back exactly once; then there is `None`.
    ///
    /// A worker that dies, or hangs, fails its own job with a diagnosis and is replaced.
    pub fn next_result(&mut self) -> Option<(u64, Result<Artifact, Error>)> {
        if let Some((job, error)) = self.unsent.pop_first() {
            return Some((job, Err(error)));
        }
        let oldest = *self.outstanding.keys().next()?;
        let (job, built) = match self.connection.next_built() {
            Ok((job, built)) => (job, built.map_err(Error::from)),
            Err(error) => (oldest, Err(error)),
        };
        let kernel = self.outstanding.remove(&job)?;
        Some((job, built.and_then(|binary| Artifact::new(&self.producer, &kernel, binary))))
    }

    /// Makes an artifact ready to call: from its binary if the compiler and the target match, else
    /// by compiling its recipe now. Only load what you trust: see [`Artifact`].
    pub fn load(&self, artifact: &Artifact) -> Result<Loaded, Error> {
        Loaded::open(&self.connection, &self.producer, artifact)
    }

    /// Compiles a kernel's first tier now, and its better ones in the background.
    pub fn hot_swap(&self, kernel: Kernel) -> Result<HotSwap, Error> {
        HotSwap::open(&self.connection, kernel)
    }

    /// The names of the subject's tiers, from the first to the best.
    pub fn tiers(&self) -> &[String] {
        &self.tiers
    }
}

impl std::fmt::Debug for Pool {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Pool").field("outstanding", &self.outstanding.len()).finish_non_exhaustive()
    }
}
