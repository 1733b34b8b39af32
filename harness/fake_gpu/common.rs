//! What both stand-ins need. They link nothing, and take these few functions from the program's libc.

use core::ffi::{CStr, c_char, c_int, c_void};

unsafe extern "C" {
    safe fn abort() -> !;
    fn dlopen(name: *const c_char, flags: c_int) -> *mut c_void;
}

pub const SUCCESS: c_int = 0;
/// CUDA 13.9, which any runtime up to release 13 accepts.
pub const CUDA_VERSION: c_int = 13_090;
pub const NAME: &CStr = c"forkcheck stand-in";
/// That of `sm_90`, the default target of forkcheck's subjects.
pub const CAPABILITY: (c_int, c_int) = (9, 0);
pub const MEMORY: u64 = 80 << 30;

/// Where a caller wants an answer. A null pointer is `None`.
pub type Out<'a, T> = Option<&'a mut core::mem::MaybeUninit<T>>;

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    abort()
}

/// forkcheck's tracer has a breakpoint here, to learn what a stand-in could not do.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn forkcheck_refuses(function: *const c_char) {
    core::hint::black_box(function);
}

/// Loads the file of this name from the stand-ins' folder. From then on the loader gives that file
/// to anyone who asks for the name.
#[unsafe(no_mangle)]
unsafe extern "C" fn forkcheck_load_beside(name: *const c_char) -> bool {
    const RTLD_LAZY: c_int = 1;
    // SAFETY: the caller passes a string.
    !unsafe { dlopen(name, RTLD_LAZY) }.is_null()
}

pub fn note_refusal(function: &CStr) {
    // Without this, the optimiser may pass the name in any register.
    core::hint::black_box(forkcheck_refuses as extern "C" fn(*const c_char))(function.as_ptr());
}

/// Returns whether the buffer could hold the text.
///
/// # Safety
/// `buffer` is null, or has `length` bytes.
pub unsafe fn copy_text(text: &CStr, buffer: *mut c_char, length: usize) -> bool {
    let size = text.count_bytes() + 1;
    let fits = !buffer.is_null() && size <= length;
    if fits {
        // SAFETY: the text has `size` bytes, and the buffer has at least as many.
        unsafe { buffer.copy_from_nonoverlapping(text.as_ptr(), size) };
    }
    fits
}
