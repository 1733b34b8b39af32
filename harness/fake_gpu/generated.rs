//! What `build.rs` writes from `calls.txt` and `errors.txt`.

use std::ffi::{CStr, c_int};

use crate::driver::init;
use crate::libraries::object::{Library, Object};
use crate::runtime::calls;
use crate::status::{Out, Status};

/// No function that is passed on has more arguments, and none has one that is not a word or two.
type Words = [usize; 10];
type AnyFunction = unsafe extern "C" fn(
    usize,
    usize,
    usize,
    usize,
    usize,
    usize,
    usize,
    usize,
    usize,
    usize,
) -> Status;

/// Calls a function with its caller's arguments. It does not look at those that it lacks.
#[inline(never)]
fn pass_on(function: AnyFunction, [a, b, c, d, e, f, g, h, i, j]: Words) -> Status {
    // SAFETY: `calls.txt` says that the function takes these arguments. `black_box` hides its true
    // type from the optimiser.
    unsafe { std::hint::black_box(function)(a, b, c, d, e, f, g, h, i, j) }
}

/// How the runtime makes a call: [`calls::ask`], [`calls::call`] or [`calls::release`].
type Way = fn(&dyn Fn() -> Status) -> Status;

const ASK: Way = |work| calls::ask(work);
const CALL: Way = |work| calls::call(work);
const RELEASE: Way = |work| calls::release(work);

#[inline(never)]
fn runtime_pass_on(way: Way, function: AnyFunction, words: Words) -> Status {
    way(&|| pass_on(function, words))
}

#[inline(never)]
fn runtime_refuse(way: Way, function: &CStr) -> Status {
    way(&|| init::refuse(function))
}

include!(concat!(env!("OUT_DIR"), "/fake_gpu.rs"));
