//! Holds a thread inside each lock that it takes, so that another thread can fork just then.

mod atomics;
mod choice;
mod command_trap;
mod fork_gate;
pub mod fork_stall;
mod forker;
mod gil;
mod held_lock;
mod hooks;
mod site_index;
mod trap;

pub use choice::Choice;
pub use command_trap::{CommandTrap, ProcessTrap, TrapSetting};
pub use fork_gate::ForkGate;
pub use forker::{Forker, ForkingThreads};
pub use trap::{LockTrap, TrapState};
