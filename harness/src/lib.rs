//! Tells whether a kernel compiler survives `fork` and `spawn`, and when it does not, why.
//!
//! A parent compiles a small kernel; a child frees what it inherited and compiles again; forkcheck
//! judges how every process ends. [`Suite`] runs such cases as tests, on the built-in compilers, on
//! a Python adapter, or on your own implementation of [`Subject`].
//!
//! [`Pool`] is the machinery of the worker cases, for your own use: compile workers, [`HotSwap`]
//! and saved [`Artifact`]s.
//!
//! The default features are `wasmtime`, `cuda` (NVRTC) and `cli` (the `forkcheck` program). A
//! compiler's own test suite needs none of them.

// Without the program, parts of the keeper and the reports have no caller.
#![cfg_attr(not(feature = "cli"), allow(dead_code, unused_imports))]

mod agent;
mod artifact;
#[cfg(feature = "cuda")]
mod busy;
mod cache;
mod case;
mod checks;
mod config;
mod cotenant;
mod front;
mod gpu;
mod input;
mod inspect;
mod keeper;
mod model;
mod output;
mod pool;
mod proof;
mod protocol;
mod report;
mod runner;
mod setup;
mod subject;
mod supervise;
mod sys;
mod targets;
mod text;
mod trace;

pub use artifact::Artifact;
#[cfg(feature = "cuda")]
pub use busy::BusyKernel;
pub use front::suite::Suite;
pub use model::{Error, ErrorKind, Kernel, Start, Verdict};
pub use pool::{Counters, HotSwap, Loaded, Pool, PoolBuilder};
/// A result of [`Subject::run`]. Numbers, strings and vectors of them convert with `into`.
pub use serde_json::Value;
pub use setup::Setup;
pub use subject::{Failure, Options, Subject};

/// The `forkcheck` program.
#[cfg(feature = "cli")]
#[doc(hidden)]
pub fn main() -> std::process::ExitCode {
    front::cli::main()
}

/// Makes a property test draw the same inputs on every run.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(2026);
    proptest::test_runner::Config { rng_seed, failure_persistence: None, ..Default::default() }
}
