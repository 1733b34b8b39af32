//! Observers that hold a thread at the moment that brings a fault about, or note what it does.

mod births;
pub mod cache;
pub mod cuda;
pub mod file_use;
pub mod locks;
mod source;

pub use births::Births;
