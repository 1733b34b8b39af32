//! The faked GPU: one library that stands in for NVIDIA's driver, runtime, NVML, cuBLAS, cuDNN and
//! NCCL. `docs/fake-gpu.md` says what it does.
//!
//! It is preloaded, so its functions hide those of NVIDIA's libraries. `calls.txt` names them all,
//! and `build.rs` writes those that need no code of their own.
//!
//! Every pointer that a caller passes is taken to be what NVIDIA's reference asks for.
#![allow(non_snake_case)]

mod device;
mod driver;
mod generated;
mod libc;
mod libraries;
mod nccl;
mod notes;
mod nvml;
mod runtime;
mod status;
