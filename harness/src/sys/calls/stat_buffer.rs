//! Where a call of the `stat` family puts its answer.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;

use nix::libc;
use nix::unistd::Pid;

use crate::sys::proc;

/// The address of a `struct stat` or of a `struct statx`.
#[derive(Clone, Copy)]
pub enum StatBuffer {
    Stat(u64),
    Statx(u64),
}

/// Writes one of the kernel's structures, with these fields and zeros in all others.
fn write<T>(tid: Pid, address: u64, set_fields: impl FnOnce(&mut T)) -> Option<()> {
    let mut value = std::mem::MaybeUninit::<T>::zeroed();
    // SAFETY: both structures hold only numbers, so zeros are valid, and every byte is initialised.
    let bytes = unsafe {
        set_fields(value.assume_init_mut());
        std::slice::from_raw_parts(value.as_ptr().cast::<u8>(), size_of::<T>())
    };
    proc::write_memory(tid, address, bytes)
}

impl StatBuffer {
    /// Answers for a file with these facts, but of another size.
    pub fn fill(self, tid: Pid, facts: &Metadata, size: u64) -> Option<()> {
        match self {
            StatBuffer::Stat(address) => write(tid, address, |it: &mut libc::stat| {
                (it.st_dev, it.st_ino, it.st_nlink) =
                    (facts.dev(), facts.ino(), facts.nlink() as _);
                (it.st_mode, it.st_uid, it.st_gid) = (facts.mode(), facts.uid(), facts.gid());
                (it.st_size, it.st_blksize, it.st_blocks) =
                    (size as _, facts.blksize() as _, size.div_ceil(512) as _);
                (it.st_atime, it.st_atime_nsec) = (facts.atime(), facts.atime_nsec());
                (it.st_mtime, it.st_mtime_nsec) = (facts.mtime(), facts.mtime_nsec());
                (it.st_ctime, it.st_ctime_nsec) = (facts.ctime(), facts.ctime_nsec());
            }),
            StatBuffer::Statx(address) => write(tid, address, |it: &mut libc::statx| {
                (it.stx_mask, it.stx_ino, it.stx_nlink) =
                    (libc::STATX_BASIC_STATS, facts.ino(), facts.nlink() as _);
                (it.stx_dev_major, it.stx_dev_minor) =
                    (libc::major(facts.dev()), libc::minor(facts.dev()));
                (it.stx_mode, it.stx_uid, it.stx_gid) =
                    (facts.mode() as _, facts.uid(), facts.gid());
                (it.stx_size, it.stx_blksize, it.stx_blocks) =
                    (size, facts.blksize() as _, size.div_ceil(512));
                (it.stx_atime.tv_sec, it.stx_atime.tv_nsec) =
                    (facts.atime(), facts.atime_nsec() as _);
                (it.stx_mtime.tv_sec, it.stx_mtime.tv_nsec) =
                    (facts.mtime(), facts.mtime_nsec() as _);
                (it.stx_ctime.tv_sec, it.stx_ctime.tv_nsec) =
                    (facts.ctime(), facts.ctime_nsec() as _);
            }),
        }
    }
}
