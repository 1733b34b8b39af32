//! The built-in cotenant: a process that keeps multiprocessors busy until it gets SIGTERM.

use std::time::Duration;

use crate::artifact::Artifact;
use crate::sys::interrupt;

/// The arguments are the artifact's file, the limit in seconds, and the count.
pub fn serve(arguments: &[std::ffi::OsString]) -> Result<(), crate::subject::Failure> {
    let [file, seconds, count] = arguments else {
        return Err("the cotenant takes three arguments".into());
    };
    interrupt::listen(&[nix::libc::SIGTERM])?;
    let (artifact, limit) =
        (Artifact::open(file)?, Duration::from_secs_f64(seconds.to_string_lossy().parse()?));
    let hold = crate::gpu::hold::Hold::start(
        artifact.binary().unwrap_or_default(),
        count.to_string_lossy().parse()?,
        limit,
    )?;
    let held = hold.multiprocessors();
    println!("resident on {} multiprocessors: {held:?}\nREADY", held.len());
    while !interrupt::is_raised() {
        if !hold.is_running() {
            return Err("the busy kernel has ended; `--limit` gives it longer".into());
        }
        std::thread::sleep(Duration::from_millis(10));
    }
    Ok(())
}
