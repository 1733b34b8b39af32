//! The runtime, `libcudart.so`. Most of its functions are the driver's, after [`calls::call`] has
//! made a context current. `calls.txt` pairs those.

pub mod calls;
mod devices;
mod kernels;
mod memory;
mod properties;
