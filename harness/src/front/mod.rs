//! The ways in: the command line, `cargo test` and pytest. They read arguments, and hold no rule.

#[cfg(feature = "cli")]
pub mod cli;
#[cfg(feature = "cli")]
mod pytest;
pub mod suite;
