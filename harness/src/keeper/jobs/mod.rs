//! The kinds of work that a keeper does. Each has a type for its input, and a function `perform`.

pub mod case;
pub mod cotenant;
pub mod explore;
pub mod install;
pub mod outside_cache;
pub mod pool;
pub(super) mod probe;
pub mod sweep;
pub mod sweep_command;
pub mod watch;
