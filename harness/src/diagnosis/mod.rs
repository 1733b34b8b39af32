//! Reads processes from outside: how they wait, whether they can wake, their stacks and their crashes.

mod crash;
pub mod evidence;
mod library;
mod proof;
mod python;
pub mod stack;
pub mod waits;
mod wakers;

pub use crash::{CrashRecorder, crash_finding};
pub use library::Library;
pub use proof::{Prover, STUCK, waits_on_itself};
