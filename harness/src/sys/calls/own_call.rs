//! For tests: a system call that this thread decodes and makes itself, with no tracer.

use std::ffi::CString;
use std::path::Path;

use nix::libc;
use nix::unistd::gettid;

use super::{FileCall, decode};
use crate::sys::arch::{Registers, Syscall, syscall};

pub enum Argument {
    Number(i64),
    /// The address of these bytes, with room after them for an answer.
    Memory(Vec<u8>),
}

/// No call of a test writes more than this into an argument.
pub const ROOM: usize = 512;

impl Argument {
    pub fn memory(bytes: &[u8]) -> Argument {
        Argument::Memory([bytes, &[0; ROOM]].concat())
    }

    pub fn path(path: &Path) -> Argument {
        Argument::memory(CString::new(path.as_os_str().as_encoded_bytes()).unwrap().as_bytes())
    }

    /// A `struct flock` for one byte.
    pub fn lock(kind: i32, byte: u8) -> Argument {
        let words = [kind.into(), byte.into(), 1, libc::SEEK_SET.into()].map(i64::to_ne_bytes);
        Argument::memory(words.as_flattened())
    }
}

pub struct OwnCall(pub Syscall, pub Vec<Argument>);

impl OwnCall {
    fn words(&mut self) -> [usize; 5] {
        std::array::from_fn(|index| match self.1.get_mut(index) {
            Some(Argument::Number(number)) => *number as usize,
            Some(Argument::Memory(bytes)) => bytes.as_mut_ptr() as usize,
            None => 0,
        })
    }

    pub fn decode(&mut self, as_typed: &Path) -> Vec<FileCall> {
        let [a, b, c, d, e] = self.words().map(|word| word as u64);
        decode(gettid(), Registers::entering(self.0, [a, b, c, d, e, 0]), &[as_typed.to_owned()])
    }

    pub fn make(&mut self) -> i64 {
        // SAFETY: each address is of a buffer of this call, which has room for the answer.
        unsafe { syscall(self.0, self.words()) as i64 }
    }
}
