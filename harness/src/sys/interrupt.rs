//! The process's one record of a signal that asks it to stop. Until [`listen`] is called, nothing
//! raises it, and such a signal ends the process.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock, OnceLock};

static RAISED: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);
static READABLE: OnceLock<UnixStream> = OnceLock::new();

/// From now on, each of these signals raises the interrupt for good.
pub fn listen(signals: &[i32]) -> io::Result<()> {
    let (readable, alert) = UnixStream::pair()?;
    if READABLE.set(readable).is_ok() {
        for &signal in signals {
            signal_hook::flag::register(signal, RAISED.clone())?;
            signal_hook::low_level::pipe::register(signal, alert.try_clone()?)?;
        }
    }
    Ok(())
}

pub fn is_raised() -> bool {
    RAISED.load(Ordering::Relaxed)
}

/// Readable once the interrupt is raised. It is never drained, so it wakes every thread.
pub fn descriptor() -> Option<BorrowedFd<'static>> {
    READABLE.get().map(AsFd::as_fd)
}
