//! Maps a library for reading, and survives it being cut short meanwhile.

use std::ffi::{c_int, c_void};
use std::fs::File;
use std::path::Path;
use std::sync::Once;

use memmap2::Mmap;
use nix::libc;
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction};

pub fn map(path: &Path) -> Option<Mmap> {
    static HANDLER: Once = Once::new();
    HANDLER.call_once(|| {
        let action =
            SigAction::new(SigHandler::SigAction(read_zeros), SaFlags::empty(), SigSet::empty());
        // SAFETY: the handler makes only system calls.
        let _ = unsafe { sigaction(Signal::SIGBUS, &action) };
    });
    // SAFETY: a change to the file can alter the bytes, and each reader of them checks its bounds.
    unsafe { Mmap::map(&File::open(path).ok()?) }.ok()
}

/// Puts a page of zeros where a mapped file has ended. Any other SIGBUS ends the process.
extern "C" fn read_zeros(signal: c_int, info: *mut libc::siginfo_t, _: *mut c_void) {
    // SAFETY: the kernel passes a valid `info`, and the page that is replaced could not be read.
    unsafe {
        let size = libc::getauxval(libc::AT_PAGESZ) as usize;
        let page = (*info).si_addr().map_addr(|address| address & !(size - 1));
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED;
        let is_mended = (*info).si_code == libc::BUS_ADRERR
            && libc::mmap(page, size, libc::PROT_READ, flags, -1, 0) == page;
        if !is_mended {
            libc::signal(signal, libc::SIG_DFL);
            libc::raise(signal);
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_file_that_is_cut_short_reads_as_zeros() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, [1; 10_000]).unwrap();
        let mapped = super::map(file.path()).unwrap();
        file.as_file().set_len(0).unwrap();
        assert_eq!(std::hint::black_box(&mapped)[9_000], 0);
    }
}
