//! Runs a short probe, and takes what it prints.

use std::io::{Read, Seek};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

const PATIENCE: Duration = Duration::from_secs(20);

pub fn output_of(command: &mut Command) -> std::io::Result<String> {
    // A file cannot fill up as a pipe does, nor be held open by what a wrapper leaves running.
    let mut file =
        std::fs::File::from(rustix::fs::memfd_create("probe", rustix::fs::MemfdFlags::CLOEXEC)?);
    let mut child =
        command.stdin(Stdio::null()).stderr(Stdio::null()).stdout(file.try_clone()?).spawn()?;
    let began = Instant::now();
    // An error means that SIGCHLD is ignored here and the child is gone.
    while matches!(child.try_wait(), Ok(None)) {
        if began.elapsed() > PATIENCE {
            child.kill()?;
            child.wait()?;
            return Err(std::io::ErrorKind::TimedOut.into());
        }
        std::thread::sleep(Duration::from_millis(1));
    }
    let mut bytes = Vec::new();
    file.rewind()?;
    file.take(1 << 20).read_to_end(&mut bytes)?;
    Ok(crate::text::from_bytes(&bytes))
}
