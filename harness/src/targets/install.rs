//! Installs a release on first use: whole or not at all, and once however many runs race.

use std::fs::{self, File, TryLockError};
use std::time::{Duration, Instant};

use super::install_job::{INSTALL_LIMIT, InstallJob};
use crate::protocol::SetupError;
use crate::runner::{ProgressListener, Slot};
use crate::subject::Release;
use crate::sys::interrupt;
use crate::text;

pub fn install(
    release: &Release,
    slot: &mut Slot,
    progress: &dyn ProgressListener,
) -> Result<(), SetupError> {
    attempt(release, slot, progress).map_err(|setup_error| match setup_error {
        SetupError::Broken(why, _) => {
            SetupError::Broken(format!("cannot install {}: {why}", release.name), None)
        }
        interrupted => interrupted,
    })
}

fn attempt(
    release: &Release,
    slot: &mut Slot,
    progress: &dyn ProgressListener,
) -> Result<(), SetupError> {
    let name = release.folder.file_name().unwrap_or_default().to_string_lossy();
    let releases = release.folder.parent().unwrap_or(&release.folder);
    let lock = crate::subject::lock_file(&release.folder).map_err(|error| {
        let why = format!("{}: {error}; FORKCHECK_HOME names another folder", releases.display());
        SetupError::Broken(why, None)
    })?;
    await_lock(&lock, release, progress)?;
    if release.is_installed() {
        return Ok(());
    }
    // Under the lock, these can only be what a power cut or a killed keeper left.
    let prefix = format!(".{name}.staging-");
    for entry in releases.read_dir()?.flatten() {
        if entry.file_name().to_string_lossy().starts_with(&prefix) {
            let _ = fs::remove_dir_all(entry.path());
        }
    }
    let staging = releases.join(format!("{prefix}{}", std::process::id()));
    let built = staging.join("environment");
    let recipes = release.recipes(&built).map_err(|why| SetupError::Broken(why, None))?;
    progress.note(&format!("installing {} into {}", release.name, release.folder.display()));
    let job = InstallJob { release: release.clone(), staging, built, recipes };
    let began = Instant::now();
    slot.run(&job, |line| progress.detail(&line))?;
    progress.note(&format!("installed {} in {}", release.name, text::duration(began.elapsed())));
    Ok(())
}

/// Polls, as a blocking lock could not be interrupted.
fn await_lock(
    lock: &File,
    release: &Release,
    progress: &dyn ProgressListener,
) -> Result<(), SetupError> {
    let (began, mut told) = (Instant::now(), false);
    while began.elapsed() < INSTALL_LIMIT {
        match lock.try_lock() {
            Ok(()) => return Ok(()),
            Err(TryLockError::Error(error)) => return Err(error.into()),
            Err(TryLockError::WouldBlock) if interrupt::is_raised() => {
                return Err(SetupError::Interrupted);
            }
            Err(TryLockError::WouldBlock) => std::thread::sleep(Duration::from_millis(50)),
        }
        if !std::mem::replace(&mut told, true) {
            progress.note(&format!("waiting for another run that is installing {}", release.name));
        }
    }
    let why = format!("another run has been installing it for {}", text::duration(INSTALL_LIMIT));
    Err(SetupError::Broken(why, None))
}
