//! All that forkcheck knows of system calls: one table, and what is read from it.

mod decode;
pub mod file_call;
#[cfg(test)]
pub mod own_call;
pub mod path_use;
mod place;
pub mod row;
mod stat_buffer;
mod table;

pub use decode::decode;
pub use file_call::FileCall;
pub use row::Verb;
pub use table::NEWEST_KNOWN;
