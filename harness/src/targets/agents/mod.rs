//! The keeper's side of the processes that load a subject.

mod client;
mod pool;
mod process;
mod swap;
mod tree;

pub use client::{AgentClient, Limits};
pub use pool::{Built, JobFailure, WorkerPool};
pub use process::AgentName;
pub use swap::{Swap, SwapProgress};
pub use tree::{AgentId, AgentTree};
