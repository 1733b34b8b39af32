//! Reads processes from outside: how they wait, whether they can wake, their stacks and their crashes.

pub mod attach;
pub mod clues;
mod countdown;
mod crash;
pub mod evidence;
mod graph;
pub mod hangs;
mod library;
mod proof;
mod python;
pub mod stack;
pub mod waits;
mod wakers;

pub use countdown::Countdown;
pub use crash::{CrashRecorder, crash_finding};
pub use graph::{Circle, Premises, is_forkserver, sleeps_outside_graph};
pub use library::Library;
pub use proof::{Prover, waits_on_itself};
