//! Observers that hold a thread at the moment that brings a fault about, or note what it does.

pub mod cache;
mod cache_write;
pub mod cuda;
pub mod file_use;
pub mod locks;
mod lockstep;

pub use cache_write::CacheWriteTrap;
pub use lockstep::Lockstep;
