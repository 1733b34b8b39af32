//! All that depends on the CPU. A port adds one file here.

mod x86_64;

pub use x86_64::*;
