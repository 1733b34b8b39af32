//! The few functions of libc that Rust's standard library lacks. This library has no dependencies.

use std::ffi::{CStr, c_char, c_int, c_void};

unsafe extern "C" {
    fn mmap(at: usize, size: usize, access: c_int, flags: c_int, file: c_int, offset: i64)
    -> isize;
    pub fn munmap(at: usize, size: usize) -> c_int;
    pub fn madvise(at: usize, size: usize, advice: c_int) -> c_int;
    pub safe fn getpagesize() -> c_int;
    fn dlopen(name: *const c_char, flags: c_int) -> *mut c_void;
    fn dlsym(library: *mut c_void, name: *const c_char) -> *mut c_void;
}

// The system's `libgcc_s`, once preloaded, would take the place of a newer one that a program brings.
#[link(name = "gcc_eh", kind = "static", modifiers = "-bundle")]
unsafe extern "C" {}

pub const MADV_DONTNEED: c_int = 4;
pub const MADV_DONTFORK: c_int = 10;
const RTLD_LAZY: c_int = 1;
const RTLD_NOLOAD: c_int = 4;

/// Zeroed memory that costs nothing until it is written.
pub fn map(size: usize) -> Option<usize> {
    const READ_AND_WRITE: c_int = 0x3;
    const PRIVATE_ANONYMOUS_UNRESERVED: c_int = 0x4022;
    // SAFETY: a new mapping replaces nothing.
    let address = unsafe { mmap(0, size, READ_AND_WRITE, PRIVATE_ANONYMOUS_UNRESERVED, -1, 0) };
    (address != -1).then_some(address as usize)
}

/// A function of a library that the program has loaded, even if one of ours hides it.
pub fn hidden_function(library: &CStr, name: &CStr) -> Option<*mut c_void> {
    // SAFETY: both are strings, and no library is loaded.
    let function = unsafe {
        let library = dlopen(library.as_ptr(), RTLD_LAZY | RTLD_NOLOAD);
        (!library.is_null()).then(|| dlsym(library, name.as_ptr()))?
    };
    (!function.is_null()).then_some(function)
}

/// Loads the file of this name from this library's folder. From then on the loader gives that file to
/// anyone who asks for the name. The pytest plugin calls this.
#[unsafe(no_mangle)]
unsafe extern "C" fn forkcheck_load_beside(name: *const c_char) -> bool {
    // SAFETY: the caller passes a string.
    !unsafe { dlopen(name, RTLD_LAZY) }.is_null()
}
