//! All that forkcheck knows of system calls: one table, and what is read from it.

pub mod file_call;
pub mod path_use;
mod place;
pub mod row;
mod table;

pub use file_call::{FileCall, decode};
pub use row::Verb;
