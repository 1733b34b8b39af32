//! Holds a thread inside each lock that it takes, so that another thread can fork just then.

mod atomics;
pub mod fork_stall;
mod gil;
mod held_lock;
mod hooks;
mod site_index;
mod trap;

pub use trap::{Choice, LockTrap, TrapState};
