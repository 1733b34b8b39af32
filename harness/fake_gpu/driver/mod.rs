//! The driver, `libcuda.so.1`.

pub mod context;
pub mod copies;
pub mod cubin;
pub mod devices;
pub mod errors;
pub mod events;
pub mod graphs;
pub mod init;
pub mod kernels;
pub mod lookup;
pub mod memory;
pub mod queue;
pub mod streams;
pub mod virtual_memory;
