//! What `--deny` can turn into a failure in a user's own program.

use clap::ValueEnum;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Denied {
    /// Any process that initialises CUDA
    CudaInit,
    /// A fork with other threads alive, or after CUDA was initialised
    Hazards,
}
