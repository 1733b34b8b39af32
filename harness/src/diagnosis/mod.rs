//! Reading a process from outside: how it waits, its stacks, and what is said of it.

mod library;
pub mod python;
pub mod stack;
pub mod waits;
pub mod wakers;

pub use library::Libraries;
