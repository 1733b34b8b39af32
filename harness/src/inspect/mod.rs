//! Reads processes from outside: how they wait, their stacks and their libraries. It judges nothing.

pub mod births;
pub mod census;
pub mod collective;
pub mod evidence;
pub mod file_use;
mod library;
pub mod origins;
pub mod pools;
pub mod python;
pub mod pytorch;
pub mod ranks;
pub mod source;
pub mod stack;
mod wait;
pub mod waits;

pub use evidence::name_of;
pub use library::Library;
