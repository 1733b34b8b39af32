//! Proves that processes can never wake, and gathers clues to the hangs that have no proof.

pub mod clues;
mod finding;
mod graph;
mod handlers;
pub mod prover;
pub mod survey;
mod wakers;

pub use finding::{add_ranks, deadlock, examine_circle};
pub use graph::{Circle, Premises, is_forkserver, sleep_on_each_other, sleeps_outside_graph};
pub use prover::{Prover, waits_on_itself};
