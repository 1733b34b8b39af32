//! The busy kernel's binary, compiled on first use, and the guard that runs it in the caller's context.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use sha2::{Digest, Sha256};

use crate::artifact::{Artifact, Producer};
use crate::keeper::{Call, Response, Service};
use crate::link::{Link, error_of};
use crate::model::{Error, ErrorKind, Kernel, Start};
use crate::subject::{self, Launch, Presence, Registry, Spec, locate};

fn setup(why: impl Into<String>) -> Error {
    Error::new(ErrorKind::Setup, why)
}

/// The NVRTC that this machine has, else the newest that forkcheck has installed.
fn compiler(arch: &str) -> Result<Launch, Error> {
    let releases = subject::installed().into_iter().rev().filter(|name| name.starts_with("nvrtc@"));
    for name in std::iter::once("nvrtc".to_owned()).chain(releases) {
        let spec = Spec::parse(&format!("{name},arch={arch}"), &Registry::default());
        match spec.map(|spec| locate(&spec)) {
            Ok(Presence::Found(launch)) => return Ok(launch),
            Err(mistake) if name == "nvrtc" => return Err(mistake.into()),
            _ => {}
        }
    }
    Err(setup("the busy kernel needs NVRTC; `forkcheck run -s nvrtc@12.9.86` installs one"))
}

/// The saved artifact for an architecture such as `sm_90`, and its file in the per-user cache.
pub fn artifact(arch: &str) -> Result<(Artifact, PathBuf), Error> {
    let (launch, source) = (compiler(arch)?, forkcheck_kernels::BUSY);
    let library = launch.library().and_then(|library| library.canonicalize().ok());
    let stamp = library
        .as_ref()
        .and_then(|library| library.metadata().ok())
        .map(|file| (file.len(), file.modified().ok()));
    let key = Sha256::digest(format!("{source} {arch} {library:?} {stamp:?}"));
    let path = subject::home()
        .map_err(setup)?
        .join(format!("kernels/busy-{arch}-{:.16}.fka", format!("{key:x}")));
    if let Ok(cached) = Artifact::open(&path) {
        return Ok((cached, path));
    }
    // In a process of its own, as a compile may initialise the driver.
    let service = Service {
        launch: launch.clone(),
        start: Start::Fork,
        workers: 1,
        timeout: Duration::from_secs(60),
        trace: false,
    };
    let (link, identity, traits) = Link::open(service, Arc::default())?;
    let kernel = Kernel {
        path: Some("/busy.cu".into()),
        source: Some(source.to_owned()),
        ..Kernel::named("busy")
    };
    link.tell(Call::Submit(0, kernel.clone()))?;
    let Response::Built(_, built) = link.ask(Call::Next)? else {
        unreachable!("a job is answered with its result");
    };
    let artifact = Artifact::new(
        &Producer::new(&launch, identity, traits),
        &kernel,
        built.map_err(|failure| error_of(&failure))?,
    )?;
    artifact.save(&path)?;
    Ok((artifact, path))
}

/// The same for the device that is here.
pub fn for_device() -> Result<Artifact, Error> {
    Ok(artifact(&format!("sm_{}", crate::gpu::device().map_err(setup)?.capability))?.0)
}

/// A guard that keeps multiprocessors of the first GPU busy, in this process's primary context.
///
/// Only this form really takes them away: between processes, NVIDIA's GPUs share by time slice.
/// While it lives, loading a module or freeing device memory blocks, so launch each kernel once
/// beforehand. It initialises the driver here, so no child forked afterwards can use the GPU.
#[cfg(feature = "cuda")]
#[must_use = "the multiprocessors are let go when this is dropped"]
pub struct BusyKernel(crate::gpu::hold::Hold);

#[cfg(feature = "cuda")]
impl BusyKernel {
    /// Returns once one block is resident on each of `count` multiprocessors. The kernel ends by
    /// itself after `limit`. The first use compiles it, which needs [`Setup`](crate::Setup) and NVRTC.
    pub fn hold(count: u32, limit: Duration) -> Result<BusyKernel, Error> {
        crate::setup::registry()?;
        let artifact = for_device()?;
        crate::gpu::hold::Hold::start(artifact.binary().unwrap_or_default(), count, limit)
            .map(BusyKernel)
            .map_err(setup)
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

#[cfg(feature = "cuda")]
impl std::fmt::Debug for BusyKernel {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("BusyKernel").field(&self.multiprocessors()).finish()
    }
}

/// The built-in cotenant: its arguments are the artifact's file, the limit in seconds, and the count.
#[cfg(feature = "cuda")]
pub fn serve(arguments: &[std::ffi::OsString]) -> Result<(), crate::subject::Failure> {
    use std::sync::atomic::{AtomicBool, Ordering};
    let [file, seconds, count] = arguments else {
        return Err("the cotenant takes three arguments".into());
    };
    let stop = Arc::<AtomicBool>::default();
    signal_hook::flag::register(signal_hook::consts::SIGTERM, stop.clone())?;
    let (artifact, limit) =
        (Artifact::open(file)?, Duration::from_secs_f64(seconds.to_string_lossy().parse()?));
    let hold = crate::gpu::hold::Hold::start(
        artifact.binary().unwrap_or_default(),
        count.to_string_lossy().parse()?,
        limit,
    )?;
    let held = hold.multiprocessors();
    println!("resident on {} multiprocessors: {held:?}\nREADY", held.len());
    while !stop.load(Ordering::Relaxed) {
        if !hold.is_running() {
            return Err("the busy kernel has ended; `--limit` gives it longer".into());
        }
        std::thread::sleep(Duration::from_millis(10));
    }
    Ok(())
}
