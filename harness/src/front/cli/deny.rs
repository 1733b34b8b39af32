//! What `--deny` can turn into a failure in a user's own program.

use clap::ValueEnum;

use crate::input::InputError;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Denied {
    /// Any process that initialises CUDA
    CudaInit,
    /// A fork with other threads alive, or after CUDA was initialised
    Hazards,
}

/// A denial that could not have failed is no pass.
pub fn without_driver(option: &str) -> InputError {
    InputError::new("there is no NVIDIA driver here, so nothing can initialise CUDA")
        .help(format!("add `{option}`"))
}
