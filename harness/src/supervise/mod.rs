//! Judges how the processes of a tree end or hang.

mod activity;
pub mod countdown;
pub mod crash;
pub mod hangs;
pub mod pace;
pub mod sleepers;
mod warnings;
