//! How a function of NVIDIA's answers: with a status, and through pointers.

use std::ffi::{CStr, c_char, c_int};
use std::mem::MaybeUninit;
use std::num::NonZeroI32;

pub type Error = NonZeroI32;
/// To C this is an `int`, which is 0 for success.
pub type Status = Result<(), Error>;
/// Where a caller wants an answer. A null pointer is `None`.
pub type Out<'a, T> = Option<&'a mut MaybeUninit<T>>;

pub const fn error(code: c_int) -> Error {
    Error::new(code).unwrap()
}

// The driver and the runtime give these the same numbers.
pub const INVALID_VALUE: Error = error(1);
pub const OUT_OF_MEMORY: Error = error(2);
pub const NOT_INITIALIZED: Error = error(3);
pub const NO_DEVICE: Error = error(100);
pub const INVALID_DEVICE: Error = error(101);
pub const INVALID_IMAGE: Error = error(200);
pub const INVALID_CONTEXT: Error = error(201);
pub const FILE_NOT_FOUND: Error = error(301);
pub const INVALID_HANDLE: Error = error(400);
pub const ILLEGAL_STATE: Error = error(401);
pub const NOT_FOUND: Error = error(500);
pub const NOT_READY: Error = error(600);
pub const NOT_SUPPORTED: Error = error(801);
pub const CAPTURE_UNSUPPORTED: Error = error(900);
pub const CAPTURE_INVALIDATED: Error = error(901);

pub fn give<T>(out: Out<T>, value: T) -> Status {
    out.ok_or(INVALID_VALUE)?.write(value);
    Ok(())
}

/// For an answer that the caller need not ask for.
pub fn offer<T>(out: Out<T>, value: T) {
    let _ = give(out, value);
}

pub fn require(holds: bool, otherwise: Error) -> Status {
    if holds { Ok(()) } else { Err(otherwise) }
}

/// A buffer of the caller's, for a string.
#[repr(transparent)]
pub struct TextBuffer(*mut c_char);

impl TextBuffer {
    /// Fails if the text and its NUL are longer than the buffer.
    pub fn fill(self, text: &str, length: c_int) -> Status {
        require(!self.0.is_null() && text.len() < length.max(0) as usize, INVALID_VALUE)?;
        // SAFETY: the caller has given the buffer's length, and it is enough.
        unsafe {
            self.0.copy_from_nonoverlapping(text.as_ptr().cast(), text.len());
            self.0.add(text.len()).write(0);
        }
        Ok(())
    }
}

/// A string of the caller's.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct Text(*const c_char);

impl Text {
    pub fn bytes(&self) -> Result<&[u8], Error> {
        require(!self.0.is_null(), INVALID_VALUE)?;
        // SAFETY: the caller passes a string that ends in NUL.
        Ok(unsafe { CStr::from_ptr(self.0) }.to_bytes())
    }
}

/// Where a caller wants an answer whose type depends on the question.
#[repr(transparent)]
pub struct Answer(*mut u8);

impl Answer {
    pub fn give<T>(self, value: T) -> Status {
        require(!self.0.is_null(), INVALID_VALUE)?;
        // SAFETY: the caller has room for the type that the reference gives for its question.
        unsafe { self.0.cast::<T>().write_unaligned(value) };
        Ok(())
    }
}
