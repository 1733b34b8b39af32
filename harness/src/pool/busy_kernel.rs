//! The busy kernel's binary, compiled on first use.

use std::path::PathBuf;
use std::time::Duration;

use sha2::{Digest, Sha256};

use super::connection::PoolConnection;
use super::job::PoolJob;
use crate::artifact::{Artifact, Producer};
use crate::model::{Error, ErrorKind, Kernel, Start};
use crate::subject::locate;
use crate::subject::{self, Launch, Presence, Registry, Spec};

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
    let library = launch.file().and_then(|library| library.canonicalize().ok());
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
    let job = PoolJob {
        launch: launch.clone(),
        start: Start::Fork,
        workers: 1,
        timeout: Duration::from_secs(60),
        trace: false,
    };
    let (connection, identity, traits) = PoolConnection::open(&job)?;
    let kernel = Kernel {
        path: Some("/busy.cu".into()),
        source: Some(source.to_owned()),
        ..Kernel::named("busy")
    };
    connection.submit(0, kernel.clone())?;
    let (_, built) = connection.next_built()?;
    let artifact = Artifact::new(&Producer::new(&launch, identity, traits), &kernel, built?)?;
    artifact.save(&path)?;
    Ok((artifact, path))
}

/// The saved artifact for the device that is here.
pub fn for_device() -> Result<Artifact, Error> {
    Ok(artifact(&format!("sm_{}", crate::gpu::device().map_err(setup)?.capability))?.0)
}
