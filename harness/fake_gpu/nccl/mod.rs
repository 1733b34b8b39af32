//! NCCL, between the processes of one machine. As with the real one, a call returns at once, and its
//! stream then waits until every rank has made the same call.

mod collectives;
mod communicator;
pub mod errors;
mod group;
mod peers;
mod reduce;
mod waiting;
