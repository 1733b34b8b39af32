//! The keeper: the process that owns a tree of processes, judges it, and leaves nothing of it.
//!
//! A keeper has one thread and never loads a subject. It serves one job at a time, and each job ends
//! with every descendant reaped and the scratch folder empty, so one keeper can serve many in turn.

mod abort;
mod context;
pub mod helper;
mod probe;
pub mod process_limit;
mod runner_connection;
mod scratch;
mod serve;
pub mod view;

pub use abort::JobAbort;
pub use context::Context;
pub use runner_connection::RunnerConnection;
pub use scratch::Scratch;
pub use serve::{JobKind, Perform, serve};
