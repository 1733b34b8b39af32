//! Reads processes from outside: how they wait, their stacks and their libraries. It judges nothing.

pub mod births;
pub mod evidence;
pub mod file_use;
mod library;
mod python;
pub mod ranks;
pub mod source;
pub mod stack;
pub mod waits;

pub use evidence::name_of;
pub use library::Library;
