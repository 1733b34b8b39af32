//! What the stand-in tells forkcheck, whose tracer has a breakpoint on each `forkcheck_` function.

use std::ffi::{CStr, c_char};
use std::hint::black_box;
use std::sync::atomic::{AtomicBool, Ordering};

/// Some memory of the device holds other bytes than it would on a real one.
static HAS_LAUNCHED: AtomicBool = AtomicBool::new(false);
/// The program has read such bytes.
static HAS_READ: AtomicBool = AtomicBool::new(false);

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn forkcheck_refuses(what: *const c_char) {
    black_box((what, "refuses"));
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn forkcheck_launches() {
    black_box("launches");
}

/// The tracer sets the flag if a library asserts that the value is true.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn forkcheck_makes_up(is_asserted: *mut bool) {
    black_box((is_asserted, "makes up"));
}

pub fn refusal(what: &CStr) {
    // Without `black_box`, the optimiser may pass the name in any register.
    black_box(forkcheck_refuses as extern "C" fn(*const c_char))(what.as_ptr());
}

/// For work that a real device would do, and this one leaves out.
pub fn launch() {
    // No thread goes on before the tracer knows.
    if !has_launched() {
        forkcheck_launches();
        HAS_LAUNCHED.store(true, Ordering::SeqCst);
    }
}

pub fn has_launched() -> bool {
    HAS_LAUNCHED.load(Ordering::SeqCst)
}

/// For a call that gives the program bytes or a time from the device. Returns whether they are made up,
/// and a library asserts that they are true.
pub fn read() -> bool {
    let mut is_asserted = false;
    if has_launched() {
        HAS_READ.store(true, Ordering::SeqCst);
        black_box(forkcheck_makes_up as extern "C" fn(*mut bool))(&raw mut is_asserted);
    }
    is_asserted
}

pub fn has_read() -> bool {
    HAS_READ.load(Ordering::SeqCst)
}
