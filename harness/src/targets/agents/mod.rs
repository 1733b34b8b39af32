//! The keeper's side of the processes that load a subject.

mod client;
mod pool;
mod process;
mod supervisor;
mod swap;

pub use client::{AgentClient, Limits};
pub use pool::{Built, JobFailure, WorkerPool};
pub use supervisor::{AgentId, LEAK_GRACE, Supervisor};
pub use swap::{Swap, SwapProgress};
