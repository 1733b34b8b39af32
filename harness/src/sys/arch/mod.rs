//! All that depends on the CPU. A port adds its files here.

mod x86_64;
mod x86_64_atomics;
mod x86_64_repair;

pub use x86_64::*;
pub use x86_64_atomics::*;
pub use x86_64_repair::breakpoint_repair;
