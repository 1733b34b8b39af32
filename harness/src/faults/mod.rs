//! Observers that hold a thread at the moment that brings a fault about.

mod cache_write;
pub mod locks;
mod lockstep;

pub use cache_write::CacheWriteTrap;
pub use lockstep::Lockstep;
